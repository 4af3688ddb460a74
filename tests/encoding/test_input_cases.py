"""Small edge-case inputs on which other imputers fail, one per category of failure."""

import numpy as np
import pandas as pd
import pytest
from estimators import ESTIMATORS, build, short_fits
from pandas.testing import assert_frame_equal

from skstructzero import RuleError, ViolationError

pytestmark = [short_fits, pytest.mark.parametrize("name", ESTIMATORS)]


def generate_completions(estimator, table):
    """Return the most probable completion and five random ones."""
    return [estimator.fit_transform(table), *estimator.sample_imputations(5)]


def test_constrained_cells_are_drawn_jointly_and_match_observed_proportion(name):
    rows = (
        [(None, "2"), ("no", None)] + [(None, None)] * 300 + [("no", "n/a")] * 900 + [("yes", "1"), ("yes", "2")] * 50
    )
    rules = ["smokes == 'no' and packs != 'n/a'", "smokes == 'yes' and packs == 'n/a'"]
    tables = generate_completions(build(name, structural_zeros=rules), pd.DataFrame(rows, columns=["smokes", "packs"]))
    for table in tables:
        assert table.iloc[:2].to_numpy().tolist() == [["yes", "2"], ["no", "n/a"]]
        assert ((table["smokes"] == "no") == (table["packs"] == "n/a")).all()
    assert (
        pd.concat(tables[1:]).loc[lambda frame: frame.index.isin(range(2, 302)), "smokes"] == "yes"
    ).mean() == pytest.approx(0.1, abs=0.05)


def test_infeasible_row_error_names_both_conflicting_rules(name):
    table = pd.DataFrame(
        [("child", "son", "single"), ("adult", "spouse", "married"), ("child", "spouse", None)],
        index=["ann", "bob", "cy"],
        columns=["age", "relation", "marital"],
    )
    rules = {
        "children are single": "age == 'child' and marital != 'single'",
        "sons are children": "relation == 'son' and age == 'adult'",
        "spouses are married": "relation == 'spouse' and marital != 'married'",
    }
    with pytest.raises(ViolationError, match=r"'cy'\)?: \"children are single\" and \"spouses are married\"\n"):
        build(name, structural_zeros=rules).fit(table)


SECTORS = pd.DataFrame({"sector": [1.0, 2.0, np.nan], "paid": ["yes", "no", "no"]})


@pytest.mark.parametrize(
    "rule", [{"sector": 1, "paid": "no"}, {"sector": [1], "paid": "no"}, "sector == 1 & paid == 'no'"]
)
def test_integer_literal_matches_float_label(name, rule):
    assert {table["sector"][2] for table in generate_completions(build(name, structural_zeros=[rule]), SECTORS)} == {2}


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ({"sector": "1"}, r"Did you mean 1\.0\?"),
        ("sectr == 1", "Did you mean 'sector'"),
        ("paid == 'Yes'", "Did you mean 'yes'"),
        ("sector == 3", "Categorical dtype or categories="),
    ],
)
def test_misspelling_raises_with_suggestion(name, rule, message):
    with pytest.raises(RuleError, match=message):
        build(name, structural_zeros=[rule]).fit(SECTORS)


@pytest.mark.parametrize("on_violation", ["raise", "keep", "repair"])
def test_rule_rejecting_most_rows_raises_with_inversion_hint(name, on_violation):
    table = pd.DataFrame({"age": [30, 40, 50, 5] * 10})
    with pytest.raises(ViolationError, match=r"did you mean not \(age > 15\)"):
        build(name, structural_zeros=["age > 15"], on_violation=on_violation).fit(table)


def test_only_nulls_and_empty_strings_are_missing(name):
    table = pd.DataFrame({"x": pd.Series(["a", "None", "NA", "nan", None, np.nan, pd.NA, pd.NaT, ""], dtype=object)})
    for completed in generate_completions(build(name), table):
        assert completed["x"][:4].tolist() == ["a", "None", "NA", "nan"]
        assert completed["x"].isin(["a", "None", "NA", "nan"]).all()


@pytest.mark.parametrize("dtype", ["int64", "uint8", "float32", "Int64", "category", object, "int64[pyarrow]"])
def test_missing_codes_are_per_column(name, dtype):
    table = pd.DataFrame({"q": [1, 2, 8, 9], "rooms": [8, 9, 1, 2]}).astype(dtype)
    for completed in generate_completions(build(name, missing_values={"q": [8, 9]}), table):
        assert completed["q"].isin([1, 2]).all()
        assert_frame_equal(completed[["rooms"]], table[["rooms"]])
        assert completed.dtypes.equals(table.dtypes)


@pytest.mark.parametrize(
    ("column", "code"),
    [
        (np.float32([99.9, 1]), 99.9),
        (np.float32([99.9, *np.arange(2000) / 1000]), 99.9),
        (pd.to_datetime(["1900-01-01", "2000-01-01"]), "1900-01-01"),
    ],
)
def test_missing_code_matches_its_literal(name, column, code):
    completed = build(name, missing_values=[code]).fit_transform(pd.DataFrame({"x": column}))
    assert completed["x"].between(min(column[1:]), max(column[1:])).all()


def test_missing_code_zero_does_not_match_false(name):
    table = pd.DataFrame({"flag": [True, False], "q": [0, 1]})
    assert_frame_equal(build(name, missing_values=[0]).fit_transform(table), table.assign(q=1))


def test_a_missing_code_of_the_wrong_type_is_an_error(name):
    with pytest.raises(ValueError, match="holds '9', but its missing code is spelt 9"):
        build(name, missing_values={"q": 9}).fit(pd.DataFrame({"q": ["1", "9"]}))


