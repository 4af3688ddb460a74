"""The areas that one or several columns define."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ..._data.factorized import MISSING_CODE
from ..._data.names import format_value


def find_areas(
    labels: Sequence[list[Any]], code_tables: Iterable[np.ndarray], declared_areas: list[Any]
) -> tuple[list[Any], list[np.ndarray]]:
    """Return the areas, and their levels in each area column. `labels` are the level names of those columns.

    With one column each level is an area. With several, an area is a tuple of labels that is declared or occurs in
    one of `code_tables`, each of shape (n_rows, n_columns).
    """
    if len(labels) <= 1:
        return (labels[0], [np.arange(len(labels[0]))]) if labels else ([None], [])
    level_by_label = [{label: level for level, label in enumerate(column_labels)} for column_labels in labels]
    declared_levels = [
        [levels.get(label, MISSING_CODE) for levels, label in zip(level_by_label, area, strict=True)]
        for area in declared_areas
    ]
    for area, levels in zip(declared_areas, declared_levels, strict=True):
        if MISSING_CODE in levels:
            raise ValueError(f"The area {format_value(area)} has a label that is not a category of its column.")
    unique_tables = [pd.DataFrame(codes).drop_duplicates().to_numpy() for codes in code_tables]
    combinations = np.unique(
        np.vstack([np.array(declared_levels, int).reshape(-1, len(labels)), *unique_tables]), axis=0
    )
    combinations = combinations[(combinations != MISSING_CODE).all(axis=1)]
    if not len(combinations):
        raise ValueError("No row has an observed value in every column of by.")
    areas = [tuple(names[level] for names, level in zip(labels, row, strict=True)) for row in combinations.tolist()]
    return areas, list(combinations.T)
