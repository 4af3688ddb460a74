"""Restricts the diagrams to a household's observed cells: for each part, a list of edges over its missing cells."""

import numpy as np

from ..._constraints.counters import DEAD_STATE
from ..._constraints.diagram import FALSE_NODE
from ..._data.factorized import MISSING_CODE
from ..._jit.decorators import inline, kernel
from .model import ONE, UNRELATED, ZERO, Model, Part
from .workspace import CELLS_PER_PASS, Paths


@inline
def count_members(model: Model, household: np.ndarray) -> int:
    """Return the number of members in `household`, excluding the head."""
    return int(np.uint32(len(household) - model.member.first_cell) // np.uint32(max(len(model.member.cells), 1)))


@inline
def get_first_cell(model: Model, part: int) -> int:
    """Return the index of the first cell of `part` in a household."""
    return model.member.first_cell + (part - 1) * len(model.member.cells) if part else 0


@inline
def get_reference_level(cell: np.record, reference_levels: np.ndarray, record: np.ndarray) -> int:
    """Return the level of `cell` at offset 0 from the head, or `UNRELATED`."""
    return UNRELATED if cell.radius == UNRELATED else reference_levels[cell.first_reference + record[cell.head_cell]]


@inline
def get_offset_row(cell: np.record, reference_level: int, level: int) -> int:
    """Return the row of the offset from the head that gives `level`, or `ZERO` if there is none."""
    is_in_range = (reference_level != UNRELATED) & (abs(level - reference_level) <= cell.radius)
    return (cell.first_row + cell.n_levels + cell.radius + level - reference_level) * is_in_range + ZERO


@kernel
def trace_household(model: Model, household: np.ndarray, paths: Paths) -> bool:
    """Fill `paths`, and return whether `household` can satisfy every constraint except the `other.` rules."""
    record = paths.record
    reached = paths.reached
    terminals = paths.terminals
    counters = model.counters
    size = count_members(model, household)
    n_states = len(counters.transitions)
    starts = (0, 0, 0)
    reached[0, 0] = True
    for part_index in range(size + 1):
        part = model.member if part_index else model.household
        first = get_first_cell(model, part_index)
        segment = paths.parts[part_index]
        for cell in range(len(part.cells)):
            record[part.first_cell + cell] = household[first + cell]
        segment.first_edge, segment.first_row, segment.first_terminal = starts
        _trace_diagram(part, paths, segment)
        _trace_cells(part, paths, segment)
        starts = int(segment.stop_edge), int(segment.stop_row), int(segment.stop_terminal)
        for state in range(n_states if part_index else 0):
            reached[part_index, state] = False
        for state in range(n_states if part_index else 0):
            for terminal in range(
                segment.first_terminal, segment.stop_terminal if reached[part_index - 1, state] else 0
            ):
                if counters.transitions[state, terminals[terminal]] != DEAD_STATE:
                    reached[part_index, counters.transitions[state, terminals[terminal]]] = True
    feasible = False
    for terminal in range(paths.parts[0].stop_terminal):
        for state in range(n_states):
            feasible |= reached[size, state] & counters.is_accepting[terminals[terminal], state]
    return feasible


@inline
def _trace_diagram(part: Part, paths: Paths, segment: np.record) -> None:
    """Traverse the diagram with `paths.record`. An edge spans one missing cell and the observed cells after it."""
    layers = part.layers
    record = paths.record
    nodes = paths.nodes
    slot = paths.slot
    edges = paths.edges
    layer_cells = layers.cell
    first_edge = layers.first_edge
    children = layers.child
    run_stop = layers.run_stop
    node = layers.bounds[0] - 1
    layer = 0
    n_layers = len(layer_cells)
    n_edges = int(segment.first_edge)
    while layer < n_layers and record[layer_cells[layer]] != MISSING_CODE and node != FALSE_NODE:
        node = children[first_edge[node] + record[layer_cells[layer]]]
        layer += 1
    nodes[0] = node
    start = 0
    stop = int(node != FALSE_NODE)
    while layer < n_layers and stop > start:
        local_cell = layer_cells[layer] - part.first_cell
        n_nodes = stop
        next_missing_layer = layer + 1
        while next_missing_layer < n_layers and record[layer_cells[next_missing_layer]] != MISSING_CODE:
            next_missing_layer += 1
        cell = part.cells[local_cell]
        reference_level = get_reference_level(cell, part.reference_levels, record)
        for index in range(start, stop):
            first = first_edge[nodes[index]]
            high = 0
            previous = FALSE_NODE
            while high < cell.n_levels:
                low = high
                node = children[first + low]
                high = run_stop[first + low]
                for observed_layer in range(layer + 1, next_missing_layer if node != FALSE_NODE else 0):
                    node = (
                        children[first_edge[node] + record[layer_cells[observed_layer]]] if node != FALSE_NODE else node
                    )
                if node != FALSE_NODE and node == previous and low != cell.skip_level:
                    edges[n_edges - 1].stop = high
                elif node != FALSE_NODE:
                    # A stale slot cannot pass this test, so nothing needs clearing between records.
                    if not (stop <= slot[node] < n_nodes and nodes[slot[node]] == node):
                        nodes[n_nodes] = node
                        slot[node] = n_nodes
                        n_nodes += 1
                    edge = edges[n_edges]
                    edge.source = index
                    edge.target = slot[node]
                    edge.cell = local_cell
                    edge.reference_level = reference_level
                    edge.low = low
                    edge.stop = high
                    n_edges += 1
                previous = node
        start = stop
        stop = n_nodes
        layer = next_missing_layer
    for index in range(start, stop):
        paths.terminals[segment.first_terminal + index - start] = nodes[index] - 1
    segment.first_free = n_edges
    segment.first_terminal_node = start
    segment.stop_terminal = segment.first_terminal + stop - start


@inline
def _trace_cells(part: Part, paths: Paths, segment: np.record) -> None:
    """List the rows of the observed cells, padded to whole passes, and an edge per unconstrained missing cell."""
    record = paths.record
    rows = paths.rows
    n_rows = int(segment.first_row)
    n_edges = int(segment.first_free)
    for local_cell in range(len(part.cells)):
        cell = part.cells[local_cell]
        level = record[part.first_cell + local_cell]
        edge = paths.edges[n_edges]
        reference_level = get_reference_level(cell, part.reference_levels, record)
        rows[n_rows] = cell.first_row + level
        rows[n_rows + 1] = get_offset_row(cell, reference_level, level)
        n_rows += 2 * ((level >= 0) & (level < cell.n_levels))
        edge.cell = local_cell
        edge.reference_level = reference_level
        edge.low = 0
        edge.stop = cell.n_levels
        n_edges += (level == MISSING_CODE) & cell.is_free
    for padding in range(CELLS_PER_PASS):
        rows[n_rows + 2 * padding] = ONE
        rows[n_rows + 2 * padding + 1] = ZERO
    n_passes = max(
        np.uint32(n_rows - segment.first_row + 2 * CELLS_PER_PASS - 2) // np.uint32(2 * CELLS_PER_PASS), np.uint32(1)
    )
    segment.stop_edge = n_edges
    segment.stop_row = segment.first_row + 2 * CELLS_PER_PASS * np.int64(n_passes)
