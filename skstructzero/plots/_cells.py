"""The observed and imputed cells of a column of `Imputations`."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .._data.factorized import MISSING_CODE
from .._data.fills import Fills
from .._data.names import check_columns, format_value
from .._pooling.imputations import Imputations


class ColumnCells(NamedTuple):
    """A column's observed cells, and for each imputation the indices of its imputed cells in `fill_values`."""

    observed: pd.Series
    fill_values: pd.Index
    choices: list[np.ndarray]


def check_imputations(imputations: Any) -> None:
    """Raise unless `imputations` is an `Imputations` with at least one table."""
    if not isinstance(imputations, Imputations) or not len(imputations):
        raise TypeError("imputations must be the result of sample_imputations, with at least one table.")


def get_fills(imputations: Imputations, column: Hashable) -> Fills:
    """Return the fills of `column`. Raise if it is passed through."""
    if column not in imputations.fills:
        raise ValueError(f"Column {format_value(column)} is passed through, so nothing in it was imputed.")
    return imputations.fills[column]


def find_first_members(imputations: Imputations) -> np.ndarray:
    """Return a mask of the first row of each household."""
    return ~pd.Series(imputations.households).duplicated().to_numpy()


def split_cells(imputations: Imputations, column: Hashable) -> ColumnCells:
    """Return the cells of `column` that are not skipped. A household column counts once per household."""
    check_imputations(imputations)
    check_columns([column], list(imputations.table.columns), "column")
    fills = get_fills(imputations, column)
    cells = imputations.table[column]
    is_household_column = column in imputations.household_columns
    is_counted = find_first_members(imputations) if is_household_column else np.ones(len(cells), bool)
    choices = [indices[indices != MISSING_CODE] for indices in fills.choices[:, is_counted[fills.rows]]]
    if not any(map(len, choices)):
        raise ValueError(f"No cell of column {format_value(column)} was imputed.")
    is_counted[fills.rows] = is_counted[fills.skipped] = False
    return ColumnCells(cells[is_counted].dropna(), fills.values, choices)
