"""Tables on which a mixture alone gives biased estimates or intervals that are too narrow."""

import numpy as np
import pandas as pd
import pytest
from conditional_fits import average_statistic, build_imputer, compute_proportion_error, mask_cells
from estimators import build, short_fits
from monte_carlo import TOLERANCE, compute_mean_z_score, draw_categorical
from scipy import stats

from skstructzero import pool

pytestmark = short_fits


def assert_nominal_coverage(is_covered):
    assert sum(is_covered) >= stats.binom.ppf(0.005, len(is_covered), 0.95)


@pytest.mark.parametrize("n_other_columns", [0, 30, pytest.param(300, marks=pytest.mark.slow)])
def test_unrelated_columns_do_not_weaken_association(n_other_columns):
    rng = np.random.default_rng(0)
    x = rng.integers(2, size=2_000)
    factors = rng.normal(size=(6, len(x)))
    others = {
        f"other_{index}": np.digitize(factors[index % 6] + 0.6 * rng.normal(size=len(x)), [-0.5, 0.5])
        for index in range(n_other_columns)
    }
    masked = mask_cells(pd.DataFrame({"x": x, "y": x ^ (rng.random(len(x)) < 0.1), **others}), rng, y=0.3)
    imputations = build_imputer().fit(masked).sample_imputations(20)
    is_imputed = masked["y"].isna()
    agreement = average_statistic(imputations, lambda t: (t["y"] == x)[is_imputed].mean())
    error = compute_proportion_error(0.9, 20 * (~is_imputed).sum(), 20 * is_imputed.sum())
    assert agreement == pytest.approx((masked["y"] == x)[~is_imputed].mean(), abs=TOLERANCE * error)


@pytest.mark.parametrize("design", [{"weights": "weight", "strata": "stratum"}, {"weights": "weight"}], ids=str)
def test_declared_design_gives_unbiased_weighted_proportion(design):
    rng = np.random.default_rng(0)
    strata = np.arange(4_000) % 2
    table = pd.DataFrame({"stratum": strata, "weight": 1 + 8 * strata, "other": rng.integers(3, size=len(strata))})
    table["y"] = (rng.random(len(table)) < 0.2 + 0.6 * strata).astype(int)
    masked = mask_cells(table if "strata" in design else table.drop(columns="stratum"), rng, y=0.3)
    result = build_imputer(**design).fit(masked).sample_imputations(20).proportions("y").iloc[1]
    assert result["low"] < 0.74 < result["high"] < result["low"] + 0.05


@pytest.mark.slow
def test_intervals_cover_mean_of_clustered_outcome():
    is_covered = []
    for seed in range(100):
        rng = np.random.default_rng(seed)
        clusters = np.arange(40).repeat(20)
        outcomes = rng.random(len(clusters)) < rng.beta(2, 2, 40)[clusters]
        table = pd.DataFrame({"area": clusters, "other": rng.integers(3, size=len(clusters)), "y": outcomes * 1})
        imputer = build_imputer(cluster="area", random_state=seed).fit(mask_cells(table, rng, y=0.3))
        result = imputer.sample_imputations(20).proportions("y").iloc[1]
        is_covered.append(result["low"] < 0.5 < result["high"])
    assert_nominal_coverage(is_covered)


@pytest.mark.slow
def test_mean_of_mostly_zero_amount_is_unbiased():
    rng = np.random.default_rng(0)
    z = rng.integers(4, size=50_000)
    amounts = (rng.random(len(z)) < 0.05) * np.exp(5 + z + rng.normal(0, 0.3, len(z)))
    masked = mask_cells(pd.DataFrame({"z": z, "amount": amounts}), rng, amount=np.where(z == 3, 0.6, 0.1))
    means = [completed["amount"].mean() for completed in build_imputer().fit(masked).sample_imputations(20)]
    expected = masked.groupby("z")["amount"].transform("mean").mean()
    assert abs(compute_mean_z_score(np.array(means) - expected)) < TOLERANCE


def test_rare_level_keeps_its_proportion():
    differences = []
    for seed in range(5):
        rng = np.random.default_rng(seed)
        table = pd.DataFrame(rng.integers(3, size=(2_000, 6))).add_prefix("other_")
        table["y"] = np.array(["a", "b", "rare"])[draw_categorical(rng, np.tile([0.6, 0.395, 0.005], (2_000, 1)))]
        masked = mask_cells(table, rng, y=0.5)
        imputations = build_imputer(random_state=seed).fit(masked).sample_imputations(20)
        observed = (masked["y"].dropna() == "rare").mean()
        differences.append(average_statistic(imputations, lambda t: (t["y"] == "rare").mean()) - observed)
    assert abs(np.mean(differences)) < compute_proportion_error(0.005, 1_000) / 2


