"""Forward-backward messages over the paths of one part, vectorized over classes.

`blocks` lists the first column of each block of classes to process; the scratch tables store those blocks
contiguously.
"""

import math

import numpy as np

from ..._jit.decorators import inline, kernel
from ..._jit.logspace import add_to_block
from ..._jit.random import draw_index, draw_uniform
from ..._jit.simd import (
    SIMD_WIDTH,
    SimdVector,
    count_nonzero,
    load,
    maximum,
    reduce_max,
    reduce_sum,
    scan_sum,
    splat,
    store,
    where,
)
from .model import WEIGHT, Part
from .runs import compute_class_mass, compute_run_mass, draw_level, get_draw_row, locate_run
from .workspace import CELLS_PER_PASS, Workspace

MIN_MASS = 1e-30  # Lower bound on the mass of a feasible event, so that underflow cannot make it zero.

_MIN_WEIGHT = 1e-37

ClassRange = tuple[int, int]  # A range of columns of the part's table.


@inline
def _get_row_pair(rows: np.ndarray, draw_row: int, index: int) -> tuple[int, int]:
    return draw_row + rows[index], draw_row + rows[index + 1]


@inline
def _load_probability(table: np.ndarray, level_row: int, offset_row: int, block: int) -> SimdVector:
    return load(table, level_row, block) + load(table, offset_row, block)


@inline
def _compute_observed_likelihood(
    part: Part, draw: int, segment: np.record, blocks: np.ndarray, workspace: Workspace
) -> float:
    """Store scaled P(class, observed cells) in `forward[0]`, and return the log scale factor."""
    table = part.table
    forward = workspace.part_messages.forward
    rows = workspace.paths.rows
    draw_row = get_draw_row(part, draw)
    for index in range(len(blocks)):
        store(forward, 0, index * SIMD_WIDTH, load(table, draw_row + WEIGHT, blocks[index]))
    row_index = int(segment.first_row)
    scale = np.float32(1)
    log_scale = 0.0
    while True:
        rows_0 = _get_row_pair(rows, draw_row, row_index)
        rows_1 = _get_row_pair(rows, draw_row, row_index + 2)
        rows_2 = _get_row_pair(rows, draw_row, row_index + 4)
        rows_3 = _get_row_pair(rows, draw_row, row_index + 6)
        rows_4 = _get_row_pair(rows, draw_row, row_index + 8)
        max_mass = splat(MIN_MASS)
        for index in range(len(blocks)):
            block = blocks[index]
            product = load(forward, 0, index * SIMD_WIDTH) * scale * _load_probability(table, *rows_0, block)
            product = product * (_load_probability(table, *rows_1, block) * _load_probability(table, *rows_2, block))
            product = product * (_load_probability(table, *rows_3, block) * _load_probability(table, *rows_4, block))
            store(forward, 0, index * SIMD_WIDTH, product)
            max_mass = maximum(max_mass, product)
        row_index += 2 * CELLS_PER_PASS
        if row_index == segment.stop_row:
            return log_scale
        scale = np.float32(1) / reduce_max(max_mass)
        log_scale -= math.log(np.float64(scale))


@inline
def _propagate_forward(part: Part, draw: int, segment: np.record, blocks: np.ndarray, workspace: Workspace) -> None:
    """Propagate `forward[0]` along the edges to every other node."""
    table = part.table
    forward = workspace.part_messages.forward
    last_node = 0
    for position in range(segment.first_edge, segment.first_free):
        edge = workspace.paths.edges[position]
        run = locate_run(part, draw, edge, edge.low, edge.stop)
        source = edge.source
        target = edge.target
        is_new = target > last_node
        last_node = max(last_node, target)
        for index in range(len(blocks)):
            message = load(forward, source, index * SIMD_WIDTH) * compute_run_mass(table, run, blocks[index])
            store(
                forward,
                target,
                index * SIMD_WIDTH,
                where(is_new, 0.0, load(forward, target, index * SIMD_WIDTH)) + message,
            )


@kernel
def compute_terminal_masses(
    part: Part, draw: int, segment: np.record, blocks: np.ndarray, workspace: Workspace
) -> float:
    """Store each terminal node's scaled mass by class in its row of `forward`, and return the log scale factor."""
    log_scale = _compute_observed_likelihood(part, draw, segment, blocks, workspace)
    _propagate_forward(part, draw, segment, blocks, workspace)
    return log_scale


