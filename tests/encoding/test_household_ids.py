"""Household ids in several columns, and their spellings."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from estimators import build_mixture, short_fits
from pandas.testing import assert_frame_equal

from skstructzero import RuleError, ViolationError, ampute, cross_validate_imputation, find_violations

pytestmark = short_fits

ID = ["district", "number"]
SETTINGS = {"household_id": ID, "household_columns": ["tenure"], "head": "relation == 'head'"}


@pytest.fixture
def roster():
    """Two districts that reuse the numbers 0 to 19, in shuffled rows."""
    rng = np.random.default_rng(0)
    households = np.arange(40).repeat(2)
    table = pd.DataFrame(
        {
            "district": np.array(["north", "south"])[households // 20],
            "number": households % 20,
            "relation": ["head", "child"] * 40,
            "tenure": np.array(["owns", "rents", None])[rng.integers(3, size=40)][households],
        }
    )
    return table.sample(frac=1, random_state=0).reset_index(drop=True)


def test_several_columns_equal_one_combined_column(roster):
    combined = roster.drop(columns=ID).assign(home=roster.groupby(ID).ngroup())
    expected = build_mixture("household", **SETTINGS | {"household_id": "home"}).fit(combined).sample_imputations(2)
    result = build_mixture("household", **SETTINGS).fit(roster).sample_imputations(2)
    assert result.to_long()["tenure"].equals(expected.to_long()["tenure"])
    assert_frame_equal(result[0][ID], roster[ID])


@pytest.mark.parametrize("household_columns", [["tenure"], ["tenure", "district"]])
def test_sample_has_new_ids(roster, household_columns):
    settings = SETTINGS | {"household_columns": household_columns}
    sample = build_mixture("household", **settings).fit(roster).sample(50)
    assert sample.groupby(ID).ngroups == 50
    assert sample.dtypes.equals(roster.dtypes)
    assert set(sample["district"]) == ({"north", "south"} if "district" in household_columns else {"1"})
    assert find_violations(sample, **settings).empty


def test_ampute_masks_whole_households_and_no_id(roster):
    complete = roster.fillna("owns")
    masked = ampute(complete, 0.5, random_state=0, **SETTINGS | {"household_columns": ["tenure", "district"]})
    assert_frame_equal(masked[ID], roster[ID])
    counts = masked.groupby(ID)["tenure"].count()
    assert set(counts) == {0, 2}
    assert (counts["north"] != counts["south"]).any()


def test_dask_shuffles_by_every_id_column(roster):
    fitted = build_mixture("household", **SETTINGS).fit(roster)
    result = fitted.transform(dd.from_pandas(roster, npartitions=3)).compute(scheduler="synchronous")
    assert_frame_equal(result, fitted.transform(roster), check_dtype=False)


def test_errors_name_the_whole_id(roster):
    roster.loc[(roster["district"] == "south") & (roster["number"] == 3), "relation"] = "head"
    assert find_violations(roster, **SETTINGS)["household"].tolist() == [("south", 3)] * 2
    with pytest.raises(ViolationError, match=r"household \('south', 3\).*\n.*relation=\['head', 'head'\]"):
        build_mixture("household", **SETTINGS).fit(roster)
    with pytest.raises(ValueError, match="id 'district' is missing in rows 0"):
        find_violations(roster.assign(district=roster["district"].shift()), **SETTINGS)
    with pytest.raises(RuleError, match="'district' is in household_id"):
        find_violations(roster, ["district == 'north'"], **SETTINGS)
    with pytest.raises(ValueError, match="household_id is empty"):
        find_violations(roster, household_id=[])


@pytest.mark.parametrize("variant", ["12 ", 12, "1\u200b2"])
def test_two_spellings_of_an_id_raise(variant):
    with pytest.raises(ValueError, match="id 'home' has several spellings of one value: '12', "):
        find_violations(pd.DataFrame({"home": ["12", variant], "age": [1, 2]}), household_id="home")


def test_ids_are_case_sensitive():
    table = pd.DataFrame({"home": ["aB", "Ab"], "age": [1, 2]})
    assert find_violations(table, ["age > other.age"], household_id="home").empty


@pytest.mark.parametrize("variant", ["don\u2019t know", "don't know\u200b", "\ufeffdon't know"])
def test_labels_that_look_the_same_raise(variant):
    with pytest.raises(ValueError, match="several spellings of one label"):
        build_mixture("linear").fit(pd.DataFrame({"q": ["don't know", variant, "yes"]}))


def test_cross_validation_keeps_households_together(roster):
    combined = roster.drop(columns=ID).assign(home=roster.groupby(ID, sort=False).ngroup())
    expected, result = (
        cross_validate_imputation(
            build_mixture("household", **SETTINGS | {"household_id": ids}), table, rate=0.5, cv=2, random_state=0
        )
        for ids, table in [("home", combined), (ID, roster)]
    )
    assert_frame_equal(*(frame.loc[:, ~frame.columns.str.contains("time")] for frame in (result, expected)))
