"""A diagram as flat arrays for kernels, and the traversal that finds a record's reachable nodes."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from .._jit.decorators import entry, inline, kernel
from .diagram import FALSE_NODE, Diagrams, check_size
from .formula import Term


class Layers(NamedTuple):
    """A diagram in which every path from the root to a terminal node visits one node of each layer.

    Node 0 is the infeasible terminal and the other terminals follow it; children precede their parents.
    Layer i holds the nodes `range(bounds[i + 1], bounds[i])`, so the root node is `bounds[0] - 1`.
    """

    cell: np.ndarray  # Per layer, the index of the record cell that it tests.
    n_levels: np.ndarray  # Per layer, the number of levels that a missing value can take.
    bounds: np.ndarray
    first_edge: np.ndarray  # Per node; the edge for level l is `first_edge[node] + l`.
    child: np.ndarray  # Per edge.
    run_stop: np.ndarray  # Per edge, the next level with a different child.


class ReachableSet(NamedTuple):
    """The nodes that one record can reach: those of layer i are `nodes[starts[i]:starts[i + 1]]`."""

    nodes: np.ndarray
    starts: np.ndarray
    slot: np.ndarray  # Per reached node, its index in `nodes`.


def build_layers(diagrams: Diagrams, root: int, cells: Mapping[Term, int]) -> tuple[Layers, list[int]]:
    """Return the diagram `root` with a layer for each variable in `cells`, and its feasible terminal nodes."""
    layer_variables = [(rank, variable) for rank, variable in enumerate(diagrams.order) if variable in cells]
    nodes = [root] if root != FALSE_NODE else []
    tables = []
    n_nodes = n_edges = 0
    for rank, variable in layer_variables:
        n_codes = diagrams.domains[variable].n_codes
        n_nodes = n_nodes + len(nodes)
        n_edges = n_edges + len(nodes) * n_codes
        check_size(n_nodes, n_edges)
        rows = [diagrams.children[node] if diagrams.rank[node] == rank else (node,) * n_codes for node in nodes]
        next_nodes, table = np.unique([FALSE_NODE, *(child for row in rows for child in row)], return_inverse=True)
        tables.append(table[1:].reshape(len(nodes), n_codes))
        nodes = next_nodes[1:].tolist()

    bounds = np.cumsum([1, len(nodes), *(len(table) for table in reversed(tables))])[::-1]
    n_levels = [diagrams.domains[variable].n_levels for _, variable in layer_variables]
    children = [
        np.where(table, table - 1 + first_node, 0) for table, first_node in zip(tables, bounds[2:], strict=True)
    ]
    edge_counts = [[0] * (1 + len(nodes)), *([table.shape[1]] * len(table) for table in reversed(tables))]
    layers = Layers(
        cell=_concatenate_int32([[cells[variable] for _, variable in layer_variables]]),
        n_levels=_concatenate_int32([n_levels]),
        bounds=_concatenate_int32([bounds[:-1]]),
        first_edge=_concatenate_int32([[0], np.cumsum(_concatenate_int32(edge_counts))]),
        child=_concatenate_int32(children[::-1]),
        run_stop=_concatenate_int32(list(map(_compute_run_stops, children, n_levels, strict=True))[::-1]),
    )
    return layers, nodes


def _concatenate_int32(arrays: list) -> np.ndarray:
    return np.concatenate([np.zeros(0), *map(np.ravel, arrays)]).astype(np.int32)


def _compute_run_stops(children: np.ndarray, n_levels: int) -> np.ndarray:
    stops = np.full(children.shape, n_levels)
    is_run_boundary = children[:, : n_levels - 1] != children[:, 1:n_levels]
    stops[:, : n_levels - 1] = np.where(is_run_boundary, np.arange(1, n_levels), n_levels)
    return np.minimum.accumulate(stops[:, ::-1], axis=1)[:, ::-1]


def allocate_reachable_set(*diagrams: Layers) -> ReachableSet:
    """Allocate buffers large enough to traverse any of `diagrams`."""
    n_nodes = max(len(layers.first_edge) for layers in diagrams)
    n_layers = max(len(layers.cell) for layers in diagrams)
    return ReachableSet(np.zeros(n_nodes, np.int32), np.zeros(n_layers + 2, np.int32), np.zeros(n_nodes, np.int32))


@inline
def find_reachable_nodes(layers: Layers, record: np.ndarray, reach: ReachableSet) -> bool:
    """Store in `reach` the nodes on paths consistent with `record`; return whether one is a feasible terminal."""
    nodes = reach.nodes
    slot = reach.slot
    nodes[0] = layers.bounds[0] - 1
    start = 0
    stop = int(nodes[0] != FALSE_NODE)
    for layer in range(len(layers.cell)):
        reach.starts[layer] = start
        observed_code = record[layers.cell[layer]]
        n_reached = stop
        for reach_index in range(start, stop):
            first_edge = layers.first_edge[nodes[reach_index]]
            level = max(observed_code, 0)
            while True:
                child = layers.child[first_edge + level]
                # A stale slot cannot pass this test, so nothing needs clearing between records.
                if child != FALSE_NODE and not (stop <= slot[child] < n_reached and nodes[slot[child]] == child):
                    nodes[n_reached] = child
                    slot[child] = n_reached
                    n_reached += 1
                level = layers.run_stop[first_edge + level]
                if observed_code >= 0 or level >= layers.n_levels[layer]:
                    break
        start = stop
        stop = n_reached
    reach.starts[len(layers.cell)] = start
    reach.starts[len(layers.cell) + 1] = stop
    return stop > start


@entry
def compute_feasibility(layers: Layers, records: np.ndarray, reach: ReachableSet, out: np.ndarray) -> None:
    """Set `out` to whether each of `records` has a feasible completion."""
    for row in range(len(records)):
        out[row] = find_reachable_nodes(layers, records[row], reach)


@entry
def compute_feasible_levels(
    layers: Layers,
    records: np.ndarray,
    rows: np.ndarray,
    cell: int,
    scratch: np.ndarray,
    reach: ReachableSet,
    out: np.ndarray,
) -> None:
    """Set `out` to whether each level of `cell` leaves each of the records at `rows` a feasible completion."""
    own_layer = 0
    while layers.cell[own_layer] != cell:
        own_layer += 1
    for index in range(len(rows)):
        _compute_record_levels(layers, records[rows[index]], own_layer, scratch, reach, out[index])


@kernel
def _compute_record_levels(
    layers: Layers, record: np.ndarray, own_layer: int, scratch: np.ndarray, reach: ReachableSet, out: np.ndarray
) -> None:
    is_complete = True
    for layer in range(len(layers.cell)):
        is_complete &= (record[layers.cell[layer]] >= 0) | (layer == own_layer)
    if not is_complete:
        for layer in range(len(layers.cell)):
            scratch[layers.cell[layer]] = record[layers.cell[layer]]
        for level in range(len(out)):
            scratch[layers.cell[own_layer]] = level
            out[level] = find_reachable_nodes(layers, scratch, reach)
        return
    node = follow_path(layers, record, layers.bounds[0] - 1, 0, own_layer)
    previous_child = FALSE_NODE
    is_feasible = False
    for level in range(len(out)):
        child = layers.child[layers.first_edge[node] + level] if node != FALSE_NODE else FALSE_NODE
        if child != previous_child:
            is_feasible = follow_path(layers, record, child, own_layer + 1, len(layers.cell)) != FALSE_NODE
            previous_child = child
        out[level] = is_feasible


@inline
def follow_path(layers: Layers, record: np.ndarray, node: int, first_layer: int, stop_layer: int) -> int:
    """Return the node that the observed cells of `record` lead to from `node` through these layers."""
    for layer in range(first_layer, stop_layer):
        if node == FALSE_NODE:
            break
        node = layers.child[layers.first_edge[node] + record[layers.cell[layer]]]
    return node
