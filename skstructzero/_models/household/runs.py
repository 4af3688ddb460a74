"""The probability that a missing cell is in a run of levels, from the cumulative sums in a part's table."""

import numpy as np

from ..._jit.decorators import inline
from ..._jit.random import draw_uniform
from ..._jit.simd import SimdVector, load, maximum
from .model import MIN_PROBABILITY, UNRELATED, Part
from .paths import get_offset_row

Run = tuple[int, int, int, int, np.float32]  # Rows of the table to add and subtract in turn, and a factor.


@inline
def get_draw_row(part: Part, draw: int) -> int:
    """Return the first row of `draw` in the part's table."""
    return 2 * draw * part.n_rows


@inline
def locate_run(part: Part, draw: int, edge: np.record, low: int, stop: int) -> Run:
    """Return the terms of the probability that the cell of `edge` has a level in `range(low, stop)`."""
    cell = part.cells[edge.cell]
    draw_row = get_draw_row(part, draw)
    rate = part.rates[draw, edge.cell] if low < cell.skip_level else np.float32(1)
    if stop - low == 1:  # More precise than a difference of cumulative sums.
        return (
            draw_row + cell.first_row + low,
            draw_row,
            draw_row + get_offset_row(cell, edge.reference_level, low),
            draw_row,
            rate,
        )
    lower_rows = _get_cumulative_rows(part, draw_row, edge, low)
    upper_rows = _get_cumulative_rows(part, draw_row, edge, stop)
    return upper_rows[0], lower_rows[0], upper_rows[1], lower_rows[1], rate


@inline
def _get_cumulative_rows(part: Part, draw_row: int, edge: np.record, level: int) -> tuple[int, int]:
    """Return the rows of the cumulative sums over the levels, and over the offsets, that precede `level`."""
    cell = part.cells[edge.cell]
    level_row = draw_row + part.n_rows + cell.first_row
    n_offsets = (cell.n_rows - cell.n_levels) * (edge.reference_level != UNRELATED)
    return level_row + level, level_row + cell.n_levels + min(
        max(level - edge.reference_level + cell.radius, 0), n_offsets
    )


@inline
def compute_run_mass(table: np.ndarray, run: Run, block: int) -> SimdVector:
    """Return the probability of `run` in one block of classes."""
    mass = load(table, run[0], block) - load(table, run[1], block)
    if run[2] != run[3]:
        mass += load(table, run[2], block) - load(table, run[3], block)
    return maximum(mass * run[4], MIN_PROBABILITY)


@inline
def compute_class_mass(table: np.ndarray, run: Run, class_index: int) -> float:
    """Return the probability of `run` in class `class_index`."""
    return max(
        (
            (table[run[0], class_index] - table[run[1], class_index])
            + (table[run[2], class_index] - table[run[3], class_index])
        )
        * run[4],
        MIN_PROBABILITY,
    )


@inline
def draw_level(part: Part, draw: int, edge: np.record, class_index: int, counter: np.ndarray) -> int:
    """Draw one of the levels of `edge` in class `class_index`, by binary search."""
    level = int(edge.low)
    n_remaining = int(edge.stop - edge.low)
    draw_row = get_draw_row(part, draw)
    table = part.table
    if n_remaining > 1:
        lower_rows = _get_cumulative_rows(part, draw_row, edge, level)
        upper_rows = _get_cumulative_rows(part, draw_row, edge, edge.stop)
        lower_bound = np.float64(table[lower_rows[0], class_index]) + table[lower_rows[1], class_index]
        threshold = lower_bound + draw_uniform(counter) * (
            np.float64(table[upper_rows[0], class_index]) + table[upper_rows[1], class_index] - lower_bound
        )
        while n_remaining > 1:
            half = n_remaining >> 1
            level_row, offset_row = _get_cumulative_rows(part, draw_row, edge, level + half)
            level = level + half * (
                np.float64(table[level_row, class_index]) + table[offset_row, class_index] <= threshold
            )
            n_remaining = n_remaining - half
    return level