def test_integer_measurements_keep_correlation_and_accept_new_values():
    rng = np.random.default_rng(0)
    values = rng.multivariate_normal([100, 100], 15**2 * np.array([[1, 0.8], [0.8, 1]]), 2_000).round()
    masked = mask_cells(pd.DataFrame(values, columns=["first", "second"]), rng, second=0.3).astype("Int64")
    imputer = build_imputer().fit(masked)
    is_imputed = masked["second"].isna()
    correlation = average_statistic(imputer.sample_imputations(20), lambda t: t[is_imputed].corr().iloc[0, 1])
    assert correlation == pytest.approx(0.8, abs=TOLERANCE * (1 - 0.8**2) / np.sqrt((~is_imputed).sum()))
    unseen = min(set(range(100, 200)) - set(masked["first"]))
    predicted = imputer.transform(pd.DataFrame({"first": [unseen], "second": [None]}, dtype="Int64"))  # No warning.
    assert predicted.iloc[0].tolist() == [unseen, pytest.approx(100 + 0.8 * (unseen - 100), abs=9)]


def test_categorical_of_numbers_is_metric_and_keeps_dtype():
    rng = np.random.default_rng(0)
    amounts = rng.permutation(np.arange(2_000) % 482) * 2.5
    table = pd.DataFrame({"x": amounts + rng.normal(0, 150, len(amounts)), "amount": pd.Categorical(amounts)})
    masked = mask_cells(table, rng, amount=0.3)
    imputations = build_imputer().fit(masked).sample_imputations(20)
    assert all(completed["amount"].dtype == table["amount"].dtype for completed in imputations)
    is_imputed = masked["amount"].isna()
    correlation = average_statistic(imputations, lambda t: t[is_imputed].astype(float).corr().iloc[0, 1])
    expected = table.astype(float).corr().iloc[0, 1]
    assert correlation == pytest.approx(expected, abs=TOLERANCE * (1 - expected**2) / np.sqrt((~is_imputed).sum()))


def pool_mean_of_few_values(seed, n_observed):
    """Return the pooled mean of 1,000 values of mean 50 and deviation 10, of which `n_observed` are observed."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"other": rng.integers(3, size=1_000), "y": rng.normal(50, 10, 1_000)})
    table.loc[n_observed:, "y"] = np.nan
    values = [t["y"] for t in build_imputer(random_state=seed).fit(table).sample_imputations(20)]
    return pool([y.mean() for y in values], [y.sem() ** 2 for y in values], df_complete=999).iloc[0]


@pytest.mark.slow
def test_intervals_cover_with_ten_observed_values():
    results = pd.DataFrame(pool_mean_of_few_values(seed, 10) for seed in range(100))
    assert_nominal_coverage(((results["low"] < 50) & (results["high"] > 50)).tolist())
    assert results["std_error"].mean() == pytest.approx(10 / 10**0.5, rel=0.2)


def test_one_observed_value_is_rejected():
    with pytest.raises(ValueError, match="'y' has 1 observed value"):
        pool_mean_of_few_values(0, 1)


def test_transform_gives_conditional_mean_of_top_coded_age():
    rng = np.random.default_rng(0)
    ages = rng.integers(18, 92, 3_000).clip(max=80)
    table = pd.DataFrame({"age": ages, "group": (rng.random(len(ages)) < ages / 100).astype(int)})
    masked = mask_cells(table, rng, age=0.3)
    predicted = build_imputer().fit(masked).transform(masked)["age"][masked["age"].isna()]
    expected = masked.groupby("group")["age"].transform("mean")[predicted.index]
    assert (predicted - expected).abs().max() < 2.5


@pytest.mark.parametrize("name", ["flat", "household", "linear"])
def test_unused_category_is_drawn_only_if_required_or_declared(name):
    rng = np.random.default_rng(0)
    labels = ["no", "yes", "Refused"]
    table = pd.DataFrame(
        {"group": rng.choice(["a", "b"], 80), "answer": pd.Categorical(rng.choice(labels[:2], 80), labels)}
    )
    masked = mask_cells(table, rng, answer=0.6)
    if name == "household":
        masked["home"] = np.arange(len(masked)) // 2
    imputer = build(name, **({"household_id": "home"} if name == "household" else {}))

    def count_unused():
        imputations = imputer.fit(masked).sample_imputations(20)
        assert imputations[0]["answer"].dtype == table["answer"].dtype
        return sum((completed["answer"] == "Refused").sum() for completed in imputations)

    assert count_unused() == 0
    if name != "linear":  # With no prior_mean, its estimate for an unobserved level is 0.
        imputer.set_params(categories={"answer": labels})
        assert (imputer.fit(masked).impute_proba(masked)["answer"]["Refused"] > 1e-5).all()
    masked.loc[0, ["group", "answer"]] = ["c", np.nan]
    imputer.set_params(categories=None, structural_zeros=["group == 'c' and answer != 'Refused'"])
    assert count_unused() == 20
