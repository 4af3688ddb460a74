"""Draws households from the untruncated model, and stops each as soon as it is infeasible.

A batch is processed one cell at a time, which avoids branch mispredictions and lets independent draws overlap.
"""

from typing import NamedTuple

import numpy as np

from ..._constraints.counters import DEAD_STATE
from ..._constraints.diagram import FALSE_NODE
from ..._constraints.household_arrays import concatenate_ranges
from ..._constraints.households import HouseholdConstraints
from ..._constraints.layers import Layers, ReachableSet, allocate_reachable_set
from ..._constraints.search import are_pairs_feasible
from ..._data.factorized import MISSING_CODE
from ..._jit.decorators import inline, kernel
from ..._jit.logspace import allocate_class_table
from ..._jit.simd import SIMD_WIDTH
from .cdf_tables import CdfDraws, allocate_cdf_draws, build_cdf_table, compute_cdf_width, draw_from_cdf_tables
from .model import UNRELATED, WEIGHT, Model, Part
from .priors import find_allowed_levels
from .runs import get_draw_row

BATCH_SIZE = 1024


class Stage(NamedTuple):
    """The sampling tables of one part, and a log of its draws.

    `cdf_tables[k]` has a CDF table for each cell of class k, and `class_cdf_tables[g]` has one for the classes.
    """

    layer_cells: np.ndarray  # Per layer, the cell of a record that it reads.
    transitions: np.ndarray  # The diagram, in the layout of `_build_transitions`.
    root: int
    is_required: np.ndarray  # Per cell: whether it is drawn even where no rule reads it.
    only_level: np.ndarray  # Per cell: its only allowed level, as for the head's relation, or MISSING_CODE.
    cdf_offsets: np.ndarray
    cdf_tables: np.ndarray
    class_cdf_tables: np.ndarray
    log_entries: np.ndarray  # [class or cell, part drawn]: an index into the flattened table.
    log_household: np.ndarray  # Per part drawn, its household.
    log_size: np.ndarray


class Batch(NamedTuple):
    """Households being drawn. `active` lists those that are unfinished and still feasible."""

    household: Stage
    member: Stage
    members_of_size: np.ndarray
    cells: np.ndarray  # [cell, household]: the shared cells and then the latest member's.
    people: np.ndarray  # Per household, its members' cells, if they are kept.
    household_class: np.ndarray
    n_members: np.ndarray
    terminal: np.ndarray
    state: np.ndarray
    feasible: np.ndarray
    active: np.ndarray
    node: np.ndarray  # This and the next two fields are indexed like `active`.
    reference_level: np.ndarray
    cdf_draws: CdfDraws  # Its rows are columns of the table.
    record: np.ndarray
    reach: ReachableSet


def find_required_cells(model: Model) -> np.ndarray:
    """Return a mask of the record cells that need a value before feasibility can be checked."""
    shared = model.household.cells
    personal = model.member.cells
    is_offset = personal["radius"] > 0
    is_required = np.append(
        shared["non_marginalized"] & shared["is_constrained"], personal["non_marginalized"] | is_offset
    )
    is_required[0] = is_required[
        personal["head_cell"][is_offset | (personal["is_constrained"] & (personal["radius"] == 0))]
    ] = True
    return is_required


def allocate_batch(model: Model, constraints: HouseholdConstraints, *, all_cells: bool) -> Batch:
    """Allocate a batch that draws every cell if `all_cells`, and otherwise only those that determine feasibility."""
    is_required = find_required_cells(model) | all_cells
    members_of_size = constraints.sizes.numbers.astype(np.int64) - (constraints.head is not None)
    n_shared = model.member.first_cell
    max_members = int(members_of_size.max())
    shared_layers, member_layers = constraints.get_layers_for_cells(np.flatnonzero(is_required).tolist())
    n_personal = len(is_required) - n_shared
    index_fields = ("household_class", "n_members", "terminal", "state", "active", "node", "reference_level")
    return Batch(
        household=_build_stage(model, model.household, shared_layers, is_required, 1),
        member=_build_stage(model, model.member, member_layers, is_required, max_members),
        members_of_size=members_of_size,
        cells=np.zeros((len(is_required), BATCH_SIZE), np.uint16),
        people=np.zeros((BATCH_SIZE, max_members * n_personal * (all_cells or model.has_pairs)), np.int16),
        feasible=np.zeros(BATCH_SIZE, bool),
        cdf_draws=allocate_cdf_draws(BATCH_SIZE),
        record=np.zeros(len(is_required) + n_personal + len(model.pair_context.caps), np.int16),
        reach=allocate_reachable_set(model.pair, model.pair_context.counted),
        **{name: np.zeros(BATCH_SIZE, np.uint32) for name in index_fields},
    )


