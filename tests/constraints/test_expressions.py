"""Vectorized expressions over a DataFrame."""

import math

import numpy as np
import pandas as pd
import pytest

from skstructzero import RuleError
from skstructzero._constraints.expressions import find_expression_columns, parse_expression

TABLE = pd.DataFrame(
    {
        "a": pd.array([1, 4, None], "Int64"),
        "b": [2.0, 0.0, 3.0],
        "small": np.array([200, 100, 3], np.uint8),
        "single": np.array([0.1, 0.2, np.nan], np.float32),
        "sex": ["f", "m", None],
        "level": pd.Categorical(["low", "high", None], ["low", "mid", "high"], ordered=True),
        "code": pd.Categorical([1, 2, None]),
        "flag": [True, False, True],
        "day": pd.to_datetime(["2024-01-01", "2024-03-01", None]),
        "net pay": [10.0, 20.0, 30.0],
    },
    index=[7, 7, 3],
)


def evaluate(text, table=TABLE):
    return parse_expression(text, list(table.columns)).evaluate(table)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a + b", [3, 4, None]),
        ("a / b", [0.5, None, None]),
        ("a // 0", [None, None, None]),
        ("a % 3", [1, 1, None]),
        ("a ** 0", [1, 1, None]),
        ("a ** -1", [1, 0.25, None]),
        ("9 ** 9 ** 9", [None, None, None]),
        ("small + small", [400, 200, 6]),
        ("a * 4611686018427387904", [2.0**62, 2.0**64, None]),
        ("abs(-a) + sqrt(a)", [2, 6, None]),
        ("log(b)", [math.log(2), None, math.log(3)]),
        ("round(b / 3, 1)", [0.7, 0, 1]),
        ("flag + flag", [2, 0, 2]),
        ("single == 0.1", [True, False, None]),
        ("1 < a <= 4", [False, True, None]),
        ("sex != 'f'", [False, True, None]),
        ("sex not in ['f', 'x']", [False, True, None]),
        ("code in (-1, 2)", [False, True, None]),
        ("level >= 'mid'", [False, True, None]),
        ("'mid' > level", [True, False, None]),
        ("a > 1 and b < 3", [False, True, False]),
        ("a > 1 | flag", [True, True, True]),
        ("not a > 1", [True, False, None]),
        ("(a > 1) != flag", [True, True, None]),
        ("isna(sex)", [False, False, True]),
        ("'x' if a > 1 else 'y'", ["y", "x", None]),
        ("a if flag else 0.5", [1, 0.5, None]),
        ("None if flag else a", [None, 4, None]),
        ("day > '2024-02-01'", [False, True, None]),
        ("day - day < '1 day'", [True, True, None]),
        ("`net pay` * code", [10, 40, None]),
    ],
)
@pytest.mark.parametrize("backend", [None, "pyarrow"])
def test_values_and_missing_values(text, expected, backend):
    result = evaluate(text, TABLE.convert_dtypes(dtype_backend=backend) if backend else TABLE)
    assert result.index.equals(TABLE.index)
    assert [None if pd.isna(value) else value for value in result] == expected


def test_dtypes_are_nullable_only_with_missing_values():
    dtypes = [str(evaluate(text).dtype) for text in ("b > 1", "a > 1", "small + 1", "a + 1", "a / 2")]
    assert dtypes == ["bool", "boolean", "int64", "Int64", "float64"]


def test_columns_are_listed_once():
    assert find_expression_columns("log(`net pay`) + a * a", list(TABLE)) == ["net pay", "a"]
    assert find_expression_columns("x1 + 1", [0, 1]) == [1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sexx == 'f'", "Did you mean 'sex'"),
        ("print(a)", "not supported"),
        ("a.real", "not supported"),
        ("a == None", "isna"),
        ("a +", "is invalid"),
        ("-" * 60 + "a", "nested"),
        ("sex + 1", "column 'sex' is not numeric"),
        ("sex < 'm'", "no common order"),
        ("level < 'top'", "'top' is not a label of column 'level'"),
        ("a == '1'", "is text"),
        ("b and flag", "column 'b' is not a condition"),
    ],
)
def test_invalid_expressions_raise(text, message):
    with pytest.raises(RuleError, match=message):
        evaluate(text)


def test_unknown_label_raises():
    with pytest.raises(RuleError, match=r"'F', which is not a label of 'sex'\. Did you mean 'f'"):
        parse_expression("sex in ['m', 'F']", list(TABLE)).check_labels(lambda name: ["f", "m"])
