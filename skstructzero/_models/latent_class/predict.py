"""Kernels that fill and score records under fixed parameters.

The classes of several draws may be concatenated in one table: their mixture is the posterior
predictive distribution.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from ..._jit.decorators import entry, inline, kernel
from ..._jit.logspace import exp
from ..._jit.random import draw_counter, draw_uniform
from ..._jit.simd import (
    SIMD_WIDTH,
    count_nonzero,
    draw_uniform_vector,
    get_lane,
    load,
    reduce_max,
    reduce_sum,
    splat,
    store,
    where,
)
from .classes import accumulate_weights, compute_lane_cdf, draw_class, sum_factors
from .factors import Factors
from .nodes import LOG_ONE_ROW, Nodes, compute_edge_probability, compute_node_log_masses

_MIN_CLASS_PROBABILITY = 1e-9  # A smaller posterior class probability is lost in float32 sums.
_MIN_EDGE_PROBABILITY = 1e-25  # A smaller value times a weight would be subnormal, which is slow.


class Mixture(NamedTuple):
    """A table of log factors, the column and level of each level row, and scratch space."""

    log_factors: np.ndarray
    log_nonresponse: np.ndarray
    edge_probabilities: np.ndarray  # A cache of P(edge | node) for the first edges. The last row is scratch space.
    column: np.ndarray  # Per level row.
    level: np.ndarray  # Per level row.
    messages: np.ndarray  # The record's class weights, then the forward message of each node of a subdiagram.
    blocks: np.ndarray  # The first class index of each SIMD block.
    active_blocks: np.ndarray
    frontier: np.ndarray
    frontier_index: np.ndarray
    counter: np.ndarray


@entry
def draw_missing_cells(
    rng: Generator, factors: Factors, mixture: Mixture, records: np.ndarray, n_replicates: int
) -> None:
    """Draw each record's class, then a path through each subdiagram (the paper's step 8, without rejection).

    If `n_replicates` is positive, `records` has so many copies of each, and all records read the same random numbers.
    """
    messages = mixture.messages
    counter = mixture.counter
    first_counter = counter[0] = draw_counter(rng)
    n_copies = max(n_replicates, 1)
    _cache_edge_probabilities(factors.subdiagrams, mixture)
    for record in range(len(factors.rows)):
        accumulate_weights(messages, 0, sum_factors(mixture.log_factors, factors.rows, record, messages, 0))
        lane_cdf = compute_lane_cdf(messages, 0)
        for copy in range(n_copies):
            counter[0] = first_counter + (copy << 32) if n_replicates else counter[0] + 1
            uniforms = draw_uniform_vector(counter[0])
            k = draw_class(messages, 0, lane_cdf, reduce_max(lane_cdf) * get_lane(uniforms, 0), get_lane(uniforms, 1))
            _draw_paths(factors, mixture, record, k, records, record * n_copies + copy)


@inline
def _draw_paths(factors: Factors, mixture: Mixture, record: int, k: int, records: np.ndarray, output_row: int) -> None:
    subdiagrams = factors.subdiagrams
    counter = mixture.counter
    block = mixture.blocks[k // SIMD_WIDTH : k // SIMD_WIDTH + 1]
    for layer in range(factors.rows.shape[1]):
        row = np.int64(factors.rows[record, layer])
        while row >= subdiagrams.first_row:
            threshold = draw_uniform(counter)
            (drawn_edge, stop) = _get_edge_range(subdiagrams, row)
            for edge in range(drawn_edge, stop):
                probability = mixture.edge_probabilities[_fetch_edge_row(subdiagrams, mixture, (row, edge), block), k]
                drawn_edge = edge if (threshold >= 0) & (probability > 0) else drawn_edge
                threshold -= probability
            row = _write_level(subdiagrams, drawn_edge, mixture, records, output_row)


@entry
def compute_log_densities(factors: Factors, mixture: Mixture, out: np.ndarray) -> None:
    """Write the log probability of each record's observed cells to `out`."""
    compute_node_log_masses(factors.subdiagrams, mixture.log_factors, mixture.log_nonresponse)
    for record in range(len(out)):
        max_log, mass = _compute_class_weights(factors, mixture, record)
        out[record] = max_log + math.log(np.float64(mass))


