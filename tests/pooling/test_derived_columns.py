"""Derived columns, subpopulations, units of analysis, and the exchange of tables with other tools."""

import pickle
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from formulaic import model_matrix
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal, assert_series_equal
from survey_frames import make_frames

from skstructzero import Imputations, LinearBayesProportion, ReplicateWeights, RuleError

COLUMNS = ["age", "race", "bmi", "ill", "visits", "stratum", "cluster", "weight"]


@pytest.fixture(scope="module")
def frames():
    frames, original = make_frames(3)
    return [frame[COLUMNS] for frame in frames], original[COLUMNS]


@pytest.fixture(scope="module")
def imputations(frames):
    return Imputations.from_frames(*frames, weights="weight", strata="stratum", cluster="cluster")


@pytest.fixture(scope="module")
def smokers():
    """Children skip `smokes`, non-smokers skip `packs`, and -9 codes both skipped and missing cells."""
    table = pd.DataFrame(
        {
            "age": ["child"] * 20 + ["adult"] * 60,
            "smokes": [None] * 20 + ["no"] * 30 + ["yes"] * 24 + [None] * 6,
            "packs": [-9] * 50 + [1, 2, 3] * 7 + [-9] * 9,
        }
    )
    skips = {"smokes": "age == 'child'", "packs": "smokes == 'no'"}
    imputer = LinearBayesProportion(not_applicable=skips, missing_values={"packs": [-9]}, random_state=0)
    return imputer.fit(table).sample_imputations(4)


def test_frames_round_trip(frames, imputations):
    for restored in imputations, Imputations.from_frames(frames[0]), pickle.loads(pickle.dumps(imputations)):
        for actual, expected in zip(restored, frames[0], strict=True):
            assert_frame_equal(actual, expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda frame: frame.drop(columns="bmi"), "Only one of frames.1. and original has the columns 'bmi'"),
        (lambda frame: frame[1:], "has 479 rows"),
        (lambda frame: frame[::-1], "different orders"),
        (lambda frame: frame.assign(age=frame["age"] + 1), "change observed values of column 'age'"),
    ],
)
def test_inconsistent_frames_raise(frames, change, message):
    with pytest.raises(ValueError, match=message):
        Imputations.from_frames([frames[0][0], change(frames[0][1])], frames[1])


@pytest.mark.parametrize(("format", "names"), [("mice", [".imp", ".id"]), ("stata", ["imputation", "row_id"])])
def test_long_formats_start_with_the_original(frames, imputations, format, names):
    long = imputations.to_long(format=format)
    assert list(long) == [*names, *COLUMNS]
    for (index, table), expected in zip(long.groupby(names[0]), [frames[1], *frames[0]], strict=True):
        assert table[names[1]].tolist() == list(range(1, 481))
        assert table[COLUMNS].isna().any(axis=None) == (index == 0)
        assert_frame_equal(table[COLUMNS].astype(expected.dtypes).reset_index(drop=True), expected)


def test_long_format_has_no_missing_codes(smokers):
    long = smokers.assign(heavy="packs > 2").to_long(format="mice")
    assert long["packs"].min() == 1
    assert long.loc[long[".imp"] == 0, ["packs", "heavy"]].count().tolist() == [21, 21]


def test_assigned_columns_are_computed_in_each_table(imputations):
    derived = imputations.assign(
        obese="bmi >= 30",
        group="'x' if obese and race != 'a' else 'y'",
        rank=lambda table: table["bmi"].rank()[::-1],
        band=lambda table: pd.cut(table["age"], [0, 40, 99]),
        age="age / 10",
    )
    for actual, table in zip(pickle.loads(pickle.dumps(derived)), imputations, strict=True):
        expected = table.assign(
            obese=table["bmi"] >= 30,
            group=np.where((table["bmi"] >= 30) & (table["race"] != "a"), "x", "y"),
            rank=table["bmi"].rank(),
            band=pd.cut(table["age"], [0, 40, 99]),
            age=table["age"] / 10,
        )
        assert_frame_equal(actual.astype({"group": "str"}), expected)
    assert list(imputations[0]) == COLUMNS
    assert derived.proportions("group", by="band").shape[0] == 4


