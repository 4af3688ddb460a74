"""The memory in which kernels work on one household at a time.

A household is one array: its shared cells, then each member's. Part 0 is the shared cells, and
part i the i-th member.
"""

from typing import NamedTuple

import numpy as np

from ..._constraints.layers import ReachableSet, allocate_reachable_set
from ..._jit.logspace import allocate_class_table
from ..._jit.simd import SIMD_WIDTH, pad_width
from .model import Model

CELLS_PER_PASS = 5  # The number of probabilities that can be multiplied without underflow.
N_AUXILIARY_CLASSES = 2  # Auxiliary classes represent the unlikely household classes.
OBSERVED, CURRENT, PROPOSED, ACCEPTED, FIRST_PARTICLE = range(5)  # Rows of `Workspace.cells`.


def _create_record_dtype(*names: str) -> np.dtype:
    return np.dtype([(name, np.int32) for name in names])


# The levels `range(low, stop)` of a missing cell lead from node `source` to node `target`.
_EDGE = _create_record_dtype("source", "target", "cell", "low", "stop", "reference_level")
# A part's segment of each array in `Paths`. Edges from `first_free` on are missing cells that no rule
# reads. Nodes are numbered from the root, and those from `first_terminal_node` on are terminal.
_SEGMENT = _create_record_dtype(
    "first_edge",
    "first_free",
    "stop_edge",
    "first_row",
    "stop_row",
    "first_terminal",
    "stop_terminal",
    "first_terminal_node",
)
EDGE_WORDS = _EDGE.itemsize // 4
SEGMENT_WORDS = _SEGMENT.itemsize // 4


class Paths(NamedTuple):
    """The diagrams restricted to the household's observed cells. Independent of the parameters."""

    parts: np.ndarray
    edges: np.ndarray
    rows: np.ndarray  # For each observed cell, the row of its level and that of its offset.
    terminals: np.ndarray
    reached: np.ndarray  # [members so far, state of the counters]
    memory: np.ndarray  # One row of four-byte words that backs the five arrays above.
    first_words: np.ndarray
    record: np.ndarray  # Scratch space, as are the rest.
    nodes: np.ndarray
    slot: np.ndarray


class PartMessages(NamedTuple):
    """Messages for one part. `forward` and `backward` have a row per node and a block per entry of `blocks`."""

    blocks: np.ndarray  # [0]: every block. [1]: the member classes being evaluated.
    forward: np.ndarray
    backward: np.ndarray
    weights: np.ndarray
    terminal_weights: np.ndarray
    counter: np.ndarray


class HouseholdMessages(NamedTuple):
    """Messages over the whole household. A candidate is a household class listed in `candidates`."""

    candidates: np.ndarray
    shared_mass: np.ndarray  # By class, of the shared cells alone.
    terminal_mass: np.ndarray  # Per terminal node: by class for part 0, and by candidate for members.
    terminal_probability: np.ndarray
    state_mass: np.ndarray  # As `Paths.reached`, by candidate.
    state_probability: np.ndarray
    likelihood: np.ndarray  # By candidate.
    classes: np.ndarray  # By part, the column of its table that was drawn.


class Workspace(NamedTuple):
    """Scratch memory for one household. Each row of `cells` is a version of the household."""

    paths: Paths
    part_messages: PartMessages
    household_messages: HouseholdMessages
    cells: np.ndarray
    level_weights: np.ndarray
    selected: np.ndarray  # The mask of shared cells to resample.
    proposal: np.ndarray
    member_types: np.ndarray
    reach: ReachableSet  # For the diagram of pairs.


def _allocate_paths(model: Model, max_members: int, n_nodes: int) -> Paths:
    n_edges = n_rows = n_terminals = 0
    for part, n_copies in ((model.household, 1), (model.member, max_members)):
        n_runs = len(part.layers.first_edge) + int(np.count_nonzero(np.diff(part.layers.child)))
        n_edges += n_copies * (2 * n_runs + len(part.cells) + 1)
        n_rows += n_copies * 2 * (len(part.cells) + 2 * CELLS_PER_PASS)
        n_terminals += n_copies * int(part.layers.bounds[-1])
    n_parts = max_members + 1
    n_states = len(model.counters.transitions)
    word_counts = SEGMENT_WORDS * n_parts, EDGE_WORDS * n_edges, n_rows, n_terminals, n_parts * n_states
    bounds = np.cumsum([0, *map(pad_width, word_counts)])
    memory = allocate_class_table(1, bounds[-1])
    parts, edges, rows, terminals, reached = (
        memory[0, first:][:count] for first, count in zip(bounds, word_counts, strict=False)
    )
    return Paths(
        parts.view(_SEGMENT),
        edges.view(_EDGE),
        rows.view(np.int32),
        terminals.view(np.int32),
        reached.view(bool)[: len(reached)].reshape(n_parts, n_states),
        memory,
        bounds[:-1],
        np.zeros(len(model.household.cells) + 2 * len(model.member.cells) + len(model.pair_context.caps), np.int16),
        np.zeros(n_nodes, np.int32),
        np.zeros(n_nodes, np.int32),
    )


def allocate_workspace(model: Model, max_members: int, n_particles: int = 0) -> Workspace:
    """Allocate a workspace for households of up to `max_members` members, with `n_particles` extra versions.

    It is sized for the worst case; pages that are never accessed use no physical memory.
    """
    parts = (model.household, model.member)
    n_copies = np.array([1, max_members])
    n_classes = model.n_household_classes + N_AUXILIARY_CLASSES
    n_cells = np.array([len(part.cells) for part in parts])
    n_terminals = np.array([part.layers.bounds[-1] for part in parts])
    n_nodes = max(len(part.layers.first_edge) for part in parts)
    n_states = len(model.counters.transitions)
    width = n_classes * model.member.class_stride
    max_levels = max(part.cells["n_levels"].max(initial=0) for part in parts)
    paths = _allocate_paths(model, max_members, n_nodes)
    part_messages = PartMessages(
        np.tile(np.arange(0, width, SIMD_WIDTH), (2, 1)),
        allocate_class_table(n_nodes, width),
        allocate_class_table(n_nodes, max(model.member.class_stride, model.household.table.shape[1])),
        np.zeros(max(n_classes, max_levels, n_states * n_terminals.max())),
        np.zeros(n_terminals.max()),
        np.zeros(1, np.int64),
    )
    household_messages = HouseholdMessages(
        np.zeros(n_classes, np.int64),
        np.zeros(n_classes),
        np.zeros((len(paths.terminals), n_classes)),
        np.zeros(len(paths.terminals)),
        np.zeros((max_members + 1, n_states, n_classes)),
        np.zeros((max_members + 1, n_states)),
        np.zeros(n_classes),
        np.zeros(max_members + 1, np.int64),
    )
    cells = np.zeros((FIRST_PARTICLE + n_particles, n_copies @ n_cells), np.int16)
    return Workspace(
        paths,
        part_messages,
        household_messages,
        cells,
        np.zeros(max_levels),
        np.zeros(n_cells[0], bool),
        np.zeros(n_cells[0], np.int16),
        np.zeros(max_members, np.int32),
        allocate_reachable_set(model.pair, model.pair_context.counted),
    )