@entry
def fill_conditional_modes(factors: Factors, mixture: Mixture, records: np.ndarray) -> None:
    """Set each missing cell, in layer order, to its mode given the observed and already filled cells."""
    subdiagrams = factors.subdiagrams
    messages = mixture.messages
    _cache_edge_probabilities(subdiagrams, mixture)
    for record in range(len(records)):
        blocks = mixture.active_blocks[
            : _prune_blocks(mixture, mixture.blocks, _compute_class_weights(factors, mixture, record)[1])
        ]
        for layer in range(factors.rows.shape[1]):
            row = np.int64(factors.rows[record, layer])
            while row >= subdiagrams.first_row:
                modal_edge, stop = _get_edge_range(subdiagrams, row)
                if stop - modal_edge > 1:
                    modal_edge, probability = _find_modal_edge(subdiagrams, mixture, row, blocks)
                    cache_row = _fetch_edge_row(subdiagrams, mixture, (row, modal_edge), blocks)
                    for block in blocks:
                        store(
                            messages,
                            0,
                            block,
                            load(messages, 0, block) * load(mixture.edge_probabilities, cache_row, block),
                        )
                    blocks = mixture.active_blocks[: _prune_blocks(mixture, blocks, probability)]
                row = _write_level(subdiagrams, modal_edge, mixture, records, record)


@entry
def compute_missing_probabilities(factors: Factors, mixture: Mixture, offsets: np.ndarray, out: np.ndarray) -> None:
    """Add the probability of level l in cell (record, column) to `out[offsets[record, column] + l]`."""
    subdiagrams = factors.subdiagrams
    messages = mixture.messages
    frontier = mixture.frontier
    frontier_index = mixture.frontier_index
    _cache_edge_probabilities(subdiagrams, mixture)
    for record in range(len(offsets)):
        blocks = mixture.active_blocks[
            : _prune_blocks(mixture, mixture.blocks, _compute_class_weights(factors, mixture, record)[1])
        ]
        for layer in range(factors.rows.shape[1]):
            frontier[0] = factors.rows[record, layer]
            index = 0
            frontier_size = int(frontier[0] >= subdiagrams.first_row)
            while index < frontier_size:  # Breadth first, so a node's message is complete when it is visited.
                for edge in range(*_get_edge_range(subdiagrams, frontier[index])):
                    child = subdiagrams.child[edge]
                    level = subdiagrams.level[edge]
                    cache_row = _fetch_edge_row(subdiagrams, mixture, (frontier[index], edge), blocks)
                    out_index = offsets[record, mixture.column[level]] + mixture.level[level]
                    out[out_index] += _compute_edge_marginal(mixture, index, cache_row, blocks)
                    if child == LOG_ONE_ROW:
                        continue
                    is_new = not (frontier_index[child] < frontier_size and frontier[frontier_index[child]] == child)
                    if is_new:
                        frontier[frontier_size] = child
                        frontier_index[child] = frontier_size
                        frontier_size += 1
                    for block in blocks:
                        message = load(messages, index, block) * load(mixture.edge_probabilities, cache_row, block)
                        store(
                            messages,
                            frontier_index[child],
                            block,
                            message if is_new else message + load(messages, frontier_index[child], block),
                        )
                index += 1


@inline
def _get_edge_range(subdiagrams: Nodes, row: int) -> tuple[int, int]:
    node = row - subdiagrams.first_row
    return int(np.int64(subdiagrams.first_edge[node])), int(np.int64(subdiagrams.first_edge[node + 1]))


