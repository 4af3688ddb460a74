"""Rubin's rules, and analyses pooled over imputations."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import stats

from skstructzero import Imputations, LinearBayesProportion, pool, pool_tests

VARYING_ESTIMATES = [1.2, 1.5, 0.9, 1.4, 1.1]
CONSTANT_ESTIMATES = [0.3] * 5
VARIANCES = [0.04, 0.05, 0.045, 0.06, 0.038]


@pytest.fixture(scope="module")
def imputations():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"x": rng.integers(3, size=200), "y": rng.integers(2, size=200), "z": rng.integers(9, size=200)}
    )
    table["y"] = table["y"].mask(rng.random(200) < 0.3)
    return LinearBayesProportion(random_state=0).fit(table).sample_imputations(5)


# qbar, t, df and fmi from mice 3.15.0: pool.scalar(Q, U, n = Inf or 25, k = 1).
@pytest.mark.parametrize(
    ("estimates", "df_complete", "expected"),
    [
        (VARYING_ESTIMATES, None, [1.22, 0.115, 11.3068978489, 0.651429045342]),
        (CONSTANT_ESTIMATES, None, [0.3, 0.0466, 400000000, 4.9999999625e-09]),
        (VARYING_ESTIMATES, 24, [1.22, 0.115, 5.01270495014, 0.695926328282]),
        (CONSTANT_ESTIMATES, 24, [0.3, 0.0466, 22.2199987657, 0.079302145039]),
    ],
)
def test_agrees_with_mice(estimates, df_complete, expected):
    row = pool(estimates, VARIANCES, df_complete).iloc[0]
    assert_allclose([row["estimate"], row["std_error"] ** 2, row["df"], row["fmi"]], expected, rtol=1e-10)


def test_partially_synthetic_rule_agrees_with_mice():
    row = pool(VARYING_ESTIMATES, VARIANCES, rule="partially_synthetic").iloc[0]  # rule = "reiter2003"
    assert_allclose([row["estimate"], row["std_error"] ** 2, row["df"]], [1.22, 0.058, 103.539550631], rtol=1e-10)


def test_interval_p_value_and_monte_carlo_error():
    pooled = pool([0.2, 0.4], [0.01, 0.01])
    assert list(pooled) == ["estimate", "std_error", "df", "low", "high", "p_value", "fmi", "mc_error"]
    assert_allclose(pooled.loc[0, ["estimate", "std_error", "mc_error"]], [0.3, 0.2, 0.1])
    zero_bounded = pool([0.2, 0.4], [0.01, 0.01], confidence=1 - pooled.loc[0, "p_value"])
    assert_allclose(zero_bounded.loc[0, ["low", "high"]], [0, 0.6], atol=1e-9)


@pytest.mark.parametrize(("estimates", "variance"), [([0.3] * 3, 0.01), ([0.0] * 3, 0.0), ([0.1, 0.2, 0.3], 0.0)])
@pytest.mark.parametrize("df_complete", [None, 10])
def test_zero_variance_gives_finite_statistics(estimates, variance, df_complete):
    assert np.isfinite(pool(estimates, [variance] * 3, df_complete)).all(axis=None)


def test_terms_are_aligned_by_name():
    expected = pool(pd.DataFrame({"a": [1, 2], "b": [10, 30]}), [[1, 5], [2, 7]])
    covariance = pd.DataFrame([[0.5, 7], [2, 0.5]], index=["b", "a"], columns=["a", "b"])
    estimates = [{"a": 1, "b": 10}, pd.Series({"b": 30, "a": 2})]
    assert_frame_equal(pool(estimates, [{"b": 5, "a": 1}, covariance]), expected)
    assert_frame_equal(pool(estimates, [np.diag([1, 5]), [7, 2]]), expected)
    assert_allclose(expected["std_error"] ** 2, [1.5 + 0.75, 6 + 300])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"estimates": [1], "variances": [1]}, "at least 2 imputations"),
        ({"variances": [1, 1, 1]}, "variances for 3"),
        ({"estimates": [{"a": 1}, {"b": 1}]}, "different terms.*'a', 'b'"),
        ({"estimates": [1, np.nan]}, "estimate of term 0 in imputation 1 is nan"),
        ({"variances": [-1, 1]}, "variance of term 0 in imputation 0 is -1"),
        ({"variances": [[1, 2], [1, 2]]}, "one number for each term"),
        ({"variances": np.ones((2, 1, 2))}, "same terms as rows and as columns"),
        ({"df_complete": 0}, "df_complete"),
        ({"rule": "synthetic"}, "partially_synthetic"),
        ({"confidence": 95}, "confidence"),
    ],
)
def test_invalid_arguments_raise(arguments, message):
    with pytest.raises(ValueError, match=message):
        pool(**{"estimates": [1, 2], "variances": [1, 1], **arguments})


def test_statsmodels_result_provides_term_names_and_degrees_of_freedom(imputations):
    fits = [smf.ols("y ~ C(x)", table).fit() for table in imputations]
    expected = pool([fit.params for fit in fits], [fit.cov_params() for fit in fits], 197)
    assert_frame_equal(imputations.pool(lambda table: smf.ols("y ~ C(x)", table).fit()), expected)
    assert expected.index[0] == "Intercept"


def test_clustered_errors_use_cluster_degrees_of_freedom(imputations):
    pooled = imputations.pool(
        lambda table: smf.ols("y ~ x", table).fit(cov_type="cluster", cov_kwds={"groups": table["z"]})
    )
    assert (pooled["df"] < 8).all()


def test_a_multinomial_model_pools_every_equation(imputations):
    def fit_multinomial(table):
        return sm.MNLogit(table["x"], sm.add_constant(table["y"])).fit(disp=0)

    fits = [fit_multinomial(table) for table in imputations]
    pooled = imputations.pool(fit_multinomial)
    assert_allclose(pooled.loc[(1, "y"), "estimate"], np.mean([fit.params.loc["y", 1] for fit in fits]))
    assert len(pooled) == 4


def test_estimate_variance_pair_is_pooled_with_given_rule(imputations):
    def estimate_mean(table):
        return table["y"].mean(), table["y"].sem() ** 2

    options = {"df_complete": 50, "rule": "partially_synthetic", "confidence": 0.9}
    assert_frame_equal(
        imputations.pool(estimate_mean, **options), pool(*zip(*map(estimate_mean, imputations), strict=True), **options)
    )


def test_invalid_analyses_raise(imputations):
    with pytest.raises(ValueError, match="at least 2"):
        imputations[:1].pool(lambda table: (1, 1))
    with pytest.raises(TypeError, match=r"call \.fit\(\)"):
        imputations.pool(lambda table: smf.ols("y ~ x", table))
    names = iter("aabaa")
    with pytest.raises(ValueError, match=r"imputation 2 .* different terms"):
        imputations.pool(lambda table: ({next(names): 1.0}, [1.0]))


def test_degrees_of_freedom_are_at_least_one():
    assert pool([0.2, 0.4, 0.35], [1e-4] * 3, df_complete=20)["df"].item() == 1


@pytest.mark.parametrize(
    ("run_test", "df"),
    [
        (lambda table: stats.mannwhitneyu(table["z"][table["y"] == 0], table["z"][table["y"] == 1]), 1),
        (lambda table: stats.pearsonr(table["z"], table["y"]), 1),
        (lambda table: stats.chi2_contingency(pd.crosstab(table["z"], table["y"])), 8),
        (lambda table: stats.kruskal(*(group for _, group in table.groupby("x")["y"])), 2),
        (lambda table: smf.ols("y ~ x + z", table).fit().f_test("x = 0, z = 0"), 2),
    ],
)
def test_a_test_result_is_pooled_only_as_a_test(imputations, run_test, df):
    with pytest.raises(TypeError, match="pool_tests"):
        imputations.pool(run_test)
    assert imputations.pool_tests(run_test)["df_num"] == df
    single = run_test(imputations[0])
    assert pool_tests([single] * 3)["p_value"] == pytest.approx(single.pvalue)


def test_unknown_test_degrees_of_freedom_raise(imputations):
    with pytest.raises(ValueError, match="Pass df"):
        imputations.pool_tests(lambda table: stats.f_oneway(*(group for _, group in table.groupby("x")["y"])))


@pytest.mark.filterwarnings("ignore:.*rank.deficient")
@pytest.mark.parametrize("rare_level", ["a", "c"])
def test_level_absent_from_some_tables_raises(rare_level):
    common_levels = [level for level in "abc" if level != rare_level]
    frames = [
        pd.DataFrame({"group": pd.Categorical([*common_levels * 5, level], list("abc")), "y": np.arange(11.0)})
        for level in (rare_level, "b", rare_level)
    ]
    imputations = Imputations.from_frames(frames)
    with pytest.raises(ValueError, match=r"'group\[T.c\]' is zero or collinear in 1 of 3"):
        imputations.pool(lambda table: smf.ols("y ~ group", table).fit())
    with pytest.raises(ValueError, match=r"'group\[T.c\]'.* zero or collinear in imputation 1"):
        imputations.glm("y ~ group")


def test_gee_takes_degrees_of_freedom_from_its_clusters(imputations):
    assert (imputations.pool(lambda table: smf.gee("y ~ x", table["z"] % 6, table).fit())["df"] < 5).all()


def test_marginal_effects_and_t_tests_are_pooled(imputations):
    def fit_logit(table):
        return smf.logit("y ~ x + z", table).fit(disp=0)

    effects = [fit_logit(table).get_margeff() for table in imputations]
    expected = pool([effect.margeff for effect in effects], [effect.margeff_cov for effect in effects], 197)
    assert_frame_equal(imputations.pool(lambda table: fit_logit(table).get_margeff()), expected.set_axis(["x", "z"]))
    assert_allclose(
        imputations.pool(lambda table: fit_logit(table).t_test("x - z"))[["estimate", "std_error"]],
        imputations.pool(fit_logit, full_output=True).contrast({"x": 1, "z": -1})[["estimate", "std_error"]],
    )


def test_cox_model_terms_are_named(imputations):
    pooled = imputations.pool(lambda table: smf.phreg("I(z + 1) ~ y + C(x)", table).fit())
    assert sorted(pooled.index) == ["C(x)[T.1]", "C(x)[T.2]", "y"]
