"""Test RMSE and CRPS against reference values, and the table settings that cross-validation passes on."""

import pickle
from itertools import permutations

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.impute import SimpleImputer

from skstructzero import TruncatedLCMImputer, ampute, cross_validate_imputation, imputation_scorer
from skstructzero._model_selection.numeric_errors import estimate_crps

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

SHORT_CHAINS = {"n_chains": 1, "n_burn": 30, "n_draws": 4, "thin": 1, "random_state": 0}
TRAIN = np.arange(300)
TEST = np.arange(300, 600)
DESIGN = {"weights": "weight", "strata": "stratum", "cluster": "cluster"}
SKIPS = {"pay": "works == 'no'"}


def run_fold(imputer, table, **keywords):
    results = cross_validate_imputation(imputer, table, cv=[(TRAIN, TEST)], **keywords)
    return results.drop(columns=["fit_time", "transform_time"]).set_index("column")


@pytest.fixture(scope="module")
def numbers():
    """Return a table in which y given x is normal with standard deviation 100."""
    x, noise = np.random.default_rng(0).normal(size=(2, 600))
    return pd.DataFrame({"x": x, "y": 300 * x + 100 * noise})


@pytest.fixture(scope="module")
def workers():
    rng = np.random.default_rng(0)
    works = rng.random(600) < 0.4
    pay = np.where(works, rng.normal(50, 5, 600), np.nan)
    return pd.DataFrame({"works": np.where(works, "yes", "no"), "pay": pay, "sex": rng.choice(["f", "m"], 600)})


def test_crps_matches_the_pairwise_definition():
    draws = np.random.default_rng(0).normal(size=(5, 3))
    draws[:2, 1] = draws[1:, 2] = np.nan
    expected = []
    for cell_draws in draws.T:
        valid = cell_draws[~np.isnan(cell_draws)]
        distances = [abs(first - second) for first, second in permutations(valid, 2)] or [0]
        expected.append(np.abs(valid - 0.3).mean() - np.mean(distances) / 2)
    assert estimate_crps(draws, np.full(3, 0.3)) == pytest.approx(expected)


def test_crps_is_unbiased_with_two_draws():
    samples = np.random.default_rng(0).normal(size=(3, 100_000))
    assert estimate_crps(samples[:2], samples[2]).mean() == pytest.approx(np.pi**-0.5, abs=0.01)


def test_point_predictions_match_a_reference_computation(numbers):
    test = numbers.iloc[TEST]
    errors = (test - numbers.iloc[TRAIN].mean())[ampute(test, random_state=0).isna()]
    expected = pd.DataFrame({"rmse": (errors**2).mean() ** 0.5, "crps": errors.abs().mean(), "sd": test.std(ddof=0)})
    for table in (numbers, pl.from_pandas(numbers), numbers.astype("Float64")):
        np.testing.assert_allclose(run_fold(SimpleImputer(), table)[list(expected)], expected)
    pd.testing.assert_frame_equal(
        run_fold(SimpleImputer(), numbers.to_numpy()), run_fold(SimpleImputer(), numbers.set_axis([0, 1], axis=1))
    )
    scaled = (errors / expected["sd"]).to_numpy()
    fitted = SimpleImputer().fit(numbers.iloc[TRAIN])
    assert imputation_scorer("neg_rmse")(fitted, test) == pytest.approx(-(np.nanmean(scaled**2) ** 0.5))
    assert imputation_scorer("neg_crps")(fitted, test) == pytest.approx(-np.nanmean(np.abs(scaled)))


def test_metrics_approach_those_of_the_true_distribution_and_match_the_scorer(numbers):
    options = {"columns": "y", "rate": 1.0}
    result = run_fold(TruncatedLCMImputer(**SHORT_CHAINS), numbers, **options).loc["y"]
    # The mean absolute error is 80 for the conditional mean and 113 for one draw.
    assert result[["rmse", "crps"]].tolist() == pytest.approx([100, 100 / np.pi**0.5], rel=0.15)
    imputer = TruncatedLCMImputer(**SHORT_CHAINS).fit(numbers.iloc[TRAIN])
    stream_state = imputer.model_.stream.bit_generator.state
    for field in ("rmse", "crps"):
        scorer = pickle.loads(pickle.dumps(imputation_scorer(f"neg_{field}", **options)))
        assert scorer(imputer, numbers.iloc[TEST]) == pytest.approx(-result[field] / result["sd"])
    assert imputer.model_.stream.bit_generator.state == stream_state


