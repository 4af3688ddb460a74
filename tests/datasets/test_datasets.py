"""Test the documented properties of the simulated datasets."""

import pytest
from pandas.testing import assert_frame_equal

from skstructzero import find_violations
from skstructzero.datasets import make_households, make_survey

parametrize_generators = pytest.mark.parametrize("make_dataset", [make_survey, make_households])


@parametrize_generators
@pytest.mark.parametrize("size", [1, 2, 10, 3000])
def test_data_is_masked_truth_and_both_satisfy_the_rules(make_dataset, size):
    dataset = make_dataset(size, random_state=size)
    assert_frame_equal(dataset.truth.where(dataset.data.notna()), dataset.data)
    assert find_violations(dataset.truth, **dataset.settings).empty
    assert find_violations(dataset.data, **dataset.settings).empty


@parametrize_generators
def test_seed_is_reproducible(make_dataset):
    first, repeated, other = (make_dataset(50, random_state=seed).data for seed in (0, 0, 1))
    assert first.equals(repeated)
    assert not first.equals(other)


@parametrize_generators
@pytest.mark.parametrize("rate", [0, 0.2, 0.9])
def test_missing_proportion_matches_missing_rate(make_dataset, rate):
    data = make_dataset(10_000, missing_rate=rate, random_state=0).data
    assert data["sex"].isna().mean() == pytest.approx(rate, abs=0.02)
    assert data["area"].notna().all()


@pytest.mark.parametrize(("make_dataset", "column"), [(make_survey, "internet"), (make_households, "tenure")])
def test_complete_cases_are_biased(make_dataset, column):
    dataset = make_dataset(10_000, random_state=0)
    bias = dataset.data[column].value_counts(normalize=True) - dataset.truth[column].value_counts(normalize=True)
    assert bias.abs().max() > 0.03


def test_messy_survey_has_missing_codes_and_violations():
    dataset = make_survey(messy=True, random_state=0)
    for name, codes in dataset.settings["missing_values"].items():
        assert dataset.data[name].isin(codes).any()
        assert not dataset.truth[name].isin(codes).any()
    assert len(find_violations(dataset.data, dataset.structural_zeros)) == 5


@parametrize_generators
@pytest.mark.parametrize(("size", "rate"), [(0, 0.2), (10, -0.1), (10, 1)])
def test_invalid_arguments_raise(make_dataset, size, rate):
    with pytest.raises(ValueError, match="must be"):
        make_dataset(size, missing_rate=rate)


def test_find_violations_accepts_dataset_settings():
    survey = make_survey(800, messy=True, random_state=0)
    assert find_violations(survey.data, **survey.settings)["rules"].tolist() == [("children are single",)] * 2
