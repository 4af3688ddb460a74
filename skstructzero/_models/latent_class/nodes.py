"""Diagram nodes as rows of one table of log factors, with one column per class.

The table has the rows `LOG_ONE_ROW`, `LOG_ZERO_ROW` and `WEIGHT_ROW`, then a row for each level of each
column, then nodes and products. A table of counts has the same rows.
"""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from ..._constraints.layers import Layers
from ..._jit.decorators import inline, kernel
from ..._jit.logspace import LOG_ZERO, add_to_block, allocate_class_table, exp, log
from ..._jit.random import split_counts
from ..._jit.simd import SIMD_WIDTH, SimdVector, count_nonzero, load, maximum, splat, store

LOG_ONE_ROW = 0
LOG_ZERO_ROW = 1
WEIGHT_ROW = 2
FIRST_LEVEL_ROW = 3


class Nodes(NamedTuple):
    """Node i is row `first_row + i`, and children precede parents. Edges to the zero terminal are omitted."""

    first_row: int
    first_edge: np.ndarray
    level: np.ndarray  # Per edge, the row of its level, or `LOG_ONE_ROW` if it matches every level.
    child: np.ndarray  # Per edge, the row of its child.

    @property
    def stop_row(self) -> int:
        """The first row after the nodes."""
        return self.first_row + len(self.first_edge) - 1


def allocate_log_table(n_rows: int, width: int) -> np.ndarray:
    """Return a table of log factors with its constant rows initialised."""
    log_factors = allocate_class_table(n_rows, width)
    log_factors[LOG_ZERO_ROW] = LOG_ZERO
    return log_factors


def build_rule_nodes(layers: Layers, level_rows: np.ndarray, first_row: int, *, complement: bool = False) -> Nodes:
    """Return the full diagram, whose mass is P(feasible record), or P(infeasible record) if `complement`."""
    rows = np.append(
        [LOG_ONE_ROW, LOG_ZERO_ROW][:: 1 if complement else -1], first_row + np.arange(layers.bounds[0] - 2)
    )
    n_edges = [[0]]
    levels = []
    children = []
    for layer in reversed(range(len(layers.cell))):
        first, stop = layers.first_edge[layers.bounds[[layer + 1, layer]]]
        child = rows[layers.child[first:stop]].reshape(-1, layers.n_levels[layer])
        level = np.tile(level_rows[layers.cell[layer]] + np.arange(child.shape[1]), (len(child), 1))
        is_stored = child != LOG_ZERO_ROW
        is_redundant = (child == child[:, :1]).all(axis=1)
        level[is_redundant] = LOG_ONE_ROW
        is_stored[is_redundant] = np.arange(child.shape[1]) == 0
        n_edges.append(is_stored.sum(axis=1))
        levels.append(level[is_stored])
        children.append(child[is_stored])
    edges = np.concatenate(n_edges).cumsum(), np.concatenate(levels), np.concatenate(children)
    return Nodes(int(first_row), *(array.astype(np.uint32) for array in edges))


@inline
def _compute_edge_log_mass(
    nodes: Nodes, log_factors: np.ndarray, log_nonresponse: np.ndarray, edge: int, block: int
) -> SimdVector:
    """Return the log probability of taking `edge` and then reaching the accepting terminal node."""
    level = nodes.level[edge]
    return load(log_factors, level, block) + log_nonresponse[level] + load(log_factors, nodes.child[edge], block)


@inline
def compute_edge_probability(
    nodes: Nodes, log_factors: np.ndarray, log_nonresponse: np.ndarray, node_edge: tuple[int, int], block: int
) -> SimdVector:
    """Return P(edge | node) for `node_edge` = (node row, edge). Requires `compute_node_log_masses`."""
    return exp(
        _compute_edge_log_mass(nodes, log_factors, log_nonresponse, node_edge[1], block)
        - load(log_factors, node_edge[0], block)
    )


@kernel
def compute_node_log_masses(nodes: Nodes, log_factors: np.ndarray, log_nonresponse: np.ndarray) -> None:
    """Run the backward pass: set each node's row to its log mass under each class."""
    for node in range(len(nodes.first_edge) - 1):
        first, stop = int(nodes.first_edge[node]), int(nodes.first_edge[node + 1])
        for block in range(0, log_factors.shape[1], SIMD_WIDTH):
            max_log = _compute_edge_log_mass(nodes, log_factors, log_nonresponse, first, block)
            if stop - first > 1:
                for edge in range(first + 1, stop):
                    max_log = maximum(max_log, _compute_edge_log_mass(nodes, log_factors, log_nonresponse, edge, block))
                mass = splat(0.0)
                for edge in range(first, stop):
                    mass += exp(_compute_edge_log_mass(nodes, log_factors, log_nonresponse, edge, block) - max_log)
                max_log += log(mass)
            store(log_factors, nodes.first_row + node, block, max_log)


@kernel
def propagate_counts(
    rng: Generator,
    nodes: Nodes,
    tables: tuple[np.ndarray, np.ndarray],
    log_nonresponse: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """Split each node's counts over its edges by multinomial draws, and add them to the levels and children."""
    log_factors, counts = tables
    for node in range(len(nodes.first_edge) - 2, -1, -1):
        row = nodes.first_row + node
        first = int(nodes.first_edge[node])
        n_edges = nodes.first_edge[node + 1] - first
        for block in range(0, log_factors.shape[1], SIMD_WIDTH):
            node_counts = load(counts, row, block)
            if not count_nonzero(node_counts):
                continue
            if n_edges == 1:
                store(scratch, 0, 0, node_counts)
            else:
                for offset in range(n_edges):
                    store(
                        scratch,
                        offset,
                        0,
                        compute_edge_probability(nodes, log_factors, log_nonresponse, (row, first + offset), block),
                    )
                split_counts(rng, node_counts, scratch, n_edges)
            for offset in range(n_edges):
                add_to_block(counts, nodes.level[first + offset], block, load(scratch, offset, 0))
                add_to_block(counts, nodes.child[first + offset], block, load(scratch, offset, 0))