def test_dates_are_scored_in_days(numbers):
    days = numbers.assign(y=numbers["y"].round())
    dates = days.assign(y=pd.Timestamp("2020-01-01") + pd.to_timedelta(days["y"], "D"))
    fields = ["accuracy", "rmse", "crps", "sd"]
    actual, expected = (
        run_fold(TruncatedLCMImputer(**SHORT_CHAINS), table).loc["y", fields] for table in (dates, days)
    )
    assert actual.tolist() == pytest.approx(expected.tolist(), rel=0.2)


def test_linear_rule_may_impute_a_number_that_the_table_lacks():
    first, second = np.random.default_rng(0).integers(8, size=(2, 600)) * [[1], [10]]
    table = pd.DataFrame({"first": first, "second": second, "total": first + second})
    table["total"] = table["total"].mask(table["total"] % 3 == 0)
    imputer = TruncatedLCMImputer(["total != first + second"], on_undeclared_skip="impute", **SHORT_CHAINS)
    result = run_fold(imputer, table, columns="total").loc["total"]
    assert result[["rmse", "crps", "n_impossible"]].tolist() == [0, 0, 0]


def test_cell_without_a_number_is_scored_as_the_mean(numbers):
    result = run_fold(SimpleImputer(strategy="constant", fill_value="?"), numbers.assign(label="a"), rate=1.0).loc["y"]
    true_values = numbers["y"].iloc[TEST]
    assert result["rmse"] == pytest.approx(result["sd"])
    assert result["crps"] == pytest.approx((true_values - true_values.mean()).abs().mean())


@pytest.mark.parametrize("column", [pd.Categorical([1, 2] * 50), [True, False] * 50, [0.1] * 100])
def test_scorer_rejects_a_table_without_a_varying_number(column):
    table = pd.DataFrame({"a": column, "b": ["x", "y"] * 50}).astype({"b": object})
    with pytest.raises(ValueError, match="'neg_rmse' needs a masked cell in a numeric column"):
        imputation_scorer("neg_rmse")(SimpleImputer(strategy="most_frequent").fit(table), table)


def test_design_columns_are_never_masked(numbers):
    rng = np.random.default_rng(1)
    table = numbers.assign(
        weight=rng.uniform(1, 2, 600), stratum=rng.integers(3, size=600), cluster=rng.integers(4, size=600)
    )
    assert ampute(table, 1.0, **DESIGN).isna().any().tolist() == [True, True, False, False, False]
    assert run_fold(SimpleImputer(), table, **DESIGN).index.tolist() == ["x", "y"]
    assert run_fold(TruncatedLCMImputer(**DESIGN, **SHORT_CHAINS), table, weights=None).index.tolist() == ["x", "y"]
    with pytest.raises(ValueError, match="'weight', which is an id or is passed through"):
        imputation_scorer(columns="weight", **DESIGN)(SimpleImputer().fit(table), table)


def test_design_columns_stay_predictors(numbers):
    table = pd.DataFrame({"weight": numbers["x"] + 10, "y": numbers["y"]})
    assert run_fold(TruncatedLCMImputer(weights="weight", **SHORT_CHAINS), table).loc["y", "rmse"] < 150


@pytest.mark.parametrize(
    "parameters", [{"not_applicable": SKIPS, "skip_value": 0, "add_indicator": True}, {"on_undeclared_skip": "infer"}]
)
def test_output_format_and_inferred_skips_give_the_results_of_declared_skips(workers, parameters):
    expected = run_fold(TruncatedLCMImputer(not_applicable=SKIPS, **SHORT_CHAINS), workers)
    pd.testing.assert_frame_equal(run_fold(TruncatedLCMImputer(**parameters, **SHORT_CHAINS), workers), expected)
    assert expected.loc["pay", "rmse"] < 7


def test_inferred_skips_apply_to_a_third_party_imputer(workers):
    mode = SimpleImputer(strategy="most_frequent")
    results = run_fold(mode, workers, on_undeclared_skip="infer")
    pd.testing.assert_frame_equal(results, run_fold(mode, workers, not_applicable=SKIPS))
    assert results["n_impossible"].all()
