"""The nonresponse model for columns that can be skipped.

A skipped cell is always missing, and an applicable cell only sometimes. So where the filter is unknown,
a missing value raises the probability of a skip, and ignoring that would impute too few skips. Each
skippable column therefore has a nonresponse rate among such rows that are applicable, with a uniform
prior. The rate multiplies the likelihood of every level except "skipped".
"""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from .._data.factorized import MISSING_CODE
from .._encoding.dataset import EncodedDataset
from .._jit.decorators import kernel
from .._jit.random import draw_log_beta


class Nonresponse(NamedTuple):
    """One entry per skippable column. Level indices are global across columns."""

    first_level: np.ndarray
    skip_level: np.ndarray
    n_observed: np.ndarray  # Observed cells in rows whose skip status is undetermined.
    n_known_applicable: np.ndarray  # Missing cells that are known to be applicable.


def compute_level_offsets(dataset: EncodedDataset) -> np.ndarray:
    """Return the global index of each column's first level, followed by the total level count."""
    return np.cumsum([0, *(column.n_levels for column in dataset.columns)])


def find_counted_rows(dataset: EncodedDataset, column_index: int) -> np.ndarray:
    """Return a mask of the rows that the likelihood counts in a column: one per household in a household column."""
    if dataset.roster is None or dataset.columns[column_index].name not in dataset.household_columns:
        return dataset.usable
    is_first = np.zeros(len(dataset.codes), bool)
    is_first[dataset.roster.first_rows] = True
    return dataset.usable & is_first


def count_nonresponse(dataset: EncodedDataset) -> Nonresponse:
    """Return the fixed counts in the posterior of each nonresponse rate."""
    level_offsets = compute_level_offsets(dataset)
    entries = []
    for column_index, undetermined_skips in dataset.undetermined_skips.items():
        is_counted = find_counted_rows(dataset, column_index)
        codes = dataset.codes[:, column_index]
        skip_level = dataset.columns[column_index].skip_level
        is_observed = undetermined_skips & (codes != MISSING_CODE)
        is_known_nonresponse = ~undetermined_skips & (codes == MISSING_CODE)
        entries.append(
            [
                level_offsets[column_index],
                level_offsets[column_index] + skip_level,
                (is_observed & is_counted).sum(),
                (is_known_nonresponse & is_counted).sum(),
            ]
        )
    return Nonresponse(*np.array(entries, np.int64).reshape(-1, 4).T.copy())


@kernel
def draw_log_nonresponse(
    rng: Generator, nonresponse: Nonresponse, imputed_counts: np.ndarray, log_nonresponse: np.ndarray
) -> None:
    """Draw each rate ~ Beta(1 + n_nonresponses, 1 + n_observed) and write its log to the non-skip levels.

    `imputed_counts` holds the number of missing cells imputed with each level.
    """
    for index in range(len(nonresponse.first_level)):
        n_nonresponses = -float(nonresponse.n_known_applicable[index])
        for level in range(nonresponse.first_level[index], nonresponse.skip_level[index]):
            n_nonresponses += imputed_counts[level]
        log_rate = draw_log_beta(rng, 1.0 + max(n_nonresponses, 0.0), 1.0 + nonresponse.n_observed[index])[0]
        for level in range(nonresponse.first_level[index], nonresponse.skip_level[index]):
            log_nonresponse[level] = log_rate
