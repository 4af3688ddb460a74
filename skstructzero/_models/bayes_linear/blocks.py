"""Evaluation of a mixture with one class per area, in time linear in the number of areas.

A row with a known area needs only that area's class. Such rows are grouped by blocks of areas, and each block is
a small `FlatPosterior`. Only a row with an unknown area needs the mixture of all classes.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..._constraints.formula import find_columns
from ..._data.factorized import MISSING_CODE
from ..._encoding.dataset import EncodedDataset
from ..._jit.logspace import LOG_ZERO
from ..latent_class.chain import FlatDraw
from ..latent_class.posterior import FlatPosterior

BLOCK_SIZE = 256
_LOG_MISMATCH = -1000.0  # With several area columns: a new combination takes the areas that match it most closely.


class AreaClasses(NamedTuple):
    """One draw of the mixture. The arrays have a row for each area."""

    log_weights: np.ndarray
    log_probabilities: dict[int, np.ndarray]  # For each column that does not define the areas.
    log_nonresponse: np.ndarray  # Per level.


def find_row_areas(codes: np.ndarray, area_levels: dict[int, np.ndarray]) -> np.ndarray:
    """Return each row's area, or `MISSING_CODE`. `area_levels` has each area's level of each area column."""
    if not area_levels:
        return np.zeros(len(codes), np.intp)
    if len(area_levels) == 1:
        ((column_index, levels),) = area_levels.items()
        return np.where(codes[:, column_index] < len(levels), codes[:, column_index], MISSING_CODE).astype(np.intp)
    areas = pd.MultiIndex.from_arrays(list(area_levels.values()))
    return areas.get_indexer(pd.MultiIndex.from_arrays(codes[:, list(area_levels)].T))


@dataclass(frozen=True)
class AreaMixture:
    """`draws` of the mixture, with the methods of `FlatPosterior`. `dense`, if given, is used for every row."""

    draws: list[AreaClasses]
    area_levels: dict[int, np.ndarray]
    n_levels: np.ndarray
    block_size: int = BLOCK_SIZE
    dense: FlatPosterior | None = None

    def complete(self, dataset: EncodedDataset, rng: np.random.Generator, fitted: bool) -> Iterator[np.ndarray]:
        """Yield the completed codes for each draw."""
        blocks = [
            (rows, posterior.complete(part, range(len(self.draws)), rng, fitted))
            for rows, posterior, part in self._split_rows(dataset)
        ]
        for _ in self.draws:
            yield _merge_codes(dataset.codes, [(rows, next(completions)) for rows, completions in blocks])

    def fill_with_modes(self, dataset: EncodedDataset) -> np.ndarray:
        """Return codes with each missing cell set to its conditional mode."""
        blocks = [(rows, posterior.fill_with_modes(part)) for rows, posterior, part in self._split_rows(dataset)]
        return _merge_codes(dataset.codes, blocks)

    def compute_probabilities(self, dataset: EncodedDataset) -> list[np.ndarray]:
        """Return, for each column, the level probabilities of each missing cell."""
        is_missing = dataset.codes == MISSING_CODE
        ranks = np.cumsum(is_missing, axis=0, dtype=np.int32) - 1
        results = [np.zeros(shape) for shape in zip(is_missing.sum(axis=0), self.n_levels, strict=True)]
        for rows, posterior, part in self._split_rows(dataset):
            for column_index, probabilities in enumerate(posterior.compute_probabilities(part)):
                if len(probabilities):
                    results[column_index][ranks[rows[is_missing[rows, column_index]], column_index]] = probabilities
        return results

    def compute_log_density(self, dataset: EncodedDataset) -> np.ndarray:
        """Return the log probability of each row's observed cells."""
        scores = np.empty(len(dataset.codes))
        for rows, posterior, part in self._split_rows(dataset):
            scores[rows] = posterior.compute_log_density(part)
        return scores

    def build_dense_posterior(self) -> FlatPosterior:
        """Return the mixture of all areas, whose size is quadratic in their number."""
        return self.dense or self._build_posterior(np.arange(len(self.draws[0].log_weights)), {})

    def _split_rows(self, dataset: EncodedDataset) -> Iterator[tuple[np.ndarray, FlatPosterior, EncodedDataset]]:
        """Yield groups of rows, each with a posterior that has their areas and a dataset in its levels."""
        n_areas = len(self.draws[0].log_weights) if self.dense is None else 0
        if n_areas <= self.block_size or dataset.constrained_unseen_columns:
            yield np.arange(len(dataset.codes)), self.build_dense_posterior(), dataset
            return
        rule_columns = {name for rule in dataset.constraints.rules for name in find_columns(rule.condition)}
        row_blocks = pd.Series(find_row_areas(dataset.codes, self.area_levels) // self.block_size)
        for block, rows in row_blocks.groupby(row_blocks).indices.items():
            part = replace(dataset, codes=dataset.codes[rows])
            if block < 0:
                yield rows, self.build_dense_posterior(), part
                continue
            areas = np.arange(block * self.block_size, min((block + 1) * self.block_size, n_areas))
            # The diagram does not distinguish the levels of a column in no rule, so a block renumbers those it has.
            kept_levels = {
                column_index: np.unique(levels[areas])
                for column_index, levels in self.area_levels.items()
                if dataset.columns[column_index].name not in rule_columns
            }
            for column_index, levels in kept_levels.items():
                part.codes[:, column_index] = np.searchsorted(levels, part.codes[:, column_index])
            yield rows, self._build_posterior(areas, kept_levels), part

    def _build_posterior(self, areas: np.ndarray, kept_levels: dict[int, np.ndarray]) -> FlatPosterior:
        """Return the classes of `areas`, with only the `kept_levels` of the columns that it has an entry for."""
        levels = [kept_levels.get(index, np.arange(count)) for index, count in enumerate(self.n_levels)]
        log_mismatch = np.float32(LOG_ZERO if len(self.area_levels) == 1 else _LOG_MISMATCH)
        indicators = {
            column_index: np.where(levels[column_index][:, None] == area_levels[areas], np.float32(0), log_mismatch)
            for column_index, area_levels in self.area_levels.items()
        }
        offsets = np.cumsum(self.n_levels) - self.n_levels
        level_indices = np.concatenate([offset + indices for offset, indices in zip(offsets, levels, strict=True)])
        draws = []
        for draw in self.draws:
            tables = {index: table[areas].T for index, table in draw.log_probabilities.items()} | indicators
            rows = [draw.log_weights[areas], *(tables[index] for index in range(len(levels)))]
            log_factors = np.ascontiguousarray(np.vstack(rows, dtype=np.float32))
            draws.append(FlatDraw(log_factors, draw.log_nonresponse[level_indices], np.nan))
        return FlatPosterior(draws, np.array(list(map(len, levels))))


def _merge_codes(codes: np.ndarray, blocks: Sequence[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """Return `codes` with the missing cells of each block's rows taken from its completed codes."""
    completed = np.empty_like(codes)
    for rows, block_codes in blocks:
        completed[rows] = block_codes
    return np.where(codes == MISSING_CODE, completed, codes)
