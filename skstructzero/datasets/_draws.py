"""Helpers of the dataset generators: categorical sampling, nonresponse and the result container."""

from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import Bunch, check_scalar

AREAS = ["city", "town", "countryside"]
AREA_PROPORTIONS = [0.4, 0.25, 0.35]
EDUCATION = ["none", "primary", "secondary", "university"]
EMPLOYMENT = ["employed", "unemployed", "student", "retired"]
MARITAL = ["single", "married", "divorced", "widowed"]
SEXES = ["female", "male"]

_RELATIVE_NONRESPONSE = np.array([0.25, 0.8, 2.0])  # By area; the weighted mean is 1.


def check_arguments(size: int, name: str, missing_rate: float) -> None:
    """Raise unless `size` is a positive integer and `missing_rate` is in [0, 1)."""
    check_scalar(size, name, Integral, min_val=1)
    check_scalar(missing_rate, "missing_rate", Real, min_val=0, max_val=1, include_boundaries="left")


def draw_levels(rng: np.random.Generator, weights: Any, given: np.ndarray) -> np.ndarray:
    """Draw one level for each entry of `given`, from the row of `weights` that it indexes."""
    cdf = np.cumsum(weights, axis=-1)
    cdf = cdf / cdf[:, -1:]
    uniforms = rng.random(len(given))
    levels = np.zeros(len(given), int)
    for thresholds in cdf.T[:-1]:
        levels += uniforms >= thresholds[given]
    return levels


def build_categorical(
    levels: np.ndarray, labels: list[str], is_applicable: Any = True, ordered: bool = False
) -> pd.Categorical:
    """Return `levels` as a Categorical, missing where `is_applicable` is false."""
    return pd.Categorical.from_codes(np.where(is_applicable, levels, -1), labels, ordered)


def draw_missing_mask(rng: np.random.Generator, area: np.ndarray, missing_rate: float) -> np.ndarray:
    """Draw a nonresponse mask with mean `missing_rate`, and the highest rate in the countryside."""
    # Shrink the differences between areas at high rates, to keep the countryside's rate below 1.
    spread = min(missing_rate, (1 - missing_rate) / 2)
    return rng.random(len(area)) < (missing_rate + spread * (_RELATIVE_NONRESPONSE - 1))[area]


def build_bunch(data: pd.DataFrame, truth: pd.DataFrame, **settings: Any) -> Bunch:
    """Return the Bunch of `make_survey` and `make_households`."""
    rules = {name: settings[name] for name in ("structural_zeros", "not_applicable")}
    return Bunch(data=data, truth=truth, settings=settings, **rules)