def test_codes_are_never_averaged(name):
    table = pd.DataFrame({"code": [1, 5] + [None] * 20})
    assert set(pd.concat(generate_completions(build(name), table))["code"]) == {1, 5}


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["Male", "male ", "MALE"], "'sex'.*'MALE', 'Male', 'male '"),
        (["caf\u00e9", "cafe\u0301"], "'sex'.*several spellings"),
        (["male", "male."], "'sex'.*several spellings"),
        (["male", "  ", "female"], "'sex'.*only spaces"),
        (["male", "\t", "female"], "'sex'.*only spaces"),
        ([1, "1", 2], "'sex'.*several spellings"),
    ],
)
def test_near_duplicate_and_whitespace_labels_raise(name, labels, message):
    with pytest.raises(ValueError, match=message):
        build(name).fit(pd.DataFrame({"sex": labels}))


def test_near_duplicate_labels_raise_at_transform_unless_declared(name):
    with pytest.raises(ValueError, match="several spellings"):
        build(name).fit(pd.DataFrame({"x": ["a", "b"]})).transform(pd.DataFrame({"x": ["A"]}))
    fitted = build(name, categories={"x": ["a", "A"]}).fit(pd.DataFrame({"x": ["a", "A"]}))
    assert fitted.categories_["x"].tolist() == ["a", "A"]


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_unseen_label_is_preserved_and_constrained(name, dtype):
    table = pd.DataFrame({"x": ["a"] * 9 + ["b"], "y": ["u"] * 9 + ["v"]}, dtype=dtype)
    fitted = build(name, structural_zeros=["x != 'a' and y == 'u'"]).fit(table)
    new = pd.DataFrame({"x": ["z", "z", None], "y": [None, "w", "u"]}, dtype=dtype)
    with pytest.warns(UserWarning, match="not seen at fit") as recorded_warnings:
        assert fitted.transform(new).to_numpy().tolist() == [["z", "v"], ["z", "w"], ["a", "u"]]
    assert len(recorded_warnings) == 1


@pytest.mark.parametrize("missing_value", [None, np.nan, pd.NA, pd.NaT])
@pytest.mark.parametrize("observed_value", ["a", 7, True, 0.5])
def test_column_complete_at_fit_is_imputed_at_transform(name, observed_value, missing_value):
    fitted = build(name).fit(pd.DataFrame({"x": [observed_value] * 5, "y": [1, 2, 1, 2, 1]}))
    filled = fitted.transform(pd.DataFrame({"x": [missing_value], "y": [1]}))["x"].tolist()
    assert filled == [observed_value]
    assert isinstance(filled[0], bool) == isinstance(observed_value, bool)


def test_a_column_with_no_observed_value_is_never_dropped(name):
    table = pd.DataFrame({"x": [1, 2, 1], "empty": np.nan})
    with pytest.raises(ValueError, match="'empty' has no observed value"):
        build(name).fit(table)
    as_category = table.astype({"empty": pd.CategoricalDtype(["p", "q"])})
    for estimator, data in ((build(name, categories={"empty": ["p", "q"]}), table), (build(name), as_category)):
        with pytest.warns(UserWarning, match="No value is observed in 'empty'"):
            assert estimator.fit_transform(data)["empty"].isin(["p", "q"]).all()


@pytest.mark.parametrize(
    "columns",
    [
        {"x": ["k", "k", None, "k"], "y": [1, 2, 2, None]},
        {"x": ["a", "b", None, "a"], "copy": ["a", "b", "b", None]},
        {"x": ["a", "b", None], "y": [1, 2, None]},
        {"x": ["a", "b"], "y": [1, 2]},
        {"x": ["a"]},
    ],
    ids=["constant", "copy", "all-missing row", "no missing value", "one cell"],
)
def test_degenerate_tables_work(name, columns):
    table = pd.DataFrame(columns)
    for completed in generate_completions(build(name), table):
        assert completed.notna().all(axis=None)
        assert_frame_equal(completed.where(table.notna()), table)


@pytest.mark.parametrize(
    "ids",
    [
        np.arange(40),
        2**60 + 997 * np.arange(40),
        [None, *range(39)],
        [f"id{n}" for n in range(40)],
        pd.Categorical([f"id{n}" for n in range(40)]),
        [*map(str, range(100, 130)), *["(9)"] * 10],
        pd.date_range("2020-01-01", periods=40),
    ],
)
def test_id_column_raises_unless_passed_through(name, ids):
    table = pd.DataFrame({"key": ids, "x": ["a", "b", "a", None] * 10})
    with pytest.raises(ValueError, match=r"passthrough=\['key'\]"):
        build(name).fit(table)
    assert_frame_equal(build(name, passthrough=["key"]).fit_transform(table)[["key"]], table[["key"]])


@pytest.mark.parametrize("parameter", ["passthrough", "missing_values", "categories", "column_types", "not_applicable"])
def test_unknown_column_in_parameter_raises(name, parameter):
    with pytest.raises(ValueError, match=f"{parameter} names 'sectr'.*Did you mean 'sector'"):
        build(name, **{parameter: ["sectr"] if parameter == "passthrough" else {"sectr": "x"}}).fit(SECTORS)


def test_empty_line_is_distinguished_from_nonrespondent(name):
    table = pd.DataFrame({"id": [1, 2, 3, None], "x": ["a", "b", None, None]})
    with pytest.raises(ValueError, match="Rows 3 are missing in every column"):
        build(name, passthrough="id").fit(table)
