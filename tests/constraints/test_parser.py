"""Any string parses to a rule or raises RuleError, and is never executed."""

from contextlib import suppress

import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from skstructzero import RuleError, find_violations

TABLE = pd.DataFrame({"home": [1, 1, 2], "age": [40, 8, None], "sex": ["f", "m", "f"], "odd name": [True, False, True]})
HOUSEHOLD_SETTINGS = {"household_id": "home", "head": "`odd name`"}

VALUES = ["age", "sex", "`odd name`", "head.age", "other.sex", "head.`odd name`", "count()", "home", "nothing"]
VALUES += [
    "8",
    "-1.5",
    "1e999",
    "1j",
    "9" * 400,
    "'f'",
    "''",
    "b'f'",
    "f'{age}'",
    "True",
    "None",
    "...",
    "[]",
    "[8, 'f']",
]
INFIX_OPERATORS = [
    "and",
    "or",
    "==",
    "!=",
    "<",
    ">=",
    "in",
    "not in",
    "is",
    "+",
    "-",
    "*",
    "/",
    "**",
    "&",
    "|",
    ",",
    ".",
]
PREFIX_OPERATORS = ["not ", "-", "+", "~", "abs", "count", "len", "lambda: ", ""]
PUNCTUATION = [*"()[]{}'\"`\\#\n\0@:=é", "\ud800"]

token_sequences = st.lists(st.sampled_from(VALUES + INFIX_OPERATORS + PREFIX_OPERATORS + PUNCTUATION), max_size=9).map(
    " ".join
)
expressions = st.recursive(
    st.sampled_from(VALUES),
    lambda inner: (
        st.builds("({} {} {})".format, inner, st.sampled_from(INFIX_OPERATORS), inner)
        | st.builds("{}({})".format, st.sampled_from(PREFIX_OPERATORS), inner)
    ),
    max_leaves=5,
)
comparisons = st.builds("{} {} {}".format, expressions, st.sampled_from(INFIX_OPERATORS[2:8]), expressions)


@settings(max_examples=400)
@given(st.text() | token_sequences | expressions | comparisons)
@example("(" * 5000 + "age" + ")" * 5000)
@example("not " * 4000 + "age")
@example("age" + "+1" * 9000 + "> 1")
@example("age == 0x" + "f" * 9000)
@example("1 < 2")
@example("count(True) > 1")
@example("count(count() > 1) > 1")
@example("1 in [1] and age > 8")
def test_any_string_parses_or_raises_rule_error(text):
    for table_settings in ({}, HOUSEHOLD_SETTINGS):
        with suppress(RuleError):
            assert set(find_violations(TABLE, [text], **table_settings)["row"]) <= {0, 1, 2}


@pytest.mark.parametrize(
    "template", ["{}", "age > {}", "age in [{}]", "abs({}) > 1", "count({}) > 1", 'sex == f"{{{}}}"', "`{}` == 1"]
)
def test_rule_text_is_not_executed(template, tmp_path):
    marker_path = tmp_path / "marker"
    with pytest.raises(RuleError):
        find_violations(TABLE, [template.format(f"open({str(marker_path)!r}, 'w').close()")])
    assert not marker_path.exists()


@pytest.mark.parametrize("label", ["a & b", "#1", "x | ~y", "`", "it's", 'say "no"', "two\nlines", "back\\slash", "é"])
def test_symbols_inside_quotes_are_preserved(label):
    assert find_violations(pd.DataFrame({"x": ["plain", label]}), [f"x == {label!r}"])["row"].tolist() == [1]
