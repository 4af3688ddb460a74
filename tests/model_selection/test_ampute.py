"""Test which cells `ampute` masks."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from skstructzero import ampute, find_violations
from skstructzero.datasets import make_households, make_survey


def assert_proportion(indicators, expected):
    assert abs(np.mean(indicators) - expected) < 4 * np.sqrt(expected * (1 - expected) / len(indicators))


@pytest.fixture(scope="module")
def complete():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {"age": rng.integers(90, size=6000), "a": rng.choice(list("xyz"), 6000), "b": rng.choice(list("pq"), 6000)}
    )


def test_cells_are_masked_independently_at_the_rate(complete):
    is_masked = ampute(complete, 0.3, random_state=0).isna()
    for name in is_masked:
        assert_proportion(is_masked[name], 0.3)
    assert_proportion(is_masked["a"] & is_masked["b"], 0.09)
    assert_proportion(is_masked["a"][complete["age"] < 30], 0.3)


def test_seed_is_reproducible_and_input_is_not_modified(complete):
    original = complete.copy()
    pd.testing.assert_frame_equal(ampute(complete, random_state=1), ampute(complete, random_state=1))
    assert not ampute(complete, random_state=1).equals(ampute(complete, random_state=2))
    assert not ampute(complete).equals(ampute(complete))
    pd.testing.assert_frame_equal(complete, original)


def test_rate_and_columns_select_the_masked_columns(complete):
    assert ampute(complete, {"a": 1, "b": 0}).isna().mean().tolist() == [0, 1, 0]
    single_column = ampute(complete, columns="b", random_state=0)
    assert single_column.isna().any().tolist() == [False, False, True]
    pd.testing.assert_series_equal(single_column["b"], ampute(complete, random_state=0)["b"])


@pytest.mark.parametrize("strength", [2.0, -2.0])
def test_masking_can_depend_on_a_column_and_preserves_the_rate(complete, strength):
    is_masked = ampute(complete, 0.2, depends_on="age", strength=strength, random_state=0).isna()
    assert not is_masked["age"].any()
    assert_proportion(is_masked["a"], 0.2)
    assert (
        np.sign(strength) * (is_masked["a"][complete["age"] >= 60].mean() - is_masked["a"][complete["age"] < 30].mean())
        > 0.4
    )


def test_skips_missing_codes_and_passthrough_columns_are_unchanged():
    survey = make_survey(500, messy=True, random_state=0)
    data = survey.data.set_axis(["same"] * 500)
    passthrough = survey.settings["passthrough"]
    amputed = ampute(data, 1.0, **survey.settings)
    pd.testing.assert_frame_equal(amputed[passthrough], data[passthrough])
    assert set(amputed["income"].dropna()) == {-9}
    assert amputed["smokes"].count() == (data["smokes"] == "refused").sum() > 0
    assert amputed["age"].isna().all()
    assert amputed["age"].dtype == data["age"].dtype


def test_household_column_is_masked_per_household_and_heads_stay_identified():
    roster = make_households(1500, missing_rate=0, random_state=0)
    data = roster.data.sample(frac=1, random_state=0)
    amputed = ampute(data, 0.5, depends_on="sex", random_state=0, **roster.settings)
    masked_proportions = amputed["tenure"].isna().groupby(amputed["household"]).mean()
    assert set(masked_proportions) == {0, 1}
    assert_proportion(masked_proportions, 0.5)
    assert (amputed["relation"] == "head").sum() == 1500
    assert amputed["relation"].isna().any()
    assert amputed["age"][data["relation"] == "head"].isna().any()
    assert find_violations(amputed, **roster.settings).empty


def test_head_identified_by_elimination_stays_identified():
    people = pd.DataFrame(
        {"home": [1, 1, 2, 2, 3, 3], "relation": [None, "child", None, None, "head", "child"], "age": [40, 9] * 3}
    )
    settings = {"household_id": "home", "head": "relation == 'head'", "structural_zeros": ["head.age < 18"]}
    amputed = ampute(people, 1.0, **settings)
    assert amputed["age"].notna().tolist() == [False, False, True, True, False, False]
    assert amputed["relation"].notna().tolist() == [False, True, False, False, True, False]
    assert find_violations(amputed, **settings).empty


def test_container_type_is_preserved(complete):
    expected = ampute(complete, random_state=0).isna().sum().tolist()
    frame = pl.from_pandas(complete)
    assert ampute(frame, random_state=0).schema == frame.schema
    assert list(ampute(frame, random_state=0).null_count().row(0)) == expected
    assert np.isnan(ampute(np.ones((5, 2), int), 1.0)).all()
    assert (ampute(np.array([["a", "b"]] * 5), 1.0) == "").all()


def test_integers_too_large_for_floats_keep_their_values():
    codes = pd.DataFrame({"code": [2**60, 2**60 + 1] * 20})
    assert set(ampute(codes, random_state=0)["code"].dropna()) == {2**60, 2**60 + 1}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"rate": 20}, "rate must be a proportion"),
        ({"rate": {"agee": 0.1}}, "Did you mean 'age'"),
        ({"rate": {"a": 0.1}, "columns": "b"}, "columns must be None"),
        ({"columns": "a", "passthrough": "a"}, "'a', which is an id or is passed through"),
        ({"columns": "a", "depends_on": "a"}, "'a' is in depends_on"),
        ({"depends_on": ["age", "a", "b"]}, "No column is left"),
        ({"strength": np.inf}, "strength"),
        ({"household": "a"}, "Did you mean 'household_id'"),
    ],
)
def test_invalid_arguments_raise(complete, arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ampute(complete, **arguments)


def test_undeclared_id_column_raises(complete):
    with pytest.raises(ValueError, match=r"passthrough=\['id'\]"):
        ampute(complete.assign(id=range(len(complete))))
