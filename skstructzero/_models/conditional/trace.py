"""The trace of the cycles that fit the conditional models."""

import numpy as np

from ..._data.factorized import MISSING_CODE
from ..._encoding.dataset import EncodedDataset
from ..._mcmc.trace import Trace
from .predictors import Predictors
from .records import Records


def summarise_cycle(records: Records) -> np.ndarray:
    """Return, per column, the mean of its imputed numbers or the proportion of its commonest label. NaN if none."""
    summaries = np.full(records.predictors.n_columns, np.nan)
    for column, variable in enumerate(records.predictors.variables[: len(summaries)]):
        values = records.get_values(column, np.flatnonzero(records.is_missing[:, column]))
        if variable.is_metric and records.dataset.columns[column].is_numeric:
            cells = variable.number_table[values]
            cells = cells[~np.isnan(cells)]
        else:
            cells = variable.levels[values] == variable.commonest_level
        if len(cells):
            summaries[column] = cells.mean()
    return summaries


def build_cycle_trace(values: np.ndarray, predictors: Predictors, dataset: EncodedDataset, n_retained: int) -> Trace:
    """Return the trace of the incomplete columns, given `values` by chain, cycle and column."""
    indices = np.flatnonzero(((dataset.codes == MISSING_CODE) & dataset.usable[:, None]).any(axis=0))
    names = []
    for index in indices:
        column = dataset.columns[index]
        variable = predictors.variables[index]
        is_mean = variable.is_metric and column.is_numeric
        names.append(
            f"mean {column.name}" if is_mean else f"{column.name}={column.get_level_names()[variable.commonest_level]}"
        )
    return Trace(values[..., indices], names, [dataset.columns[index].name for index in indices], n_retained)