def test_polars_tables_stay_polars(frames):
    derived = Imputations.from_frames(map(pl.from_pandas, frames[0])).assign(
        obese="bmi >= 30 and race == 'a'", double=lambda table: table["age"] * 2
    )
    expected = pl.from_pandas(frames[0][2]).with_columns(
        obese=(pl.col("bmi") >= 30) & (pl.col("race") == "a"), double=pl.col("age") * 2
    )
    assert derived[2].equals(expected)
    assert derived.to_long(format="mice").height == 4 * 480
    assert_allclose(
        derived.glm("ill ~ obese + race", "binomial"),
        Imputations.from_frames(frames[0])
        .assign(obese="bmi >= 30 and race == 'a'")
        .glm("ill ~ obese + race", "binomial"),
    )


def test_where_equals_the_domain_of_an_expression(imputations):
    by_expression = imputations.means("bmi", by=["age >= 40", "race"]).loc[True]
    assert_frame_equal(imputations.means("bmi", by="race", where="age >= 40"), by_expression)
    assert_frame_equal(imputations.means("bmi", by="race", where=lambda table: table["age"] >= 40), by_expression)


def test_many_domains_match_separate_estimates(imputations):
    with pytest.warns(UserWarning, match="empty in some imputations"):
        by_age = imputations.means("bmi", by=["age", "ill"])
    assert_allclose(by_age.loc[77, "yes"], imputations.means("bmi", where="age == 77 and ill == 'yes'"))
    is_single_row = by_age["n"] == 1
    assert is_single_row.any()
    assert by_age.loc[is_single_row, "std_error"].isna().all()


def test_total_counts_an_empty_domain_as_zero():
    frames = [pd.DataFrame({"group": ["a", "a", group], "y": [1, 2, 6]}) for group in "aab"]
    assert Imputations.from_frames(frames).totals("y", by="group")["estimate"].tolist() == [7, 2]


def test_skipped_cells_are_excluded(smokers):
    tables = [table[table["smokes"] == "yes"] for table in smokers]
    mean_packs = np.mean([table["packs"].mean() for table in tables])
    assert smokers.means("packs").loc["packs", "estimate"] == pytest.approx(mean_packs)
    assert smokers.means("packs * 20")["estimate"].item() == pytest.approx(20 * mean_packs)
    among_asked = smokers.proportions("smokes", drop_skipped=True)
    assert_frame_equal(among_asked, smokers.proportions("smokes", where="age == 'adult'")[:2])
    assert among_asked.loc[("smokes", "yes"), "estimate"] == pytest.approx(np.mean(list(map(len, tables))) / 60)
    assert_allclose(smokers.proportions("smokes == 'yes'"), smokers.proportions("smokes"))


def test_household_columns_count_once():
    households = pd.DataFrame({"rent": np.arange(20.0) ** 2, "size": [5, 1, 2, 3, 1] * 4, "weight": np.arange(1, 21)})
    people = households.loc[households.index.repeat(households["size"])].rename_axis("home").reset_index()
    flat = Imputations.from_frames([households] * 2, weights="weight")
    nested = Imputations.from_frames([people] * 2, household_id="home", household_columns="rent", weights="weight")
    for method in Imputations.means, Imputations.totals, Imputations.quantiles:
        assert_frame_equal(method(nested, "rent * 12"), method(flat, "rent * 12"))
    assert_frame_equal(nested.glm("rent ~ size", unit="household"), flat.glm("rent ~ size"))
    per_person = nested.means("rent", unit="person")["estimate"].item()
    assert per_person == pytest.approx(np.average(people["rent"], weights=people["weight"]))
    with pytest.raises(ValueError, match="'row' varies within households"):
        nested.assign(row=lambda table: table.index).means("row", unit="household")


def test_estimates_build_no_table(imputations, monkeypatch):
    monkeypatch.delattr(Imputations, "__getitem__")
    assert len(imputations.assign(obese="bmi >= 30").glm("obese ~ age", "binomial", where="race != 'a'")) == 2


def test_proportions_work_without_the_survey_extra(imputations, monkeypatch):
    expected = imputations.proportions("race", where="age > 30", full_output=True).table
    monkeypatch.setitem(sys.modules, "svy", None)
    assert_frame_equal(imputations.proportions("race", where="age > 30"), expected)
    with pytest.raises(ImportError, match=r"skstructzero\[survey\]"):
        imputations.means("bmi")


