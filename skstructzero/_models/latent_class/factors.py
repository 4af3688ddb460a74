"""Expresses each record's log-likelihood as a sum of rows of the log factor table.

An observed cell is the row of its level. Fixing the observed cells leaves a diagram over the
missing cells, which is split wherever all its paths meet. The subdiagrams are independent given the
class, and records share them through one hash-consed store, so there are few.
"""

from typing import NamedTuple

import numpy as np

from ..._constraints.layers import Layers, ReachableSet, allocate_reachable_set, find_reachable_nodes
from ..._data.factorized import MISSING_CODE
from ..._jit.decorators import entry, inline, kernel
from ..._jit.simd import hash_counter
from .nodes import LOG_ONE_ROW, LOG_ZERO_ROW, Nodes


class Factors(NamedTuple):
    """`rows[record, layer]` is an observed level, the root of a subdiagram, or `LOG_ONE_ROW` inside one."""

    rows: np.ndarray
    subdiagrams: Nodes


class _NodeStore(NamedTuple):
    nodes: Nodes  # With spare capacity.
    size: np.ndarray
    buckets: np.ndarray  # An open-addressing hash table of 1-based node indices.
    node_rows: np.ndarray  # Per diagram node, the row of its restriction to the current record.


def factorise_records(layers: Layers, records: np.ndarray, level_rows: np.ndarray, first_row: int) -> Factors:
    """Return the factors of `records`, which must be feasible, with subdiagram rows numbered from `first_row`."""
    rows = np.empty((len(records), len(layers.cell)), np.uint32)
    capacity = 2 ** int(np.log2(len(layers.child) + min(records.size, 30_000)) + 1)
    while True:
        first_edge, level, child = np.zeros((3, capacity + 1), np.uint32)
        store = _NodeStore(
            Nodes(int(first_row), first_edge, level, child),
            np.zeros(1, np.int64),
            np.zeros(2 * capacity, np.uint32),
            np.zeros(len(layers.first_edge), np.int64),
        )
        if _factorise_records(layers, records, level_rows, store, allocate_reachable_set(layers), rows):
            n_nodes = store.size[0]
            used_arrays = first_edge[: n_nodes + 1], level[: first_edge[n_nodes]], child[: first_edge[n_nodes]]
            return Factors(rows, Nodes(int(first_row), *(array.copy() for array in used_arrays)))
        capacity *= 8


@entry
def _factorise_records(
    layers: Layers,
    records: np.ndarray,
    level_rows: np.ndarray,
    store: _NodeStore,
    reach: ReachableSet,
    rows: np.ndarray,
) -> bool:
    """Fill `rows` and `store`. Return False if the capacity of `store` is exceeded."""
    store.node_rows[0] = LOG_ZERO_ROW
    for record in range(len(records)):
        if store.nodes.first_edge[store.size[0]] + len(layers.child) >= len(store.nodes.child):
            return False
        find_reachable_nodes(layers, records[record], reach)
        _split_diagram(layers, records[record], level_rows, store, reach, rows[record])
    return True


@kernel
def _split_diagram(
    layers: Layers, record: np.ndarray, level_rows: np.ndarray, store: _NodeStore, reach: ReachableSet, rows: np.ndarray
) -> None:
    """Write one record's factors to `rows`, splitting its diagram at each layer where all paths meet."""
    node_rows = store.node_rows
    node_rows[1] = LOG_ONE_ROW
    root_layer = 0  # The root layer of the current subdiagram.
    for layer in range(len(layers.cell) - 1, -1, -1):
        code = record[layers.cell[layer]]
        first_level = level_rows[layers.cell[layer]]
        rows[layer] = first_level + code if 0 <= code < layers.n_levels[layer] else LOG_ONE_ROW
        if code == MISSING_CODE:
            root_layer = layer
        common_row = LOG_ZERO_ROW
        paths_meet = True
        for index in range(reach.starts[layer], reach.starts[layer + 1]):
            node = reach.nodes[index]
            first_edge = layers.first_edge[node]
            if code == MISSING_CODE:
                node_rows[node] = _intern_node(
                    store, layers.child[first_edge : first_edge + layers.n_levels[layer]], first_level
                )
            else:
                node_rows[node] = node_rows[layers.child[first_edge + code]]
            if node_rows[node] != LOG_ZERO_ROW:
                paths_meet &= common_row == LOG_ZERO_ROW or common_row == node_rows[node]
                common_row = node_rows[node]
        if paths_meet and common_row != LOG_ONE_ROW:
            rows[root_layer] = common_row
            for index in range(reach.starts[layer], reach.starts[layer + 1]):
                if node_rows[reach.nodes[index]] != LOG_ZERO_ROW:
                    node_rows[reach.nodes[index]] = LOG_ONE_ROW


@inline
def _intern_node(store: _NodeStore, children: np.ndarray, first_level: int) -> int:
    """Return the row of the node whose edges lead to the restrictions of `children`, inserting it if it is new."""
    nodes = store.nodes
    n_nodes = store.size[0]
    first = stop = np.int64(nodes.first_edge[n_nodes])
    digest = 0
    for level in range(len(children)):
        child = store.node_rows[children[level]]
        nodes.level[stop] = first_level + level
        nodes.child[stop] = child
        if child != LOG_ZERO_ROW:
            digest = digest * 1_000_003 + (child << 20) + first_level + level
            stop += 1
    if stop == first:
        return LOG_ZERO_ROW
    bucket = hash_counter(digest) & (len(store.buckets) - 1)
    while store.buckets[bucket]:
        node = store.buckets[bucket] - 1
        candidate_first = np.int64(nodes.first_edge[node])
        is_equal = nodes.first_edge[node + 1] - candidate_first == stop - first
        for offset in range(stop - first if is_equal else 0):
            is_equal &= nodes.level[candidate_first + offset] == nodes.level[first + offset]
            is_equal &= nodes.child[candidate_first + offset] == nodes.child[first + offset]
        if is_equal:
            return nodes.first_row + node
        bucket = (bucket + 1) & (len(store.buckets) - 1)
    store.buckets[bucket] = store.size[0] = n_nodes + 1
    nodes.first_edge[n_nodes + 1] = stop
    return nodes.first_row + n_nodes
