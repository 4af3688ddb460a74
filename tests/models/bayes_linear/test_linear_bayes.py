"""The Bayes linear estimator: its formulas, priors, intervals, areas and imputations."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import stats

from skstructzero import LinearBayesProportion, find_violations, pool, prior_sensitivity
from skstructzero.datasets import make_survey

SKIPPED = "(not applicable)"
PRIOR_MEAN = {"c": 0.3, "a": 0.2, "b": 0.5}  # Not in sorted order, which a matrix must not assume.
SAMPLE_PROPORTIONS = {"c": 0.1, "a": 0.5, "b": 0.4}
RHO = np.array([[0.3, -0.05], [-0.05, 0.1]])
BINARY_PRIOR_MEAN = {"yes": 0.7, "no": 0.3}


def make_responses(**counts):
    return pd.DataFrame({"q": np.repeat(list(counts), list(counts.values()))})


def concat_areas(**tables):
    return pd.concat([table.assign(area=area) for area, table in tables.items()], ignore_index=True)


def fit_published(proportions=SAMPLE_PROPORTIONS, n=50, **settings):
    return LinearBayesProportion(**settings).fit_proportions(proportions, n)


def compute_conditionals(m, rho):
    """Return the conditional probabilities of equation (4.2)."""
    std = np.sqrt(m * (1 - m))
    return (np.outer(m, m) + rho * np.outer(std, std)) / m


def compute_reference_estimate(ybar, n, N, m, conditional):
    """Evaluate equation (4.1) on k - 1 categories, entry by entry. `conditional[j, i]` is m[j|i]."""
    free_indices = range(len(m))
    R = np.array([[m[j] * (conditional[i, j] - m[i]) for i in free_indices] for j in free_indices])
    Vs = np.array([[m[j] * ((i == j) - conditional[i, j]) for i in free_indices] for j in free_indices]) / n
    C = np.linalg.inv(np.linalg.inv(R) + np.linalg.inv(Vs))
    beta = C @ (np.linalg.solve(Vs, ybar) + np.linalg.solve(R, m))
    return (n * ybar + (N - n) * beta) / N, (N - n) ** 2 * (n / (N - n) * Vs + C) / N**2


@pytest.mark.parametrize("form", ["correlation", "conditional", "all categories", "labelled"])
def test_a_matrix_prior_follows_the_paper(form):
    m = np.array([0.3, 0.2])
    conditional = compute_conditionals(m, RHO)
    full_conditional = np.vstack([conditional, 1 - conditional.sum(axis=0)])
    full_conditional = np.column_stack([full_conditional, (np.array([0.3, 0.2, 0.5]) - full_conditional @ m) / 0.5])
    strength = {
        "correlation": {"prior_correlation": RHO},
        "conditional": {"prior_conditional": conditional.tolist()},
        "all categories": {"prior_conditional": full_conditional},
        "labelled": {
            "prior_conditional": pd.DataFrame(full_conditional, list(PRIOR_MEAN), list(PRIOR_MEAN)).loc[
                ["b", "a"], ["a", "b"]
            ]
        },
    }[form]
    fitted = LinearBayesProportion(population_size=400, prior_mean=PRIOR_MEAN, **strength).fit(
        make_responses(c=5, a=25, b=20)
    )
    estimate, covariance = compute_reference_estimate(np.array([0.1, 0.5]), 50, 400, m, conditional)
    assert_allclose(fitted.proportions_["q"][["c", "a", "b"]], [*estimate, 1 - estimate.sum()], atol=1e-12)
    assert_allclose(fitted.covariance_["q"].loc[["c", "a"], ["c", "a"]], covariance, atol=1e-14)
    assert_allclose(fitted.summary().loc[("q", "b"), "std_error"] ** 2, covariance.sum())


@pytest.mark.parametrize("N", [None, 400])
def test_prior_size_scalar_correlation_and_matrix_are_equivalent(N):
    m = np.array([0.3, 0.2])
    rho = 0.1 * (np.diag(m) - np.outer(m, m)) / np.sqrt(np.outer(m * (1 - m), m * (1 - m)))
    fits = [
        fit_published(population_size=N, prior_mean=PRIOR_MEAN, **strength)
        for strength in ({"prior_size": 9}, {"prior_correlation": 0.1}, {"prior_correlation": rho})
    ]
    for other in fits[1:]:
        assert_frame_equal(other.summary(), fits[0].summary())
        assert_frame_equal(other.covariance_["answer"], fits[0].covariance_["answer"])


@pytest.mark.parametrize(("N", "correction"), [(None, 1), (np.inf, 1), (200, 0.75), (50, 0)])
def test_no_prior_is_design_based(N, correction):
    fitted = LinearBayesProportion(population_size=N).fit(make_responses(a=25, b=20, c=5))
    p = np.array([0.5, 0.4, 0.1])
    assert_allclose(fitted.proportions_["q"], p)
    assert_allclose(fitted.covariance_["q"], correction * (np.diag(p) - np.outer(p, p)) / 49)


@pytest.mark.parametrize("strength", [{"prior_size": 30}, {"prior_correlation": RHO}])
def test_a_census_has_no_error(strength):
    summary = fit_published(population_size=50, prior_mean=PRIOR_MEAN, **strength).summary()
    assert_allclose(summary, [[proportion, 0, proportion, proportion] for proportion in SAMPLE_PROPORTIONS.values()])


@pytest.mark.parametrize("successes", [0, 1, 13, 40])
@pytest.mark.parametrize(("N", "tolerance"), [(45, 1e-9), (3000, 1e-9), (60_000, 2)])
def test_no_prior_gives_exact_intervals(successes, N, tolerance):
    proportions = {"yes": successes / 40, "no": 1 - successes / 40}
    totals = np.arange(N + 1)
    probabilities = stats.binom.logpmf(np.arange(41)[:, None], totals, 0.5) + stats.binom.logpmf(
        40 - np.arange(41)[:, None], N - totals, 0.5
    )
    probabilities = np.exp(
        probabilities - stats.binom.logpmf(40, N, 0.5)
    )  # The hypergeometric distribution, for every total.
    accepted_totals = totals[
        (probabilities[: successes + 1].sum(axis=0) > 0.025) & (probabilities[successes:].sum(axis=0) > 0.025)
    ]
    assert_allclose(
        fit_published(proportions, 40, population_size=N).summary().iloc[0, 2:] * N,
        accepted_totals[[0, -1]],
        atol=tolerance,
    )
    assert_allclose(
        fit_published(proportions, 40).summary(0.9).iloc[0, 2:], stats.binomtest(successes, 40).proportion_ci(0.9)
    )


@pytest.mark.parametrize(("n", "N"), [(50, 900), (5000, 40_000)])
def test_a_prior_gives_dirichlet_multinomial_intervals(n, N):
    summary = fit_published(
        {"yes": 0.4, "no": 0.6}, n, population_size=N, prior_mean=BINARY_PRIOR_MEAN, prior_size=10
    ).summary()
    cdf = np.cumsum(stats.betabinom.pmf(np.arange(N - n + 1), N - n, 0.4 * n + 7, 0.6 * n + 3))
    assert_allclose(summary.iloc[0, 2:] * N, 0.4 * n + np.searchsorted(cdf, [0.025, 0.975]))


@pytest.mark.parametrize("N", [None, 500])
@pytest.mark.parametrize(
    "prior",
    [
        {},
        {"prior_mean": {"a": 0.2, "b": 0.3, "c": 0.5}, "prior_correlation": 0.9},
        {"prior_mean": {"a": 0.01, "b": 0.3, "c": 0.69}, "prior_size": 2},
        {"prior_mean": {"a": 0.1, "b": 0.3, "c": 0.6}, "prior_correlation": [[0.7, -0.1], [-0.1, 0.5]]},
    ],
)
@pytest.mark.filterwarnings("ignore:The prior's matrix")
def test_intervals_have_nominal_coverage(prior, N):
    """Each simulated sample is an area. Coverage has a standard error of 0.007."""
    rng = np.random.default_rng(0)
    for truth in np.array([[0.02, 0.28, 0.7], [0.3, 0.3, 0.4]]):
        counts = (
            rng.multivariate_hypergeometric((truth * N).round().astype(int), 60, 1000)
            if N
            else rng.multinomial(60, truth, 1000)
        )
        sizes = N and dict.fromkeys(range(1000), N)
        summary = fit_published(
            pd.DataFrame(counts / 60, columns=list("abc")), 60, by="run", population_size=sizes, **prior
        ).summary()
        low, high = summary[["low", "high"]].to_numpy()[:-3].T.reshape(2, -1, 3)
        assert (((low <= truth + 1e-12) & (truth - 1e-12 <= high)).mean(axis=0) >= 0.93).all()
        assert (high - low).mean() < 0.25


@pytest.mark.parametrize(("mean", "size"), [(0.5, 0.1), (0.5, 2), (0.02, 1), (0.7, 1)])
def test_weak_prior_covers_every_true_proportion(mean, size):
    successes = np.arange(61)
    truth = np.linspace(0.005, 0.995, 199)[:, None]
    samples = pd.DataFrame({"yes": successes / 60, "no": 1 - successes / 60})
    fitted = fit_published(samples, 60, by="successes", prior_mean={"yes": mean, "no": 1 - mean}, prior_size=size)
    low, high = fitted.summary()[["low", "high"]].to_numpy()[:-2:2].T
    assert (stats.binom.pmf(successes, 60, truth) * ((low <= truth) & (truth <= high))).sum(axis=1).min() >= 0.95


def test_numbers_are_not_shown_as_another_columns_booleans():
    summary = LinearBayesProportion().fit(pd.DataFrame({"a": [True, True, False], "b": [0, 0, 1]})).summary()
    assert list(map(str, summary.loc["b"].index)) == ["0", "1"]
    assert summary.loc[("a", True), "estimate"] == pytest.approx(2 / 3)


def test_prior_validation_agrees_with_proposition_1():
    rng = np.random.default_rng(0)
    outcomes = set()
    for _ in range(200):
        m1, m2, _ = rng.dirichlet([3, 3, 3])
        m11, m22, m12 = rng.uniform([0.2, 0.2, 0], [1, 1, min(m1 / m2, 1) * 0.6])
        m21 = m2 * m12 / m1
        is_valid = (
            m11 > m1
            and m22 > m2
            and m11 * m22 - m11 - m22 + 1 > m12 * m21
            and m11 * m22 - m11 * m2 - m1 * m22 > m12 * m21 - 2 * m2 * m12
        )
        mean = {"a": m1, "b": m2, "c": 1 - m1 - m2}
        settings = {"prior_mean": mean, "prior_conditional": [[m11, m12], [m21, m22]]}
        if is_valid:
            fit_published(mean, **settings)
        else:
            with pytest.raises(ValueError, match="not positive definite"):
                fit_published(mean, **settings)
        outcomes.add(is_valid)
    assert outcomes == {True, False}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "exactly one of"),
        ({"prior_size": 1, "prior_correlation": 0.5}, "exactly one of"),
        ({"prior_mean": None, "prior_size": 1}, "needs prior_mean"),
        ({"prior_mean": {"a": 0.5, "b": 0.5}, "prior_size": 1}, "column 'q'.* does not for 'c'"),
        ({"prior_mean": {"a": 0.5, "b": 0.4, "c": 0.3}, "prior_size": 1}, "sums to 1.2"),
        ({"prior_mean": {"a": 50, "b": 30, "c": 20}, "prior_size": 1}, "'a' the proportion 50"),
        ({"prior_mean": {"qq": PRIOR_MEAN}, "prior_size": 1}, "Did you mean 'q'"),
        ({"prior_correlation": 1.0}, "Vs is not positive definite"),
        ({"prior_correlation": 0}, "R is not positive definite"),
        ({"prior_correlation": [[0.1, 0.2], [0.2, 0.1]]}, "an R that is not positive definite"),
        ({"prior_correlation": [[0.9, 0], [0, 0.9]]}, "a Vs that is not positive definite"),
        ({"prior_correlation": [[0.3, 0.1], [0, 0.3]]}, r"not symmetric.*\('c', 'a'\)"),
        ({"prior_correlation": [[0.5, -0.45], [-0.45, 0.5]]}, "conditional probability"),
        ({"prior_correlation": [[0.5, np.nan], [np.nan, 0.5]]}, "between -1 and 1"),
        ({"prior_correlation": [[0.5]]}, "2 x 2 or 3 x 3"),
        ({"prior_conditional": [[0.5, 0.2], [0.2, 0.5]]}, "not symmetric"),
        ({"prior_conditional": [[1.5, 0.3], [0.2, 0.5]]}, "between 0 and 1"),
        ({"prior_size": 1, "population_size": 5}, "no less than the sample's 6"),
        ({"prior_size": 1, "population_size": {"q": 50}}, "a number without by="),
    ],
)
def test_invalid_priors_raise(settings, message):
    with pytest.raises(ValueError, match=message):
        LinearBayesProportion(**{"prior_mean": PRIOR_MEAN, **settings}).fit(make_responses(a=2, b=2, c=2))


def test_rounded_conditionals_pass_and_a_contradictory_last_row_warns():
    exact = fit_published(prior_mean=PRIOR_MEAN, prior_correlation=RHO).summary()
    rounded = fit_published(
        prior_mean=PRIOR_MEAN, prior_conditional=compute_conditionals(np.array([0.3, 0.2]), RHO).round(3)
    )
    assert_allclose(rounded.summary(), exact, atol=1e-3)
    with pytest.warns(UserWarning, match="row and column of 'b'"):
        assert_frame_equal(fit_published(prior_mean=PRIOR_MEAN, prior_correlation=np.pad(RHO, (0, 1))).summary(), exact)


def test_proportions_outside_the_simplex_are_projected():
    prior = {"prior_mean": {"a": 0.1, "b": 0.1, "c": 0.8}, "prior_correlation": [[0.05, -0.1], [-0.1, 0.3]]}
    with pytest.warns(UserWarning, match="projected"):
        summary = fit_published({"a": 0, "b": 1, "c": 0}, 5, **prior).summary()
    assert summary["estimate"].min() == 0
    assert summary["estimate"].sum() == pytest.approx(1)
    assert (summary["high"] > summary["low"]).all()


def test_a_label_that_only_the_prior_names_is_a_category():
    table = pd.DataFrame({"q": ["no"] * 10, "other": [1, 2] * 5})
    fitted = LinearBayesProportion(prior_mean={"q": BINARY_PRIOR_MEAN}, prior_size=10, random_state=0).fit(table)
    assert fitted.proportions_["q"].to_dict() == pytest.approx({"no": 0.65, "yes": 0.35})
    assert fitted.proportions_["other"].tolist() == [0.5, 0.5]
    assert (fitted.sample(4000)["q"] == "yes").mean() == pytest.approx(0.35, abs=0.03)
    with pytest.raises(ValueError, match="by column"):
        fitted.set_params(prior_mean=BINARY_PRIOR_MEAN).fit(table)


def test_fit_proportions_matches_fit_on_microdata():
    table = make_responses(no=6, yes=14)
    settings = {"population_size": 90, "prior_mean": BINARY_PRIOR_MEAN, "prior_size": 4}
    fitted = fit_published(table["q"].value_counts(normalize=True).sort_index(), 20, **settings)
    assert_frame_equal(fitted.summary(), LinearBayesProportion(**settings).fit(table["q"]).summary())
    assert fitted.transform(pd.DataFrame({"q": ["no", None]}))["q"].tolist() == ["no", "yes"]
    assert set(fitted.sample(100, random_state=0)["q"]) == {"no", "yes"}
    with pytest.raises(ValueError, match="pass X"):
        fitted.sample_imputations()
    with pytest.raises(ValueError, match="n must be a positive number"):
        fitted.fit_proportions(BINARY_PRIOR_MEAN, 0)
    assert fitted.fit(make_responses(no=1, yes=1)).sample_imputations(2)[0].shape == (2, 1)


def test_areas_are_separate_estimates_and_the_total_their_weighted_sum():
    tables = {"east": make_responses(no=5, yes=15), "north": make_responses(no=9, yes=3)}
    sizes = {"east": 100, "north": 700, "west": 200}
    priors = {"north": {"yes": 0.4, "no": 0.6}, "west": BINARY_PRIOR_MEAN}
    settings = {"by": "area", "population_size": sizes, "prior_mean": priors, "prior_size": {"north": 5, "west": 20}}
    fitted = LinearBayesProportion(**settings).fit(concat_areas(**tables))
    summary = fitted.summary()
    east = LinearBayesProportion(population_size=100).fit(tables["east"])
    north = LinearBayesProportion(population_size=700, prior_mean=priors["north"], prior_size=5).fit(tables["north"])
    assert_frame_equal(summary.loc["east"], east.summary())
    assert_frame_equal(summary.loc["north"], north.summary())
    yes = summary.xs("yes", level="category").droplevel("column")
    weights = np.array([0.1, 0.7, 0.2])
    assert_allclose(yes.loc["west", ["estimate", "std_error"]], [0.7, np.sqrt(0.21 / 21 * (1 + 20 / 200))])
    assert_allclose(yes.loc["(all)", "estimate"], weights @ yes["estimate"][:3])
    assert_allclose(yes.loc["(all)", "std_error"] ** 2, weights**2 @ yes["std_error"][:3] ** 2)
    assert fitted.proportions_["q"]["yes"] == yes.loc["(all)", "estimate"]
    table = concat_areas(**tables)
    area_proportions = pd.crosstab(table["area"], table["q"], normalize="index")
    assert_frame_equal(fit_published(area_proportions, {"east": 20, "north": 12}, **settings).summary(), summary)


def test_without_sizes_the_total_is_that_of_one_sample():
    table = concat_areas(east=make_responses(no=100, yes=900), north=make_responses(no=1500, yes=500))
    overall = LinearBayesProportion().fit(table[["q"]]).summary()
    assert_allclose(LinearBayesProportion(by="area").fit(table).summary().loc["(all)"], overall, rtol=1e-3)


def test_total_of_unequal_strata_has_nominal_coverage():
    rng = np.random.default_rng(0)
    sizes = np.array([5000, 300, 700])
    n = np.array([25, 60, 40])
    successes = np.array([250, 150, 140])
    covered = []
    estimator = LinearBayesProportion(by="area", population_size=dict(enumerate(sizes)))
    for yes_proportions in rng.hypergeometric(successes, sizes - successes, n, (300, 3)) / n:
        total = estimator.fit_proportions(
            pd.DataFrame({"yes": yes_proportions, "no": 1 - yes_proportions}), dict(enumerate(n))
        ).summary()
        covered.append(total["low"].iloc[-2] <= 0.09 <= total["high"].iloc[-2])
    assert np.mean(covered) >= 0.93


def test_area_without_sample_or_prior_has_nan_estimate():
    table = concat_areas(east=make_responses(no=5, yes=15), north=make_responses(yes=1))
    with pytest.warns(UserWarning, match="'west' have no observed value of 'q'"):
        fitted = LinearBayesProportion(by="area", population_size={"east": 80, "north": 20, "west": 50}).fit(table)
    summary = fitted.summary()
    assert_allclose(summary.loc[("west", "q", "yes")], [np.nan, np.nan, 0, 1])
    assert summary.loc[("(all)", "q", "yes"), "estimate"] == pytest.approx(0.8)
    assert summary.loc[("(all)", "q", "yes"), "std_error"] > 0.4 / 3


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"by": "aera"}, "Did you mean 'area'"),
        ({"population_size": 100}, "a size for each area"),
        ({"population_size": {"east": 100}}, "in area 'north'.*not given"),
        ({"prior_mean": {"eats": BINARY_PRIOR_MEAN}, "prior_size": 1}, "Did you mean 'east'"),
        ({"prior_mean": BINARY_PRIOR_MEAN, "prior_size": {"east": 1}}, "in area 'north', but no prior_size"),
        ({"passthrough": ["area"]}, "cannot be passed through"),
    ],
)
def test_invalid_area_parameters_raise(settings, message):
    with pytest.raises(ValueError, match=message):
        LinearBayesProportion(**{"by": "area", **settings}).fit(
            concat_areas(east=make_responses(no=2), north=make_responses(yes=2))
        )


def test_missing_and_unseen_areas():
    table = concat_areas(east=make_responses(no=10, yes=30), north=make_responses(no=18, yes=2))
    new_rows = pd.DataFrame({"q": ["yes", None, None], "area": [None, "north", "south"]})
    fitted = LinearBayesProportion(by="area").fit(pd.concat([table, new_rows[:1]]))
    assert_frame_equal(fitted.summary(), LinearBayesProportion(by="area").fit(table).summary())
    with pytest.warns(UserWarning, match="'south'"):
        probabilities = fitted.impute_proba(new_rows)
    assert_allclose(probabilities["area"]["east"], [30 / 32], rtol=1e-4)
    assert_allclose(probabilities["q"]["yes"], [0.1, 32 / 60], rtol=1e-4)
    with pytest.warns(UserWarning, match="'south'"):
        imputed = fitted.sample_imputations(500, new_rows, random_state=0).to_long()
    assert_allclose((imputed["q"] == "yes").groupby(level=0).mean(), [1, 0.1, 32 / 60], atol=0.08)
    assert (imputed.loc[0, "area"] == "east").mean() == pytest.approx(30 / 32, abs=0.04)


def test_prior_from_earlier_survey_matches_combined_sample():
    earlier = concat_areas(east=make_responses(no=5, yes=15), north=make_responses(no=9, yes=3))
    later = concat_areas(east=make_responses(no=4), north=make_responses(no=2, yes=6))
    prior = LinearBayesProportion(by="area").fit(earlier).as_prior()
    combined_summary = LinearBayesProportion(by="area").fit(pd.concat([earlier, later])).summary()
    updated = LinearBayesProportion(by="area", **prior).fit(later).summary()
    assert_allclose(updated["estimate"][:4], combined_summary["estimate"][:4])
    smoothed_prior = LinearBayesProportion(by="area").fit(later).as_prior(0.5)
    assert smoothed_prior["prior_mean"]["q"]["east"] == pytest.approx({"no": 8 / 9, "yes": 1 / 9})
    assert smoothed_prior["prior_size"]["q"] == {"east": 2, "north": 4}


@pytest.mark.parametrize(
    ("prior", "a", "b"), [({}, 6, 14), ({"prior_mean": BINARY_PRIOR_MEAN, "prior_size": 10}, 13, 17)]
)
def test_imputations_are_dirichlet_multinomial_with_unlimited_draws(prior, a, b):
    fitted = LinearBayesProportion(random_state=0, **prior).fit(make_responses(no=14, yes=6))
    imputations = fitted.sample_imputations(2000, pd.DataFrame({"q": [None] * 50}))
    row = imputations.proportions("q").loc[("q", "yes")]
    distribution = stats.betabinom(50, a, b)
    assert abs(50 * row["estimate"] - distribution.mean()) < 4 * distribution.std() / 2000**0.5
    assert 2000 * (50 * row["mc_error"]) ** 2 == pytest.approx(distribution.var(), rel=4 * (2 / 2000) ** 0.5)


@pytest.mark.parametrize("by", [None, "area"])
def test_skips_and_rules_bias_neither_estimates_nor_imputations(by):
    survey = make_survey(30_000, missing_rate=0, random_state=0)
    rng = np.random.default_rng(0)
    table = survey.truth.mask(rng.random(survey.truth.shape) < 0.3)
    fitted = LinearBayesProportion(by=by, random_state=0, **survey.settings).fit(table)
    columns = ["age", "marital", "employment", "occupation", "cigarettes"]
    imputations = fitted.sample_imputations(3)
    summary = fitted.summary().loc["(all)" if by else slice(None)]
    for (name, label), imputed in imputations.proportions(columns)["estimate"].items():
        truth = (survey.truth[name].isna() if label == SKIPPED else survey.truth[name] == label).mean()
        estimate, error = summary.loc[(name, label), ["estimate", "std_error"]]
        assert abs(estimate - truth) < 3.5 * error
        assert abs(imputed - truth) < 0.015  # Columns are imputed independently, unlike in the simulation.
    assert find_violations(imputations[0], **survey.settings).empty


def test_synthetic_rows_preserve_marginals_under_rules():
    table = pd.DataFrame({"smokes": ["no"] * 90 + ["yes"] * 10, "packs": ["n/a"] * 90 + ["1", "2"] * 5})
    rules = ["smokes == 'no' and packs != 'n/a'", "smokes == 'yes' and packs == 'n/a'"]
    fitted = LinearBayesProportion(rules).fit(table)
    assert_allclose(np.exp(fitted.score_samples(table.drop_duplicates())), [0.9, 0.05, 0.05], rtol=1e-3)


def test_a_census_with_skips_has_no_error():
    survey = make_survey(300, missing_rate=0, random_state=0)
    summary = LinearBayesProportion(population_size=300, **survey.settings).fit(survey.truth).summary()
    assert summary.loc[("occupation", SKIPPED), "estimate"] == pytest.approx(survey.truth["occupation"].isna().mean())
    assert_allclose(summary["high"], summary["low"])


def test_numeric_columns_are_binned_except_area_column():
    table = pd.DataFrame({"income": np.random.default_rng(0).gamma(2, size=400), "area": np.arange(400) // 2})
    fitted = LinearBayesProportion(by="area").fit(table)
    assert fitted.column_types_ == {"income": "binned", "area": "categorical"}
    for interval, proportion in fitted.proportions_["income"].items():
        assert proportion == pytest.approx(table["income"].between(interval.left, interval.right).mean())
    assert fitted.as_prior()["prior_mean"] == {}


@pytest.mark.parametrize("n_missing", [0, 30])
def test_pool_applies_rubins_rules_to_a_fit_of_each_table(n_missing):
    table = concat_areas(east=make_responses(no=20, yes=30), north=make_responses(no=30, yes=10)).sample(
        frac=1, random_state=0
    )
    table.iloc[:n_missing, 0] = None
    imputations = LinearBayesProportion(by="area", random_state=0).fit(table).sample_imputations(10)
    sizes = {"east": 100, "north": 700, "west": 200}
    estimator = LinearBayesProportion(by="area", population_size=sizes, prior_mean=BINARY_PRIOR_MEAN, prior_size=5)
    pooled = estimator.pool(imputations)
    assert not hasattr(estimator, "proportions_")
    summaries = [estimator.fit(completed).summary() for completed in imputations]
    expected = pool(
        [summary["estimate"] for summary in summaries], [summary["std_error"] ** 2 for summary in summaries]
    )
    assert_frame_equal(pooled[["estimate", "std_error"]], expected[["estimate", "std_error"]])
    width_increase = (pooled["high"] - pooled["low"]) - np.mean(
        [summary["high"] - summary["low"] for summary in summaries], axis=0
    )
    if n_missing:
        assert (width_increase.drop("west") > 0.005).all()
    else:
        assert_frame_equal(pooled.iloc[:, :4], summaries[0])


def test_sensitivity_follows_section_4_2():
    table = prior_sensitivity(0.2614, 150, [0.1, 0.9], population_size=1500, truth=0.238)
    m = table["prior_mean"]
    rho = table["prior_correlation"]
    m11 = m + rho * (1 - m)
    omega = (150 / (m * (1 - m11))) / (150 / (m * (1 - m11)) + 1 / (m * (m11 - m)))
    estimate = (150 * 0.2614 + 1350 * (omega * 0.2614 + (1 - omega) * m)) / 1500
    assert m.tolist() == pytest.approx([0.1] * 5 + [0.9] * 5)
    assert_allclose(table[["sample_weight", "estimate", "error"]].T, [omega, estimate, abs(estimate - 0.238)])


def test_sensitivity_by_label_matches_the_estimator():
    table = prior_sensitivity(
        SAMPLE_PROPORTIONS, 50, [SAMPLE_PROPORTIONS, PRIOR_MEAN], [0.2], population_size=300
    ).query("prior == 1")
    summary = fit_published(population_size=300, prior_mean=PRIOR_MEAN, prior_correlation=0.2).summary()
    assert table["category"].tolist() == list(SAMPLE_PROPORTIONS)
    assert_allclose(table[summary.columns], summary)


def test_proportions_by_area_accept_groupby_result():
    table = concat_areas(north=make_responses(yes=3, no=1), south=make_responses(yes=2))
    proportions = table.groupby("area")["q"].value_counts(normalize=True)
    n = table["area"].value_counts()
    estimator = LinearBayesProportion(by="area")
    published_summary = estimator.fit_proportions(proportions, n).summary()
    assert_frame_equal(published_summary, estimator.fit(table).summary())

    prior = pd.DataFrame({"yes": [0.25, 0.5], "no": [0.75, 0.5]}, ["north", "south"]).stack()
    summary = estimator.set_params(prior_mean=prior, prior_size=4).fit(table).summary()
    assert summary.loc[("north", "q", "yes"), "estimate"] == pytest.approx(0.5)


def test_area_count_may_exceed_column_level_limit():
    table = pd.DataFrame({"area": np.arange(1200).repeat(2), "q": ["yes", None, "no", None] * 600})
    fitted = LinearBayesProportion(by="area", random_state=0).fit(table)
    assert fitted.summary().loc[(1199, "q", "no"), "estimate"] == 1
    for completed in fitted.transform(table), *fitted.sample_imputations(2):
        assert completed["q"].tolist() == ["yes", "yes", "no", "no"] * 600