@inline
def _get_block_slice(classes: ClassRange) -> slice:
    """Return the slice of `part_messages.blocks[0]` that contains `classes`."""
    return slice(classes[0] // SIMD_WIDTH, (classes[1] + SIMD_WIDTH - 1) // SIMD_WIDTH)


@inline
def _compute_class_weights(
    part: Part, draw: int, segment: np.record, classes: ClassRange, workspace: Workspace
) -> float:
    """Store the class weights in `forward[0]` and the node masses in `backward`, and return the total weight.

    Terminal nodes are weighted by `part_messages.terminal_weights`.
    """
    part_messages = workspace.part_messages
    edges = workspace.paths.edges
    blocks = workspace.part_messages.blocks[0, _get_block_slice(classes)]
    _compute_observed_likelihood(part, draw, segment, blocks, workspace)
    forward = part_messages.forward
    backward = part_messages.backward
    first_terminal = segment.first_terminal_node
    total_mass = splat(0.0)
    for index in range(len(blocks)):
        for node in range(first_terminal + segment.stop_terminal - segment.first_terminal):
            store(
                backward,
                node,
                index * SIMD_WIDTH,
                splat(part_messages.terminal_weights[max(node - first_terminal, 0)] * (node >= first_terminal)),
            )
        for position in range(segment.first_free - 1, segment.first_edge - 1, -1):
            edge = edges[position]
            mass = compute_run_mass(part.table, locate_run(part, draw, edge, edge.low, edge.stop), blocks[index])
            target_mass = load(backward, edge.target, index * SIMD_WIDTH)
            add_to_block(
                backward,
                edge.source,
                index * SIMD_WIDTH,
                where(target_mass > 0.0, maximum(target_mass * mass, MIN_MASS), 0.0),
            )
        column = scan_sum(splat(1.0)) + (blocks[index] - 1)
        weight = load(forward, 0, index * SIMD_WIDTH) * load(backward, 0, index * SIMD_WIDTH) + _MIN_WEIGHT
        weight = where(column < classes[0], 0.0, where(column < classes[1], weight, 0.0))
        store(forward, 0, index * SIMD_WIDTH, weight)
        total_mass += weight
    return reduce_sum(total_mass)


@kernel
def draw_part(
    part: Part, draw: int, segment: np.record, classes: ClassRange, workspace: Workspace, cells: np.ndarray
) -> int:
    """Draw one of `classes`, then the part's missing cells into `cells`. Return the class."""
    part_messages = workspace.part_messages
    edges = workspace.paths.edges
    first = classes[0] & -SIMD_WIDTH
    threshold = _compute_class_weights(part, draw, segment, classes, workspace) * draw_uniform(part_messages.counter)
    class_index = first
    for block in range(0, classes[1] - first, SIMD_WIDTH):
        class_index += count_nonzero(scan_sum(load(part_messages.forward, 0, block)) <= threshold)
        threshold -= reduce_sum(load(part_messages.forward, 0, block))
    class_index = min(max(class_index, classes[0]), classes[1] - 1)  # Guards against rounding error.
    node = 0
    index = int(segment.first_edge)
    while node < segment.first_terminal_node:
        while edges[index].source != node:
            index += 1
        n_choices = 0
        while index < segment.first_free and edges[index].source == node:
            edge = edges[index]
            mass = compute_class_mass(part.table, locate_run(part, draw, edge, edge.low, edge.stop), class_index)
            part_messages.weights[n_choices] = mass * part_messages.backward[edge.target, class_index - first]
            index += 1
            n_choices += 1
        edge = edges[
            index
            - n_choices
            + (draw_index(part_messages.counter, part_messages.weights, n_choices) if n_choices > 1 else 0)
        ]
        cells[edge.cell] = draw_level(part, draw, edge, class_index, part_messages.counter)
        node = edge.target
    for index in range(segment.first_free, segment.stop_edge):
        cells[edges[index].cell] = draw_level(part, draw, edges[index], class_index, part_messages.counter)
    return class_index


@kernel
def accumulate_probabilities(
    part: Part,
    draw: int,
    segment: np.record,
    classes: ClassRange,
    workspace: Workspace,
    out: tuple[float, np.ndarray, np.ndarray],
) -> None:
    """Add `weight * P(level)` to `probabilities[offsets[cell] + level]` for each missing cell.

    `out` is `(weight, offsets, probabilities)`. A negative offset excludes a cell.
    """
    weight, offsets, probabilities = out
    part_messages = workspace.part_messages
    total_mass = _compute_class_weights(part, draw, segment, classes, workspace)
    forward = part_messages.forward
    backward = part_messages.backward
    blocks = part_messages.blocks[0, _get_block_slice(classes)]
    for block in range(0, len(blocks) * SIMD_WIDTH, SIMD_WIDTH):
        store(forward, 0, block, load(forward, 0, block) / total_mass / maximum(load(backward, 0, block), MIN_MASS))
    _propagate_forward(part, draw, segment, blocks, workspace)
    for position in range(segment.first_edge, segment.stop_edge):
        edge = workspace.paths.edges[position]
        is_free = position >= segment.first_free
        source = 0 if is_free else edge.source
        target = 0 if is_free else edge.target
        offset = offsets[edge.cell]
        for index in range(len(blocks) if offset >= 0 else 0):
            edge_weight = load(forward, source, index * SIMD_WIDTH) * load(backward, target, index * SIMD_WIDTH)
            for level in range(edge.low, edge.stop):
                probability = compute_run_mass(
                    part.table, locate_run(part, draw, edge, level, level + 1), blocks[index]
                )
                probabilities[offset + level] += weight * reduce_sum(edge_weight * probability)
