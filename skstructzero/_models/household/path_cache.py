"""Caches each household's paths between sweeps. They change only when a non-marginalized cell changes."""

from typing import NamedTuple

import numpy as np

from ..._jit.decorators import inline, kernel
from ..._jit.logspace import allocate_class_table
from ..._jit.simd import SIMD_WIDTH, load, store
from .model import Model
from .paths import count_members, trace_household
from .workspace import EDGE_WORDS, SEGMENT_WORDS, Paths

_MAX_BLOCKS = 2**20  # 64 MB. Households beyond this capacity are traced in every sweep.


class PathCache(NamedTuple):
    """Household h owns the rows `range(starts[h], starts[h + 1])` of `blocks`, sized by its first trace."""

    blocks: np.ndarray
    starts: np.ndarray
    is_current: np.ndarray


def allocate_path_cache(n_households: int) -> PathCache:
    """Return an empty cache for `n_households` households."""
    return PathCache(
        allocate_class_table(_MAX_BLOCKS, SIMD_WIDTH),
        np.zeros(n_households + 1, np.int64),
        np.zeros(n_households, bool),
    )


@kernel
def load_paths(model: Model, household: np.ndarray, paths: Paths, path_cache: PathCache, index: int) -> None:
    """Fill `paths` for household `index` from the cache, or trace it. The first sweep must go in index order."""
    size = count_members(model, household)
    row = path_cache.starts[index]
    memory = paths.memory
    blocks = path_cache.blocks
    if path_cache.is_current[index]:
        for array_index, first_word in enumerate(paths.first_words):
            for word in range(first_word, first_word + _count_used_words(paths, size)[array_index], SIMD_WIDTH):
                store(memory, 0, word, load(blocks, row, 0))
                row += 1
        return
    trace_household(model, household, paths)
    stop_row = path_cache.starts[index + 1] or len(blocks)
    for array_index, first_word in enumerate(paths.first_words):
        for word in range(first_word, first_word + _count_used_words(paths, size)[array_index], SIMD_WIDTH):
            if row < stop_row:
                store(blocks, row, 0, load(memory, 0, word))
            row += 1
    path_cache.is_current[index] = row <= stop_row
    path_cache.starts[index + 1] = path_cache.starts[index + 1] or min(row, stop_row)


@inline
def _count_used_words(paths: Paths, size: int) -> tuple[int, ...]:
    """Return the words used in each array of `paths`. The first array gives the lengths of the next three."""
    last = paths.parts[size]
    n_flags = (size + 1) * paths.reached.shape[1]
    n_rows = int(np.int64(last.stop_row))
    n_ends = int(np.int64(last.stop_terminal))
    return SEGMENT_WORDS * (size + 1), EDGE_WORDS * last.stop_edge, n_rows, n_ends, (n_flags + 3) // 4
