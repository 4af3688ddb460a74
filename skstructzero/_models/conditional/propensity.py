"""Weights that make a column's observed cells resemble its missing ones.

A regression omits some interactions. If missingness depends on a predictor, those bias the imputations, because the
model is fitted to one population and applied to another. Weighting each training cell by its odds of being missing
fits the model to the population that it serves.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from ..._jit.logspace import LOG_ZERO
from ..._jit.simd import SIMD_WIDTH
from .records import Records
from .regression import Regression, TrainingData
from .selection import PredictorSummary

_MAX_PREDICTORS = 3
_P_VALUE = 0.001  # For all candidate predictors together.
_MAX_WEIGHT_RATIO = 5.0  # To the mean weight, in both directions.


class Propensity(NamedTuple):
    """A logit of whether a column's cell is missing."""

    regression: Regression
    predictors: np.ndarray

    def compute_weights(self, records: Records, rows: np.ndarray) -> np.ndarray:
        """Return the truncated odds that each of `rows` is missing, with mean 1."""
        probabilities = self.regression.predict(_read_rows(self.regression, records, rows, np.zeros(len(rows))))
        odds = (probabilities[:, 1] + 1e-6) / (probabilities[:, 0] + 1e-6)
        weights = (odds / odds.mean()).clip(1 / _MAX_WEIGHT_RATIO, _MAX_WEIGHT_RATIO)
        return weights / weights.mean()


def fit_propensities(records: Records, summary: PredictorSummary) -> dict[int, Propensity]:
    """Return a model for each column whose missingness depends significantly on other columns."""
    predictors = records.predictors
    rows = np.arange(summary.n_rows)
    asked = [
        rows[(records.codes[rows, index] != column.skip_level) & (records.find_leaders(index)[rows] == rows)]
        for index, column in enumerate(records.dataset.columns)
    ]
    scores = np.zeros((len(asked), len(rows)), np.float32)
    for column, cells in enumerate(asked):
        is_missing = records.is_missing[cells, column]
        if is_missing.any() and not is_missing.all():
            scores[column, cells] = (is_missing - is_missing.mean()) / is_missing.std() / np.sqrt(len(cells))
    # Robust score statistics of each feature, summed by predictor.
    statistics = (scores @ summary.matrix) ** 2 / np.maximum(scores**2 @ summary.matrix**2, 1)
    thresholds = special.chdtri(np.maximum(summary.sizes, 1), _P_VALUE / len(asked))
    propensities = {}
    for column, cells in enumerate(asked):
        gains = np.bincount(summary.owners, statistics[column], len(asked)) - thresholds
        gains[column] = 0
        selected = np.argsort(-gains)[: min(np.count_nonzero(gains > 0), _MAX_PREDICTORS)]
        if len(selected):
            regression = Regression.create(2, predictors.build_terms(selected), predictors.predictor_by_slot)
            data = _read_rows(regression, records, cells, records.is_missing[cells, column])
            propensities[column] = Propensity(regression.fit_mode(data).fit_mode(data), selected)
    return propensities


def _read_rows(regression: Regression, records: Records, rows: np.ndarray, is_missing: np.ndarray) -> TrainingData:
    offsets = np.full((len(rows), SIMD_WIDTH), LOG_ZERO, np.float32)
    offsets[:, :2] = 0
    design = regression.terms.build_design(records.slot_indices, records.slot_values, rows)
    return TrainingData(design, offsets, is_missing.astype(np.float32), np.ones(len(rows), np.float32))
