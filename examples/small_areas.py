"""Estimate a proportion in 60 small areas from 12 interviews each, with last year's larger survey as the prior."""

import numpy as np
import pandas as pd

from skstructzero import LinearBayesProportion

rng = np.random.default_rng(0)
sizes = pd.Series(rng.integers(300, 3000, size=60), [f"district {area_index:02}" for area_index in range(60)])
previous_proportions = rng.beta(4, 6, size=60)
current_proportions = np.clip(previous_proportions + rng.normal(0, 0.04, size=60), 0, 1)


def draw_sample(proportions, n):
    """Return a simple random sample of `n` people in each area, and each area's true proportion."""
    cyclists = rng.binomial(sizes, proportions)
    sampled_cyclists = rng.hypergeometric(cyclists, sizes - cyclists, n)
    responses = np.where(np.arange(n) < sampled_cyclists[:, None], "yes", "no").ravel()
    return pd.DataFrame({"area": sizes.index.repeat(n), "cycles": responses}), cyclists / sizes


last_year, _ = draw_sample(previous_proportions, 80)
this_year, truth = draw_sample(current_proportions, 12)

# Proportions drift, so each of last year's interviews counts as half of one.
prior = LinearBayesProportion(by="area").fit(last_year).as_prior(weight=0.5)

for name, settings in {"this year alone": {}, "with last year": prior}.items():
    summary = LinearBayesProportion(by="area", population_size=sizes, **settings).fit(this_year).summary()
    yes = summary.xs(("cycles", "yes"), level=["column", "category"])
    areas = yes.loc[sizes.index]
    total = yes.loc["(all)"]
    print(
        f"{name}: mean error {(areas['estimate'] - truth).abs().mean():.3f}, "
        f"mean width {(areas['high'] - areas['low']).mean():.2f}, "
        f"{truth.between(areas['low'], areas['high']).sum()} of {len(sizes)} intervals cover; "
        f"total {total['estimate']:.3f} ({total['low']:.3f} to {total['high']:.3f})"
    )
print(f"true total {np.average(truth, weights=sizes):.3f}")
