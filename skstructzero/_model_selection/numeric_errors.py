"""The squared error and continuous ranked probability score (CRPS) of imputed numbers."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from .._data.factorized import factorize_column
from .._data.times import convert_to_days, get_time_kind


class NumericTarget(NamedTuple):
    """The masked cells of a numeric column, and the moments of its observed values before masking."""

    rows: np.ndarray
    true_values: np.ndarray
    mean: float
    standard_deviation: float

    def compute_squared_errors(self, completed: pd.Series) -> np.ndarray:
        """Return the squared error of each masked cell. A cell without a number is scored as `mean`."""
        return (np.nan_to_num(self._read_numbers(completed), nan=self.mean) - self.true_values) ** 2

    def compute_crps(self, completions: list[pd.Series]) -> np.ndarray:
        """Return the CRPS of each masked cell, from its draws that are numbers. With none it is scored as `mean`."""
        draws = np.array([self._read_numbers(completed) for completed in completions])
        draws[0, np.isnan(draws).all(axis=0)] = self.mean
        return estimate_crps(draws, self.true_values)

    def _read_numbers(self, completed: pd.Series) -> np.ndarray:
        positions, values = factorize_column(completed.iloc[self.rows], [])
        if get_time_kind(values):
            numbers = convert_to_days(values)
        else:
            numbers = pd.to_numeric(values.astype(object), errors="coerce").to_numpy(float)
        return np.append(np.where(np.isfinite(numbers), numbers, np.nan), np.nan)[positions]


def estimate_crps(draws: np.ndarray, true_values: np.ndarray) -> np.ndarray:
    """Return the unbiased estimate of E|X - y| - E|X - X'| / 2 from `draws` of shape (draw, cell), ignoring NaN.

    One draw is a point prediction, whose CRPS is its absolute error.
    """
    errors = np.sort(draws - true_values, axis=0)
    draw_counts = (~np.isnan(errors)).sum(axis=0)
    # The sum of |X - X'| over unordered pairs is linear in the order statistics.
    coefficients = 2 * np.arange(len(errors))[:, None] + 1 - draw_counts
    half_spreads = np.nansum(coefficients * errors, axis=0) / np.maximum(draw_counts * (draw_counts - 1), 1)
    return np.nansum(np.abs(errors), axis=0) / draw_counts - half_spreads