def test_spline_basis_is_the_same_in_every_table(imputations):
    basis = model_matrix("bs(age, df=4)", imputations[0]).model_spec
    expected = imputations.pool(
        lambda table: sm.WLS(table["bmi"], basis.get_model_matrix(table), table["weight"]).fit()
    )
    assert_allclose(imputations.glm("bmi ~ bs(age, df=4)")["estimate"], expected["estimate"])


def test_default_design_can_be_overridden(imputations, frames):
    unweighted = imputations.means("bmi", weights=False, strata=False, cluster=False)
    assert_frame_equal(unweighted, Imputations.from_frames(*frames).means("bmi"))
    assert not np.allclose(unweighted, imputations.means("bmi"))


def test_covariance_contrasts_and_joint_tests_are_consistent(imputations):
    pooled = pickle.loads(pickle.dumps(imputations.glm("bmi ~ age * C(race)", full_output=True)))
    assert_allclose(np.diag(pooled.covariance), pooled.table["std_error"] ** 2)
    assert_allclose(pooled.contrast({"age": 1}).iloc[0], pooled.table.loc["age"])
    assert_series_equal(pooled.wald_test("race:age"), pooled.wald_test(list(pooled.table.index[-2:])))
    single = pooled.table.loc["age"]
    assert pooled.wald_test("age")["statistic"] == pytest.approx((single["estimate"] / single["std_error"]) ** 2)
    means = imputations.means("bmi", by="race", full_output=True)
    equality = means.wald_test({"b": {"b": 1, "a": -1}, "c": {"c": 1, "a": -1}})
    assert equality["statistic"] == pytest.approx(imputations.wald_test("bmi ~ race", "race")["statistic"])
    medians = imputations.quantiles("bmi", by="race", full_output=True)
    assert_frame_equal(medians.table, imputations.quantiles("bmi", by="race"))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda i: i.means("bmii"), ValueError, "Did you mean 'bmi'"),
        (lambda i: i.means("race"), ValueError, "'race' must hold numbers"),
        (lambda i: i.means("bmi", where="race == 'A'"), RuleError, "not a label of 'race'"),
        (lambda i: i.means("bmi", where="age"), ValueError, "where must be a condition"),
        (lambda i: i.means("bmi", where="age > 200"), ValueError, "No row is left"),
        (lambda i: i.means("log(visits)"), ValueError, "missing values that were not imputed"),
        (lambda i: i.means("bmi", weigths="weight"), TypeError, "Did you mean 'weights'"),
        (lambda i: i.means("bmi", unit="household"), ValueError, "household_id"),
        (lambda i: i.means(["bmi", "age"], full_output=True), ValueError, "one column"),
        (lambda i: i.means("bmi", fpc="weight"), ValueError, "constant within each stratum"),
        (lambda i: i.assign(n="2").means("bmi", fpc="n"), ValueError, "is 2 in a stratum with 3"),
        (lambda i: i.ratios("bmi", "age * 0"), ValueError, "total of 0"),
        (lambda i: i.quantiles("bmi", 50), ValueError, "between 0 and 1"),
        (lambda i: i.glm("bmi ~ agee"), ValueError, "Did you mean 'age'"),
        (lambda i: i.glm("race ~ age", "binomial"), ValueError, "two categories"),
        (lambda i: i.glm("ill ~ age"), ValueError, "one numeric column"),
        (lambda i: i.glm("bmi ~ age", "binomial"), ValueError, r"in \[0, 1\]"),
        (lambda i: i.glm("bmi ~ age + I(2 * age)"), ValueError, "collinear"),
        (lambda i: i.assign(old="age > 50").glm("old ~ age", "binomial"), ValueError, "separat|converge"),
        (lambda i: i.wald_test("bmi ~ race", "sex"), ValueError, "no term 'sex'"),
        (lambda i: i.assign(x=lambda table: [1]), ValueError, "one value for each of the 480 rows"),
        (lambda i: i.to_long(format="spss"), ValueError, "format must be"),
        (lambda i: ReplicateWeights(["a", "b"], "fay"), ValueError, "needs rho"),
        (lambda i: ReplicateWeights(["a", "b"], "jkn"), ValueError, "needs scale"),
        (
            lambda i: i.assign(a="1", b="2").with_design(replicates=ReplicateWeights(["a", "b"], "brr")),
            ValueError,
            "complete weights",
        ),
    ],
)
def test_invalid_requests_raise(imputations, call, error, message):
    with pytest.raises(error, match=message):
        call(imputations)