@kernel
def _cache_edge_probabilities(subdiagrams: Nodes, mixture: Mixture) -> None:
    """Fill the edge probability cache. Nodes are numbered in order of first use, so frequent ones come first."""
    compute_node_log_masses(subdiagrams, mixture.log_factors, mixture.log_nonresponse)
    for row in range(subdiagrams.first_row, len(mixture.log_factors)):
        first, stop = _get_edge_range(subdiagrams, row)
        for edge in range(first, min(stop, len(mixture.edge_probabilities) - 1)):
            _store_edge_probability(subdiagrams, mixture, (row, edge), mixture.blocks, edge)


@inline
def _fetch_edge_row(subdiagrams: Nodes, mixture: Mixture, node_edge: tuple[int, int], blocks: np.ndarray) -> int:
    """Return the row of the edge probability cache that holds `blocks` of `node_edge`, valid until the next call."""
    scratch_row = len(mixture.edge_probabilities) - 1
    if node_edge[1] >= scratch_row:
        _store_edge_probability(subdiagrams, mixture, node_edge, blocks, scratch_row)
    return min(node_edge[1], scratch_row)


@inline
def _store_edge_probability(
    subdiagrams: Nodes, mixture: Mixture, node_edge: tuple[int, int], blocks: np.ndarray, row: int
) -> None:
    for block in blocks:
        probability = compute_edge_probability(
            subdiagrams, mixture.log_factors, mixture.log_nonresponse, node_edge, block
        )
        store(mixture.edge_probabilities, row, block, where(probability > _MIN_EDGE_PROBABILITY, probability, 0.0))


@inline
def _compute_edge_marginal(mixture: Mixture, source: int, cache_row: int, blocks: np.ndarray) -> float:
    probability = splat(0.0)
    for block in blocks:
        probability += load(mixture.messages, source, block) * load(mixture.edge_probabilities, cache_row, block)
    return reduce_sum(probability)


@inline
def _find_modal_edge(subdiagrams: Nodes, mixture: Mixture, row: int, blocks: np.ndarray) -> tuple[int, float]:
    modal_edge = _get_edge_range(subdiagrams, row)[0]
    max_probability = 0.0
    cumulative = 0.0
    for edge in range(*_get_edge_range(subdiagrams, row)):
        probability = _compute_edge_marginal(
            mixture, 0, _fetch_edge_row(subdiagrams, mixture, (row, edge), blocks), blocks
        )
        if probability > max_probability:
            modal_edge = edge
            max_probability = probability
        cumulative += probability
        if max_probability > 1.0 - cumulative:  # No remaining level can exceed the maximum.
            break
    return modal_edge, max_probability


@inline
def _write_level(subdiagrams: Nodes, edge: int, mixture: Mixture, records: np.ndarray, record: int) -> int:
    """Write the level of `edge` to its cell of `records`, and return the row of the edge's child."""
    records[record, mixture.column[subdiagrams.level[edge]]] = mixture.level[subdiagrams.level[edge]]
    return int(subdiagrams.child[edge])


@kernel
def _compute_class_weights(factors: Factors, mixture: Mixture, record: int) -> tuple[float, float]:
    """Write the record's scaled class weights to `messages[0]`. Return the log scale and their sum."""
    messages = mixture.messages
    mass = splat(0.0)
    max_log = sum_factors(mixture.log_factors, factors.rows, record, messages, 0)
    for block in range(0, messages.shape[1], SIMD_WIDTH):
        store(messages, 0, block, exp(load(messages, 0, block) - max_log))
        mass += load(messages, 0, block)
    return max_log, reduce_sum(mass)


@inline
def _prune_blocks(mixture: Mixture, blocks: np.ndarray, mass: float) -> int:
    """Divide `messages[0]` by `mass`, list the non-negligible `blocks` in `active_blocks`, and return their count."""
    n_active = 0
    scale = 1 / max(mass, 1e-30)
    for block in blocks:
        weights = load(mixture.messages, 0, block)
        is_significant = weights > _MIN_CLASS_PROBABILITY / scale
        store(mixture.messages, 0, block, where(is_significant, weights, 0.0) * scale)
        mixture.active_blocks[n_active] = block
        n_active += count_nonzero(is_significant) > 0
    return n_active
