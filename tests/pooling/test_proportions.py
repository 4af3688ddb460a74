"""Design-based proportions pooled over imputations."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

from skstructzero import Imputations, LinearBayesProportion, pool
from skstructzero.datasets import make_survey

DESIGN = {"weights": "weight", "strata": "stratum", "cluster": "cluster"}
SKIPPED = "(not applicable)"


def make_clustered_sample():
    """Return a deterministic sample, so that the reference values from R do not depend on NumPy's random stream."""
    row_index = np.arange(240)
    stratum = row_index % 4
    cluster = (row_index // 4) % (3 + row_index % 4)
    score = (row_index * row_index * 7 + row_index // 3) % 11 + (cluster + stratum) % 4
    return pd.DataFrame(
        {
            "vote": np.select([score < 5, score < 10], ["a", "b"], "c"),
            "group": np.where((row_index % 7 < 3) & (cluster != 1) & (stratum != 2), "x", "y"),
            "weight": 1.0 + (row_index * 13) % 9 + 3 * stratum,
            "stratum": stratum,
            "cluster": cluster,
        }
    )


def impute_table(table, M=4, **settings):
    settings.setdefault("passthrough", [name for name in DESIGN.values() if name in table])
    return LinearBayesProportion(random_state=0, **settings).fit(table).sample_imputations(M)


def compute_reference_estimate(table, is_category, in_domain):
    """Return the proportion and its linearised variance by the textbook formula."""
    weight = table["weight"] * in_domain
    proportion = (weight * is_category).sum() / weight.sum()
    residuals = (weight * (is_category - proportion) / weight.sum()).groupby([table["stratum"], table["cluster"]]).sum()
    return proportion, sum(
        len(stratum_residuals) * stratum_residuals.var() for _, stratum_residuals in residuals.groupby(level=0)
    )


# From survey 4.1.1, for the full sample and then subset(design, group == "x"): coef, SE, degf and confint of
# svyciprop(~I(vote == "a"), design, method = "beta"), with nest = TRUE.
@pytest.mark.parametrize(
    ("design", "expected_overall", "expected_domain"),
    [
        (
            {},
            [0.323245614035, 0.0332966394058, 239, 0.258559815241, 0.393337587708],
            [0.349726775956, 0.0694777240779, 58, 0.216656156629, 0.50244258268],
        ),
        (
            {"strata": "stratum"},
            [0.323245614035, 0.0334808598911, 236, 0.258203924271, 0.393755141119],
            [0.349726775956, 0.0698814918337, 56, 0.215831988807, 0.503528524389],
        ),
        (
            {"cluster": "cluster"},
            [0.323245614035, 0.0452152838855, 5, 0.210685534829, 0.45309545957],
            [0.349726775956, 0.0568778733991, 4, 0.199900932431, 0.524928807891],
        ),
        (
            {"strata": "stratum", "cluster": "cluster"},
            [0.323245614035, 0.0471172043834, 14, 0.224740526568, 0.434765997517],
            [0.349726775956, 0.0714679740667, 7, 0.190286296308, 0.538238018693],
        ),
    ],
)
def test_agrees_with_r_survey(design, expected_overall, expected_domain):
    imputations = impute_table(make_clustered_sample())
    result_columns = ["estimate", "std_error", "df", "low", "high"]
    overall = imputations.proportions("vote", weights="weight", **design)
    assert_allclose(overall.loc[("vote", "a"), result_columns], expected_overall, rtol=1e-9)
    by_group = imputations.proportions("vote", by="group", weights="weight", **design)
    assert_allclose(by_group.loc[("x", "vote", "a"), result_columns], expected_domain, rtol=1e-9)


@pytest.mark.parametrize("rule", ["rubin", "partially_synthetic"])
def test_imputed_columns_and_domains_match_an_analysis_of_each_table(rule):
    table = make_clustered_sample().assign(other=np.arange(240) // 120)
    rng = np.random.default_rng(0)
    for name in "vote", "group":
        table[name] = table[name].mask(rng.random(240) < 0.3)
    imputations = impute_table(table)
    result = imputations.proportions("vote", by=["group", "other"], rule=rule, **DESIGN)
    tables = list(imputations)
    assert len(result) == 12
    for (group, other, _, vote), row in result.iterrows():
        reference_estimates = [
            compute_reference_estimate(
                completed, completed["vote"] == vote, (completed["group"] == group) & (completed["other"] == other)
            )
            for completed in tables
        ]
        expected = pool(*zip(*reference_estimates, strict=True), rule=rule).iloc[0]
        assert_allclose(row[["estimate", "std_error", "mc_error"]], expected[["estimate", "std_error", "mc_error"]])


@pytest.mark.filterwarnings("ignore:.*(break|violate)")
@pytest.mark.parametrize("on_violation", ["repair", "keep"])
def test_skips_codes_bins_and_repairs_match_completed_tables(on_violation):
    survey = make_survey(800, messy=True, random_state=0)
    imputations = impute_table(survey.data, **{**survey.settings, "on_violation": on_violation})
    result = imputations.proportions(["marital", "smokes", "occupation", "income"], weights="weight")
    stacked = imputations.to_long()
    assert ("occupation", SKIPPED) in result.index
    for (name, label), proportion in result["estimate"].items():
        if isinstance(label, pd.Interval):
            is_category = stacked[name].between(label.left, label.right)
        else:
            is_category = stacked[name].isna() if label == SKIPPED else stacked[name] == label
        assert proportion == pytest.approx(np.average(is_category.fillna(False), weights=stacked["weight"]))


def test_households_are_clusters_and_a_household_column_counts_once():
    households = pd.DataFrame({"tenure": ["own", "rent", "rent", "own", "rent"] * 4, "size": [5, 1, 2, 3, 1] * 4})
    households["weight"] = np.arange(1.0, 21)
    people = households.loc[households.index.repeat(households["size"])].rename_axis("home").reset_index()
    people["sex"] = np.where(np.arange(len(people)) % 5 < 2, "f", "m")
    flat = impute_table(people, passthrough=["home", "weight"])
    nested = replace(flat, households=people["home"].to_numpy(), household_columns=["tenure"])
    assert_frame_equal(nested.proportions("sex"), flat.proportions("sex", cluster="home"))
    assert_frame_equal(
        nested.proportions("tenure", weights="weight"), impute_table(households).proportions("tenure", weights="weight")
    )
    households_with_woman = people.query("sex == 'f'").drop_duplicates("home")
    owners = nested.proportions(["sex", "tenure"], by="sex").loc[("f", "tenure", "own")]
    assert_allclose(
        owners[["estimate", "n"]], [(households_with_woman["tenure"] == "own").mean(), len(households_with_woman)]
    )


def test_proportions_of_zero_and_one_have_exact_intervals():
    table = pd.DataFrame({"vote": pd.Categorical(["a"] * 30, ["a", "b"])})
    result = impute_table(table).proportions("vote")
    assert_allclose(result[["low", "high"]], [[0.025 ** (1 / 30), 1], [0, 1 - 0.025 ** (1 / 30)]])


def test_a_domain_within_one_cluster_gets_a_wide_interval():
    result = impute_table(make_clustered_sample()).proportions(
        "vote", by="cluster", cluster="cluster", weights="weight"
    )
    assert (result["high"] - result["low"] > 0.5).all()


def test_passthrough_domain_preserves_order_and_missing_values():
    wave = pd.Categorical(["late", None, "early", "mid"] * 5, ["early", "mid", "late"])
    table = pd.DataFrame({"vote": ["a", "b", "b", "a"] * 5, "wave": wave})
    proportions = (
        impute_table(table, passthrough="wave").proportions("vote", by="wave").xs("a", level="category")["estimate"]
    )
    assert list(proportions.droplevel("column").items()) == [("early", 0), ("mid", 1), ("late", 1), ("(missing)", 0)]


def test_domain_empty_in_some_imputations_is_pooled_over_the_others():
    table = pd.DataFrame({"a": ["x", "y"] * 10 + [None], "b": [0] * 20 + [1], "vote": ["p"] * 20 + ["q"]})
    with pytest.warns(UserWarning, match="empty in some imputations"):
        result = impute_table(table, M=30).proportions("vote", by=["a", "b"])
    assert result.loc[("x", 1, "vote", "q"), "estimate"] == 1
    assert result.notna().all(axis=None)


def test_label_unseen_during_fit_is_a_category():
    imputer = LinearBayesProportion(random_state=0).fit(pd.DataFrame({"vote": ["a", "b"]}))
    with pytest.warns(UserWarning, match="not seen"):
        imputations = imputer.sample_imputations(3, pd.DataFrame({"vote": ["a", "z", "z", None]}))
    assert imputations.proportions("vote").loc[("vote", "z"), "estimate"] == 0.5


def test_imputed_numbers_that_were_never_observed_are_binned_by_value():
    imputations = impute_table(pd.DataFrame({"amount": [*np.arange(300) / 7, None]}))
    fills = imputations.fills["amount"]
    extended = fills._replace(
        values=fills.values.append(pd.Index([0.01])), choices=np.full_like(fills.choices, len(fills.values))
    )
    result = replace(imputations, fills={"amount": extended}).proportions("amount")
    assert result["estimate"].iloc[0] == pytest.approx((1 + imputations.modelled_columns[0].bin_starts[1]) / 301)


def test_no_table_is_built(monkeypatch):
    imputations = impute_table(pd.DataFrame({"vote": ["a", "b", None]}))
    monkeypatch.delattr("skstructzero._pooling.imputations.complete_table")
    monkeypatch.delattr(Imputations, "__getitem__")
    assert imputations.proportions("vote")["estimate"].sum() == pytest.approx(1)


@pytest.mark.parametrize(
    ("cell", "arguments", "message"),
    [
        (None, {"columns": "voet"}, "Did you mean 'vote'"),
        (None, {"columns": []}, "at least one column"),
        (None, {"by": "grope"}, "by names 'grope'"),
        (None, {"weights": "group"}, "'group' must hold numbers"),
        (("weight", -1), {}, "'weight' is negative or infinite in rows 7"),
        (("weight", np.nan), {}, "'weight' has missing values in rows 7"),
        (("stratum", 9), {}, "Strata 9 of 'stratum' have a single cluster"),
    ],
)
def test_invalid_designs_raise(cell, arguments, message):
    table = make_clustered_sample()
    if cell:
        table.loc[7, cell[0]] = cell[1]
    with pytest.raises(ValueError, match=message):
        impute_table(table).proportions(**{"columns": "vote", **DESIGN, **arguments})


def test_single_imputation_raises():
    with pytest.raises(ValueError, match="at least 2"):
        impute_table(make_clustered_sample(), M=1).proportions("vote")


@pytest.mark.slow
def test_intervals_cover_when_nonresponse_depends_on_the_area():
    rng = np.random.default_rng(0)
    covered = []
    for _ in range(600):
        area = rng.integers(2, size=200)
        vote = pd.Series(rng.random(200) < np.array([0.2, 0.6])[area], dtype="boolean")
        table = pd.DataFrame({"area": area, "vote": vote.mask(rng.random(200) < np.array([0.1, 0.5])[area])})
        imputations = LinearBayesProportion(by="area", random_state=rng).fit(table).sample_imputations(10)
        results = imputations.proportions("vote"), LinearBayesProportion().pool(imputations, "vote")
        covered.append([result["low"].iloc[1] <= 0.4 <= result["high"].iloc[1] for result in results])
    assert (np.mean(covered, axis=0) >= 0.93).all()
