"""Computes the derived columns in every completed table."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from .._data.fills import widen_to_nullable
from .._encoding.codebook import Codebook
from .._encoding.derived import add_derived_columns, compute_cells, read_observed_cells, write_column
from .._encoding.source import SourceTable
from .._pooling.columns import compress_column, has_skipped_cells
from .._pooling.imputations import Imputations


def fill_derived_columns(imputations: Imputations, codebook: Codebook, source: SourceTable) -> Imputations:
    """Return `imputations` with the derived cells that were missing, or that have a repaired input, computed."""
    for column in codebook.derived:
        is_input = [own.name in column.inputs for own in codebook.columns]
        is_filled = np.zeros(len(source.table), bool)
        for name in column.inputs:
            is_filled[imputations.fills[name].rows] = True
        observed = None
        if column.name in source.table:
            is_repaired = source.repaired[:, is_input].any(axis=1)
            observed = read_observed_cells(source.table, column.name, codebook.missing_codes, is_repaired)
            is_filled = observed.isna().to_numpy()
        completions = (
            compute_cells(column, imputations.read_columns(column.sources, index), observed)
            for index in range(len(imputations))
        )
        skippable = any(has_skipped_cells(imputations.fills[name]) for name in column.inputs)
        cells, fills = compress_column(completions, is_filled, skippable)
        is_shared = set(column.inputs) <= set(imputations.household_columns)
        imputations = replace(
            imputations,
            table=write_column(imputations.table, column.name, cells),
            fills={**imputations.fills, column.name: fills},
            household_columns=list(dict.fromkeys(imputations.household_columns + [column.name] * is_shared)),
        )
    return imputations


def infer_derived_dtypes(codebook: Codebook, template: pd.DataFrame) -> dict[Hashable, Any]:
    """Return a nullable dtype for each derived column, from one record of training values."""
    record = template.iloc[:0].reset_index(drop=True).reindex([0])
    for column in codebook.columns if codebook.derived else ():
        record[column.name] = (
            pd.Categorical(column.labels[-1:], column.labels, True) if column.ordered else column.values[-1:]
        )
    record = add_derived_columns(codebook.derived, record)
    return {column.name: widen_to_nullable(record[column.name]).dtype for column in codebook.derived}
