"""Bayes linear estimates with a survey design, several area columns, and many areas."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import special

from skstructzero import Imputations, LinearBayesProportion
from skstructzero._models.bayes_linear import blocks, posterior

DESIGN = {"weights": "weight", "strata": "stratum", "cluster": "cluster"}


def make_cluster_sample(rng, n_clusters=300):
    """Return two strata with weights 1 and 4, and clusters of 8 people of both sexes. P(y) is 0.2 + 0.4 * stratum."""
    cluster = np.arange(8 * n_clusters) // 8
    stratum = cluster % 2
    latent = 0.6 * rng.normal(size=n_clusters)[cluster] + 0.8 * rng.normal(size=len(cluster))
    return pd.DataFrame(
        {
            "y": special.ndtr(latent) < 0.2 + 0.4 * stratum,
            "sex": rng.choice(["f", "m"], len(cluster)),
            "weight": 1 + 3 * stratum,
            "stratum": stratum,
            "cluster": cluster,
        }
    )


@pytest.mark.parametrize("by", [None, "sex", ["sex", "stratum"]])
def test_estimates_without_a_prior_match_the_design_based_ones(by):
    table = make_cluster_sample(np.random.default_rng(0))
    imputations = Imputations.from_frames([table] * 2, **DESIGN)
    estimator = LinearBayesProportion(by=by, **DESIGN).fit(table)
    summary = pickle.loads(pickle.dumps(estimator)).summary().xs("y", level="column", drop_level=False)
    expected = imputations.proportions("y", by)
    if by:
        expected = pd.concat([expected, imputations.proportions("y")])
    assert_allclose(summary["estimate"], expected["estimate"])
    assert_allclose(summary["std_error"], expected["std_error"], rtol=0.03)
    assert_allclose(LinearBayesProportion(by=by).pool(imputations, "y")[list(summary)], summary)
    assert estimator.sample_imputations(2).design_columns == DESIGN


def test_pool_treats_households_as_clusters():
    table = make_cluster_sample(np.random.default_rng(0))
    imputations = Imputations.from_frames([table] * 2, household_id="cluster")
    pooled = LinearBayesProportion().pool(imputations, "y")
    assert_allclose(pooled["std_error"], imputations.proportions("y")["std_error"], rtol=0.01)


def test_weights_apply_to_skips_and_imputations():
    table = pd.DataFrame({"weight": [1] * 200 + [3] * 200, "works": ["no"] * 100 + ["yes"] * 300})
    table["job"] = [None] * 100 + ["a", None] * 50 + ["b", None] * 100
    estimator = LinearBayesProportion(not_applicable={"job": "works == 'no'"}, weights="weight", random_state=0)
    assert_allclose(estimator.fit(table).proportions_["job"], [1 / 8, 6 / 8, 1 / 8])
    assert_allclose(estimator.sample_imputations(50).proportions("job")["estimate"], [1 / 8, 6 / 8, 1 / 8], atol=0.01)


def make_area_table(rng, n_rows=1500):
    table = pd.DataFrame({name: rng.integers(count, size=n_rows) for name, count in {"region": 6, "band": 5}.items()})
    table["a"] = rng.binomial(2, (1 + table["region"]) / 8)
    table["b"] = np.where((table["a"] == 0) | (table["region"] == 0), 1, rng.binomial(2, (1 + table["band"]) / 7))
    return table.mask(rng.random(table.shape) < [0.02, 0.02, 0.3, 0.3]).astype("Int64")


def test_several_area_columns_equal_their_combination():
    table = make_area_table(np.random.default_rng(0)).dropna(subset=["region", "band"])
    sizes = 10 * table.groupby(["region", "band"]).size()
    prior = LinearBayesProportion(by=["region", "band"]).fit(table).as_prior(0.1)
    several = LinearBayesProportion(by=["region", "band"], population_size=sizes, **prior).fit(table)
    combined_table = table[["a", "b"]].assign(area=5 * table["region"] + table["band"])
    combined_prior = LinearBayesProportion(by="area").fit(combined_table).as_prior(0.1)
    combined = LinearBayesProportion(by="area", population_size=dict(enumerate(sizes)), **combined_prior)
    assert_allclose(several.summary(), combined.fit(combined_table).summary())
    assert several.summary().index[-1] == ("(all)", "(all)", "b", 2)
    assert_frame_equal(several.transform(table)[["a", "b"]], combined.transform(combined_table)[["a", "b"]])


def test_published_proportions_take_several_area_columns():
    proportions = {("n", "f"): {"yes": 0.2, "no": 0.8}, ("s", "m"): {"yes": 0.6, "no": 0.4}}
    summary = LinearBayesProportion(by=["region", "sex"]).fit_proportions(proportions, n=50).summary()
    assert_allclose(summary.xs("yes", level="category")["estimate"], [0.2, 0.6, 0.4])
    with pytest.raises(ValueError, match="a tuple of 2 labels, not 'n'"):
        LinearBayesProportion(by=["region", "sex"]).fit_proportions({"n": {"yes": 1}}, n=50)


def test_new_combination_of_area_labels_is_imputed_from_the_closest_areas():
    table = pd.DataFrame({"region": list("nnss") * 9, "sex": list("ffmm") * 9, "q": list("aaab") * 9})
    estimator = LinearBayesProportion(by=["region", "sex"]).fit(table)
    new_rows = pd.DataFrame({"region": ["n", "s"], "sex": ["m", None], "q": None})
    assert_allclose(estimator.impute_proba(new_rows)["q"]["a"], [0.75, 0.5], atol=1e-3)
    assert estimator.transform(new_rows)["sex"].tolist() == ["m", "m"]


@pytest.mark.parametrize("rules", [None, ["a == 0 and b == 0"], ["a == 0 and b == 0", "region == 0 and b != 1"]])
@pytest.mark.parametrize("by", ["region", ["region", "band"]])
def test_blocks_of_areas_equal_one_mixture(rules, by, monkeypatch):
    table = make_area_table(np.random.default_rng(0))
    dense = LinearBayesProportion(rules, by=by, random_state=0).fit(table)
    expected = dense.transform(table), dense.score_samples(table), dense.impute_proba(table)
    monkeypatch.setattr(posterior, "BLOCK_SIZE", 4)
    blocked = pickle.loads(pickle.dumps(LinearBayesProportion(rules, by=by, random_state=0).fit(table)))
    assert_allclose(blocked.score_samples(table), expected[1], atol=1e-3)
    for name, probabilities in blocked.impute_proba(table).items():
        assert_allclose(probabilities, expected[2][name], atol=1e-3)
    assert (blocked.transform(table) != expected[0]).mean(axis=None) < 0.005  # Ties between modes.
    for draw in (lambda model: model.sample_imputations(20).to_long(), lambda model: model.sample(30_000)):
        assert_allclose(
            *(draw(model).groupby("region")[["a", "b"]].mean().astype(float) for model in (blocked, dense)), atol=0.06
        )


def test_rows_with_known_areas_never_build_the_mixture_of_all_areas(monkeypatch):
    table = make_area_table(np.random.default_rng(0), 3000)[["a", "b"]].assign(area=np.arange(3000) % 600)
    monkeypatch.delattr(blocks.AreaMixture, "build_dense_posterior")
    estimator = LinearBayesProportion(["a == 0 and b == 0"], by="area", random_state=0).fit(table)
    for completed in estimator.transform(table), estimator.sample_imputations(2)[1], estimator.sample(1000):
        assert ((completed["a"] + completed["b"]).fillna(0) > 0).all()


@pytest.mark.slow
def test_intervals_cover_in_cluster_samples():
    rng = np.random.default_rng(0)
    covered = []
    for _ in range(400):
        table = make_cluster_sample(rng, n_clusters=30)
        summary = LinearBayesProportion(by="sex", **DESIGN).fit(table).summary().xs(True, level="category")
        covered.append((summary["low"] <= 0.52) & (summary["high"] >= 0.52))
    assert (np.mean(covered, axis=0) >= 0.93).all()
