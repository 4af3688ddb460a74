"""The domains of an estimate: the combinations of the `by` columns within the subpopulation `where`."""

import math
import warnings
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from .._data.names import format_values
from .levels import ColumnLevels, build_labelled_index
from .linearisation import factorize_keys


class Domains:
    """The combinations of `by` that occur in any imputation. `where` is a boolean column, or None for all rows."""

    def __init__(self, by: list[ColumnLevels], where: ColumnLevels | None, n_rows: int, n_imputations: int) -> None:
        if math.prod(len(levels.labels) for levels in by) >= 2**63:
            raise ValueError(f"by={format_values(levels.name for levels in by)} has too many combinations.")
        self._by = by
        self._where = where
        self._n_rows = n_rows
        self.names: list[Hashable] = [levels.name for levels in by]
        self.vary = any(levels is not None and levels.fills is not None for levels in [*by, where])
        imputation_indices = range(n_imputations if any(levels.fills is not None for levels in by) else 1)
        self._keys = np.unique(
            np.concatenate([factorize_keys(self._compute_row_keys(index))[1] for index in imputation_indices])
        )
        level_codes = np.unravel_index(self._keys, [len(levels.labels) for levels in by]) if by else ()
        self.labels = [levels.labels[codes] for levels, codes in zip(by, level_codes, strict=True)]

    def __len__(self) -> int:
        return len(self._keys)

    def assign_rows(self, imputation_index: int) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's domain in one imputation, and whether the row is in the subpopulation."""
        key_indices, unique_keys = factorize_keys(self._compute_row_keys(imputation_index))
        is_selected = np.ones(self._n_rows, bool)
        if self._where is not None:
            is_true = np.array([label == 1 for label in self._where.labels])
            is_selected = is_true[self._where.get_completed_codes(imputation_index)]
        return np.searchsorted(self._keys, unique_keys)[key_indices], is_selected

    def select_estimable(self, n_records: np.ndarray) -> np.ndarray:
        """Return the domains with records in 2 or more imputations, given `n_records` by imputation and domain."""
        n_present = (n_records > 0).sum(axis=0)
        if n_present.max() < 2:
            raise ValueError("No row is left to analyse: all fail where, are skipped or have weight 0.")
        if (is_sometimes_empty := (n_present > 0) & (n_present < len(n_records))).any():
            domain_labels = zip(*(labels[is_sometimes_empty] for labels in self.labels), strict=True)
            warnings.warn(
                f"The domains {format_values(domain_labels) or 'selected by where'} are empty in some imputations. "
                "Each is pooled over the remaining imputations, or omitted if only 1 remains.",
                skip_file_prefixes=(__file__.removesuffix("domains.py"),),
                stacklevel=2,
            )
        return np.flatnonzero(n_present >= 2)

    def label_results(
        self, results: Sequence[tuple[np.ndarray, list[tuple[Any, ...]], pd.DataFrame]], term_names: list[str]
    ) -> pd.DataFrame:
        """Concatenate and index `results`, ordered by domain.

        Each result is its domains, its terms, and a frame with a row for each domain and term.
        """
        row_domains = np.concatenate([np.repeat(domains, len(terms)) for domains, terms, _ in results])
        order = np.argsort(row_domains, kind="stable")
        row_terms = [term for domains, terms, _ in results for term in terms * len(domains)]
        term_keys = zip(*(row_terms[row] for row in order), strict=True)
        keys = [*(labels[row_domains[order]] for labels in self.labels), *map(list, term_keys)]
        index = build_labelled_index(keys, [*self.names, *term_names])
        table = pd.concat([frame for _, _, frame in results]).iloc[order]
        return table.set_axis(index if index.nlevels > 1 else index.get_level_values(0))

    def _compute_row_keys(self, imputation_index: int) -> np.ndarray:
        """Return each row's combination of `by` levels in one imputation, as a mixed-radix integer."""
        row_keys = np.zeros(self._n_rows, np.int64)
        for levels in self._by:
            row_keys = row_keys * len(levels.labels) + levels.get_completed_codes(imputation_index)
        return row_keys
