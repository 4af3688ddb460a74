"""Branch-free, batched inverse-CDF sampling from categorical distributions.

A CDF table stores cumulative probabilities in blocks of `SIMD_WIDTH`. With several blocks, an index of the last
entry of each block precedes them.
"""

from typing import NamedTuple

import numpy as np

from ..._jit.decorators import inline, kernel
from ..._jit.logspace import allocate_class_table
from ..._jit.simd import (
    SIMD_WIDTH,
    SimdVector,
    count_high_half_le,
    count_low_half_le,
    draw_uniform_vector,
    load,
    pad_width,
    store,
)

_CDF_PADDING = np.float32(2)


class CdfDraws(NamedTuple):
    """For each draw, the row of its CDF table and the sampled outcome."""

    rows: np.ndarray
    outcomes: np.ndarray
    uniforms: np.ndarray
    counter: np.ndarray


def allocate_cdf_draws(n_draws: int) -> CdfDraws:
    """Allocate buffers for `n_draws` simultaneous draws."""
    rows, outcomes = np.zeros((2, n_draws), np.uint32)
    return CdfDraws(rows, outcomes, allocate_class_table(1, pad_width(n_draws)), np.zeros(1, np.int64))


def compute_cdf_width(n_outcomes: int) -> int:
    """Return the number of columns in a CDF table with `n_outcomes` entries."""
    return pad_width(n_outcomes) + (pad_width(pad_width(n_outcomes) // SIMD_WIDTH) if n_outcomes > SIMD_WIDTH else 0)


@inline
def _compute_index_width(n_outcomes: int) -> int:
    return (
        (n_outcomes + SIMD_WIDTH * SIMD_WIDTH - 1) // (SIMD_WIDTH * SIMD_WIDTH) * SIMD_WIDTH
        if n_outcomes > SIMD_WIDTH
        else 0
    )


@inline
def build_cdf_table(weights: np.ndarray, cdf_table: np.ndarray) -> None:
    """Fill `cdf_table` from the unnormalized `weights`."""
    n_outcomes = len(weights)
    cumulative = np.float32(0)
    index_width = _compute_index_width(n_outcomes)
    for outcome in range(n_outcomes):
        cumulative += weights[outcome]
        cdf_table[index_width + outcome] = cumulative
    scale = np.float32(1 + 2.0**-22) / cumulative  # Ensures that the last entry is >= 1.
    for outcome in range(index_width, len(cdf_table)):
        cdf_table[outcome] = cdf_table[outcome] * scale if outcome < index_width + n_outcomes else _CDF_PADDING
    for block in range(index_width):
        cdf_table[block] = cdf_table[min(index_width + SIMD_WIDTH * (block + 1), len(cdf_table)) - 1]


@inline
def _count_less_equal(cdf_values: SimdVector, bound: float) -> int:
    return count_low_half_le(cdf_values, bound) + count_high_half_le(cdf_values, bound)


@kernel
def draw_from_cdf_tables(
    cdf_draws: CdfDraws, n_draws: int, cdf_tables: np.ndarray, first_column: int, n_outcomes: int
) -> None:
    """Draw `n_draws` outcomes from the CDF tables that start at `first_column`."""
    rows = cdf_draws.rows
    outcomes = cdf_draws.outcomes
    uniforms = cdf_draws.uniforms
    counter = cdf_draws.counter[0]
    index_width = _compute_index_width(n_outcomes)
    for block in range(0, n_draws, SIMD_WIDTH):
        store(uniforms, 0, block, draw_uniform_vector(counter + block))
    cdf_draws.counter[0] += n_draws + SIMD_WIDTH
    if n_outcomes <= SIMD_WIDTH // 2:
        for draw in range(n_draws):
            outcomes[draw] = count_low_half_le(load(cdf_tables, rows[draw], first_column), uniforms[0, draw])
        return
    for draw in range(n_draws):
        outcomes[draw] = _count_less_equal(load(cdf_tables, rows[draw], first_column), uniforms[0, draw])
    for block in range(first_column + SIMD_WIDTH, first_column + index_width, SIMD_WIDTH):
        for draw in range(n_draws):
            outcomes[draw] += _count_less_equal(load(cdf_tables, rows[draw], block), uniforms[0, draw])
    for draw in range(n_draws if index_width else 0):
        block_start = SIMD_WIDTH * outcomes[draw]
        outcomes[draw] = block_start + _count_less_equal(
            load(cdf_tables, rows[draw], first_column + index_width + block_start), uniforms[0, draw]
        )