def _build_stage(model: Model, part: Part, layers: Layers, is_required: np.ndarray, max_copies: int) -> Stage:
    widths = [compute_cdf_width(n_rows) for n_rows in part.cells["n_rows"]]
    n_classes = model.n_household_classes if part is model.household else part.n_classes
    only_level = np.array([_find_only_level(part, cell) for cell in range(len(part.cells))], int)
    n_drawn = np.count_nonzero(
        only_level[layers.cell[layers.cell >= part.first_cell] - part.first_cell] == MISSING_CODE
    )
    return Stage(
        layers.cell,
        *_build_transitions(layers, is_required),
        is_required[part.first_cell :][: len(part.cells)],
        only_level,
        np.cumsum([0, *widths]),
        allocate_class_table(part.table.shape[1], sum(widths)),
        allocate_class_table(model.n_household_classes, compute_cdf_width(n_classes)),
        np.zeros((1 + n_drawn, BATCH_SIZE * max_copies), np.uint32),
        np.zeros(BATCH_SIZE * max_copies, np.uint32),
        np.zeros(1, np.int64),
    )


def _build_transitions(layers: Layers, is_required: np.ndarray) -> tuple[np.ndarray, int]:
    """Return the diagram as a branch-free transition array, and the position of its root node.

    A node is identified by its position, which is odd if the cell is counted there. The following entries are its
    children, then "infeasible" for an out-of-range offset. A terminal node's own entry is its node number. Position
    0 is "infeasible" and leads only to itself.
    """
    n_edges = np.diff(layers.first_edge)
    n_terminals = layers.bounds[-1]
    is_forced = np.repeat(is_required[layers.cell][::-1], np.diff(layers.bounds[::-1]))
    is_tested = layers.run_stop[layers.first_edge[n_terminals:-1]] < n_edges[n_terminals:]
    lengths = 2 * (np.append(n_edges.max(), n_edges[1:]) // 2 + 2)
    position = np.cumsum(lengths) - lengths + np.append(np.zeros(n_terminals, int), is_forced | is_tested)
    transitions = np.zeros(lengths.sum(), np.uint32)
    transitions[concatenate_ranges(position + 1, n_edges)] = position[layers.child]
    transitions[position[:n_terminals]] = np.arange(n_terminals)
    return transitions, int(position[layers.bounds[0] - 1])


def _find_only_level(part: Part, cell: int) -> int:
    levels = np.flatnonzero(find_allowed_levels(part, cell))
    return int(levels[0]) if len(levels) == 1 and part.cells[cell]["radius"] == UNRELATED else MISSING_CODE


@kernel
def build_cdf_tables(model: Model, draw: int, batch: Batch) -> None:
    """Build the CDF tables of `batch` for `draw`."""
    n_classes = model.n_household_classes
    for is_member in range(2):
        part, stage = (model.member, batch.member) if is_member else (model.household, batch.household)
        draw_row = get_draw_row(part, draw)
        cdf_offsets = stage.cdf_offsets
        for household_class in range(n_classes if is_member else 1):
            first, count = (household_class * part.class_stride, part.n_classes) if is_member else (0, n_classes)
            build_cdf_table(
                part.table[draw_row + WEIGHT, first : first + count], stage.class_cdf_tables[household_class]
            )
            for cell in range(len(stage.is_required)):
                first_row = draw_row + part.cells[cell].first_row
                for class_index in range(
                    first, first + count if stage.is_required[cell] or part.cells[cell].is_constrained else 0
                ):
                    weights = part.table[first_row : first_row + part.cells[cell].n_rows, class_index]
                    build_cdf_table(weights, stage.cdf_tables[class_index, cdf_offsets[cell] : cdf_offsets[cell + 1]])


@kernel
def _draw_part(part: Part, stage: Stage, batch: Batch, n_active: int, n_classes: int) -> None:
    """Draw the part's class and cells for each active household, and store its terminal node in `batch.node`."""
    active = batch.active
    node = batch.node
    column = batch.cdf_draws.rows
    outcomes = batch.cdf_draws.outcomes
    transitions = stage.transitions
    household_class = batch.household_class
    root = stage.root
    class_stride = part.class_stride
    width = part.table.shape[1]
    for index in range(n_active):
        column[index] = household_class[active[index]]
    draw_from_cdf_tables(batch.cdf_draws, n_active, stage.class_cdf_tables, 0, n_classes)
    n_logged = stage.log_size[0]
    n_drawn = 0
    entries = stage.log_entries[0, n_logged:]
    household_indices = stage.log_household[n_logged:]
    for index in range(n_active):
        column[index] = column[index] * class_stride + outcomes[index]
        node[index] = root
        entries[index] = WEIGHT * width + column[index]
        household_indices[index] = active[index]

    for record_cell in stage.layer_cells:
        values = batch.cells[record_cell]
        local_cell = record_cell - part.first_cell
        if local_cell < 0:
            for index in range(n_active):
                node[index] = transitions[node[index] + 1 + values[active[index]]]
            continue
        if stage.only_level[local_cell] == MISSING_CODE:
            n_drawn += 1
            _draw_cell(part, stage, batch, local_cell, stage.log_entries[n_drawn, n_logged : n_logged + n_active])
        else:
            for index in range(n_active):
                outcomes[index] = stage.only_level[local_cell]
        for index in range(n_active):
            node[index] = transitions[node[index] + 1 + outcomes[index]]
        for index in range(n_active if batch.people.shape[1] or not part.first_cell else 0):
            values[active[index]] = outcomes[index]
    for index in range(n_active):
        node[index] = transitions[node[index]]
    stage.log_size[0] = n_logged + n_active


@inline
def _draw_cell(part: Part, stage: Stage, batch: Batch, local_cell: int, entries: np.ndarray) -> None:
    """Draw a cell for each active household, log it in `entries`, and store its level in `outcomes`."""
    active = batch.active
    node = batch.node
    column = batch.cdf_draws.rows
    outcomes = batch.cdf_draws.outcomes
    reference_levels = batch.reference_level
    cell = part.cells[local_cell]
    n_active = len(entries)
    width = part.table.shape[1]
    n_levels = cell.n_levels
    first_row = cell.first_row
    draw_from_cdf_tables(batch.cdf_draws, n_active, stage.cdf_tables, stage.cdf_offsets[local_cell], cell.n_rows)
    for index in range(n_active):  # Where no rule reads the cell, the count goes to the unused row ZERO.
        entries[index] = (first_row + outcomes[index]) * (node[index] & 1) * width + column[index]
    if cell.radius != UNRELATED:
        heads = batch.cells[cell.head_cell]
        shift = n_levels + cell.radius
        for index in range(n_active):
            reference_levels[index] = heads[active[index]] - shift
        for index in range(n_active):  # Unsigned, so that a negative level also exceeds the last level.
            outcomes[index] = min(
                np.uint32(outcomes[index] + (outcomes[index] >= n_levels) * reference_levels[index]),
                np.uint32(n_levels),
            )


@kernel
def draw_batch(model: Model, batch: Batch, count: int) -> None:
    """Draw `count` households, set `batch.feasible`, and log the draws in the stages."""
    active = batch.active
    node = batch.node
    terminal = batch.terminal
    state = batch.state
    feasible = batch.feasible
    after = model.counters.transitions
    accepts = model.counters.is_accepting
    alive = model.counters.can_accept
    members_of_size = batch.members_of_size
    sizes = batch.cells[0]
    n_members = batch.n_members
    household_class = batch.household_class
    column = batch.cdf_draws.rows
    batch.household.log_size[0] = batch.member.log_size[0] = 0
    for household_index in range(count):
        active[household_index] = household_index
        household_class[household_index] = 0
        state[household_index] = 0
        feasible[household_index] = False
    _draw_part(model.household, batch.household, batch, count, model.n_household_classes)
    for household_index in range(count):
        household_class[household_index] = column[household_index]
        terminal[household_index] = max(node[household_index] - 1, 0)
        n_members[household_index] = members_of_size[sizes[household_index]]
    n_active = count
    n_drawn = 0
    while n_active:
        n_active = _compact_active(batch, n_active)
        for index in range(n_active):
            household_index = active[index]
            finished = n_members[household_index] == n_drawn
            feasible[household_index] = finished & accepts[terminal[household_index], state[household_index]]
            node[index] = alive[terminal[household_index], state[household_index]] & ~finished
        n_active = _compact_active(batch, n_active)
        _draw_part(model.member, batch.member, batch, n_active, model.member.n_classes)
        for index in range(n_active if after.shape[1] else 0):
            next_state = after[state[active[index]], max(node[index] - 1, 0)]
            state[active[index]] = max(next_state, 0)
            node[index] = node[index] * (next_state != DEAD_STATE)
        if batch.people.shape[1]:
            _store_member(model, batch, n_active, n_drawn)
        n_drawn += 1


@inline
def _compact_active(batch: Batch, n_active: int) -> int:
    """Remove the households whose node is `FALSE_NODE`, and return the number that remain."""
    active = batch.active
    node = batch.node
    n_kept = 0
    for index in range(n_active):
        active[n_kept] = active[index]
        n_kept += node[index] != FALSE_NODE
    return n_kept


@kernel
def _store_member(model: Model, batch: Batch, n_active: int, member: int) -> None:
    """Copy each active household's latest member to `batch.people`, and check the `other.` rules."""
    n_shared = model.member.first_cell
    width = len(model.member.cells)
    for index in range(n_active):
        household_index = batch.active[index]
        people = batch.people[household_index, : (member + 1) * width]
        for cell in range(width):
            people[member * width + cell] = batch.cells[n_shared + cell, household_index]
        # Counts are known only once the last member is drawn.
        is_checkable = not len(model.pair_context.caps) or member + 1 == batch.n_members[household_index]
        if model.has_pairs and member and is_checkable and batch.node[index] != FALSE_NODE:
            for cell in range(n_shared):
                batch.record[cell] = batch.cells[cell, household_index]
            batch.node[index] *= are_pairs_feasible(
                model.pair, model.pair_context, batch.record, people, member, batch.reach
            )


@kernel
def augment_infeasible(
    model: Model, batch: Batch, limits: tuple[int, int], counts: tuple[np.ndarray, np.ndarray]
) -> tuple[int, int]:
    """Draw until `limits[0]` households are feasible, and add the infeasible ones to `counts`.

    Stop early after `limits[1]` households. Return the numbers of feasible and of drawn households.
    """
    n_requested, max_draws = limits
    n_feasible = 0
    n_drawn = 0
    feasible = batch.feasible
    while n_feasible < n_requested and n_drawn < max_draws:
        count = min(BATCH_SIZE, SIMD_WIDTH + (n_requested - n_feasible) * (n_drawn + 1) // (n_feasible + 1))
        draw_batch(model, batch, count)
        for household_index in range(count):
            is_surplus = n_feasible == n_requested
            n_drawn += not is_surplus
            n_feasible += feasible[household_index] and not is_surplus
            feasible[household_index] |= is_surplus
        for stage, table in ((batch.household, counts[0]), (batch.member, counts[1])):
            is_augmented = stage.log_household[: stage.log_size[0]]
            for index in range(len(is_augmented)):
                is_augmented[index] = not feasible[is_augmented[index]]
            for row in range(len(stage.log_entries)):
                entries = stage.log_entries[row]
                for index in range(len(is_augmented)):
                    table[entries[index]] += is_augmented[index]
    return n_feasible, n_drawn
