"""The likelihood and exact completion of a traced household, in time linear in its size.

Given the class and the shared cells that members depend on, members interact only through the counters. A forward
pass over the counter states marginalizes each member's class and missing cells, and a backward pass draws them. The
caller enforces `other.` rules.
"""

import math

import numpy as np

from ..._constraints.counters import DEAD_STATE
from ..._jit.decorators import inline, kernel
from ..._jit.random import draw_index
from ..._jit.simd import SIMD_WIDTH, load, reduce_sum
from .messages import MIN_MASS, ClassRange, accumulate_probabilities, compute_terminal_masses, draw_part
from .model import NO_CELL, Model
from .paths import count_members, get_first_cell
from .workspace import Workspace

_MEMBERS_PER_SCALE = 4
_MIN_STATE_MASS = 1e-150


@kernel
def compute_shared_likelihood(model: Model, draw: int, workspace: Workspace) -> float:
    """Store scaled P(class, shared cells) in `household_messages.shared_mass`, and return the log scale factor."""
    segment = workspace.paths.parts[0]
    household_messages = workspace.household_messages
    n_classes = model.n_household_classes
    log_scale = compute_terminal_masses(
        model.household,
        draw,
        segment,
        workspace.part_messages.blocks[0, : (n_classes + SIMD_WIDTH - 1) // SIMD_WIDTH],
        workspace,
    )
    forward = workspace.part_messages.forward
    terminal_mass = household_messages.terminal_mass
    shared_mass = household_messages.shared_mass
    for terminal in range(segment.stop_terminal):
        node = segment.first_terminal_node + terminal
        for household_class in range(n_classes):
            terminal_mass[terminal, household_class] = max(forward[node, household_class], np.float32(MIN_MASS))
            shared_mass[household_class] = terminal_mass[terminal, household_class] + (
                shared_mass[household_class] if terminal else 0.0
            )
    return log_scale


@inline
def _get_count_factor(model: Model, draw: int, size: int, terminal_id: int, household_class: int) -> float:
    """Return the reciprocal of the class's normalizer under count truncation."""
    truncation = model.count_truncation
    return 1.0 if truncation.cell == NO_CELL else truncation.factors[draw, size, terminal_id, household_class]


@kernel
def compute_member_likelihood(model: Model, draw: int, size: int, n_candidates: int, workspace: Workspace) -> float:
    """Store scaled P(class, household) in `household_messages.likelihood`, and return the members' log scale factor.

    Covers the first `n_candidates` classes of `household_messages.candidates`. Call `compute_shared_likelihood` first.
    """
    household_messages = workspace.household_messages
    paths = workspace.paths
    counters = model.counters
    forward = workspace.part_messages.forward
    terminals = paths.terminals
    reached = paths.reached
    terminal_mass = household_messages.terminal_mass
    state_mass = household_messages.state_mass
    candidates = household_messages.candidates
    n_states = len(counters.transitions)
    class_stride = model.member.class_stride
    n_blocks = 0
    log_scale = 0.0
    for candidate in range(n_candidates):
        state_mass[0, 0, candidate] = 1.0
        household_messages.likelihood[candidate] = 0.0
        for block in range(0, class_stride, SIMD_WIDTH):
            workspace.part_messages.blocks[1, n_blocks] = candidates[candidate] * class_stride + block
            n_blocks += 1
    blocks = workspace.part_messages.blocks[1, :n_blocks]
    for part in range(1, size + 1):
        segment = paths.parts[part]
        log_scale += compute_terminal_masses(model.member, draw, segment, blocks, workspace)
        for state in range(n_states):
            for candidate in range(n_candidates if reached[part, state] else 0):
                state_mass[part, state, candidate] = 0.0
        for terminal in range(segment.first_terminal, segment.stop_terminal):
            node = segment.first_terminal_node + terminal - segment.first_terminal
            for candidate in range(n_candidates):
                class_sum = load(forward, node, candidate * class_stride)
                for block in range(SIMD_WIDTH, class_stride, SIMD_WIDTH):
                    class_sum += load(forward, node, candidate * class_stride + block)
                terminal_mass[terminal, candidate] = max(reduce_sum(class_sum), np.float32(MIN_MASS))
            for state in range(n_states):
                next_state = counters.transitions[state, terminals[terminal]]
                for candidate in range(n_candidates if reached[part - 1, state] and next_state != DEAD_STATE else 0):
                    state_mass[part, next_state, candidate] += (
                        state_mass[part - 1, state, candidate] * terminal_mass[terminal, candidate]
                    )
        if part % _MEMBERS_PER_SCALE == 0:
            log_scale += _rescale_masses(n_candidates, reached[part], state_mass[part])

    for terminal in range(paths.parts[0].stop_terminal):
        for state in range(n_states):
            for candidate in range(
                n_candidates if reached[size, state] and counters.is_accepting[terminals[terminal], state] else 0
            ):
                household_messages.likelihood[candidate] += (
                    terminal_mass[terminal, candidates[candidate]]
                    * _get_count_factor(model, draw, size, terminals[terminal], candidates[candidate])
                    * state_mass[size, state, candidate]
                )
    return log_scale


@kernel
def compute_class_likelihoods(
    model: Model, draw: int, size: int, classes: ClassRange, workspace: Workspace
) -> tuple[float, float]:
    """Compute the likelihood of each of `classes`, and return their scaled sum and the log scale factor."""
    n_candidates = classes[1] - classes[0]
    mass = 0.0
    for candidate in range(n_candidates):
        workspace.household_messages.candidates[candidate] = classes[0] + candidate
    log_scale = compute_shared_likelihood(model, draw, workspace) + compute_member_likelihood(
        model, draw, size, n_candidates, workspace
    )
    for candidate in range(n_candidates):
        mass += workspace.household_messages.likelihood[candidate]
    return mass, log_scale


@kernel
def _rescale_masses(n_candidates: int, reached: np.ndarray, masses: np.ndarray) -> float:
    max_mass = 1e-300
    for state in range(len(reached)):
        for candidate in range(n_candidates if reached[state] else 0):
            max_mass = max(max_mass, masses[state, candidate])
    scale = 1 / max_mass
    for state in range(len(reached)):
        for candidate in range(n_candidates if reached[state] else 0):
            masses[state, candidate] = max(masses[state, candidate] * scale, _MIN_STATE_MASS)
    return math.log(max_mass)


@inline
def _get_terminal_mass(workspace: Workspace, part: int, terminal: int, candidate: int) -> float:
    return workspace.household_messages.terminal_mass[
        terminal, candidate if part else workspace.household_messages.candidates[candidate]
    ]


@kernel
def _run_backward_pass(
    model: Model, draw: int, candidate: int, size: int, workspace: Workspace, is_sampled: bool
) -> None:
    """Store the probability of each part's terminal nodes in `household_messages.terminal_probability`.

    If `is_sampled`, draw one terminal node per part and give it probability 1.
    """
    household_messages = workspace.household_messages
    paths = workspace.paths
    counters = model.counters
    weights = workspace.part_messages.weights
    n_states = len(counters.transitions)
    state_probability = household_messages.state_probability
    for terminal in range(paths.parts[size].stop_terminal):
        household_messages.terminal_probability[terminal] = 0.0
    for step in range(size + 1):
        # The shared cells determine the final state; then each member determines the preceding state.
        part = size + 1 - step if step else 0
        previous = size - step
        first = paths.parts[part].first_terminal
        n_terminals = paths.parts[part].stop_terminal - paths.parts[part].first_terminal
        for state in range(n_states):
            state_probability[previous, state] = 0.0
        for next_state in range(n_states if part else 1):
            probability = state_probability[part, next_state] if part else 1.0
            mass = 0.0
            if probability == 0:
                continue
            for state in range(n_states):
                for terminal in range(n_terminals):
                    terminal_id = paths.terminals[first + terminal]
                    is_consistent = (
                        counters.transitions[state, terminal_id] == next_state
                        if part
                        else counters.is_accepting[terminal_id, state]
                    )
                    weight = household_messages.state_mass[previous, state, candidate] * _get_terminal_mass(
                        workspace, part, first + terminal, candidate
                    )
                    if not part:
                        weight *= _get_count_factor(
                            model, draw, size, terminal_id, household_messages.candidates[candidate]
                        )
                    weights[state * n_terminals + terminal] = (
                        weight if is_consistent & paths.reached[previous, state] else 0.0
                    )
                    mass += weights[state * n_terminals + terminal]
            if is_sampled:
                state, terminal = divmod(
                    draw_index(workspace.part_messages.counter, weights, n_states * n_terminals), n_terminals
                )
                state_probability[previous, state] = household_messages.terminal_probability[first + terminal] = 1.0
                continue
            for state in range(n_states):
                for terminal in range(n_terminals):
                    state_probability[previous, state] += probability * weights[state * n_terminals + terminal] / mass
                    household_messages.terminal_probability[first + terminal] += (
                        probability * weights[state * n_terminals + terminal] / mass
                    )


@inline
def _set_terminal_weights(model: Model, candidate: int, part: int, workspace: Workspace) -> ClassRange:
    """Weight the terminal nodes of `part` to match `terminal_probability`, and return the part's class range."""
    segment = workspace.paths.parts[part]
    probabilities = workspace.household_messages.terminal_probability
    weights = workspace.part_messages.terminal_weights
    max_mass = 0.0
    weights[0] = 1.0
    first = segment.first_terminal
    household_class = workspace.household_messages.candidates[candidate]
    if segment.stop_terminal - first > 1:
        for terminal in range(first, segment.stop_terminal):
            weights[terminal - first] = probabilities[terminal] / _get_terminal_mass(
                workspace, part, terminal, candidate
            )
            max_mass = max(max_mass, weights[terminal - first])
        for terminal in range(segment.stop_terminal - first):
            weights[terminal] /= max_mass
    class_stride, n_classes = (model.member.class_stride, model.member.n_classes) if part else (1, 1)
    return household_class * class_stride, household_class * class_stride + n_classes


@inline
def _has_multiple_terminals(size: int, workspace: Workspace) -> bool:
    return workspace.paths.parts[size].stop_terminal > size + 1


@kernel
def complete_household(model: Model, draw: int, candidate: int, household: np.ndarray, workspace: Workspace) -> None:
    """Draw each member's class and each missing cell, given the household class at `candidate` (step S9)."""
    size = count_members(model, household)
    classes = workspace.household_messages.classes
    if _has_multiple_terminals(size, workspace):
        _run_backward_pass(model, draw, candidate, size, workspace, True)
    classes[0] = workspace.household_messages.candidates[candidate]
    for part in range(0 if workspace.paths.parts[0].stop_edge else 1, size + 1):
        model_part = model.member if part else model.household
        cells = household[get_first_cell(model, part) :]
        classes[part] = draw_part(
            model_part,
            draw,
            workspace.paths.parts[part],
            _set_terminal_weights(model, candidate, part, workspace),
            workspace,
            cells,
        )


@inline
def get_drawn_terminal(part: int, workspace: Workspace) -> int:
    """Return the diagram's terminal that the last `complete_household` drew for `part`."""
    segment = workspace.paths.parts[part]
    drawn = int(segment.first_terminal)
    for terminal in range(drawn + 1, segment.stop_terminal):
        drawn = terminal if workspace.household_messages.terminal_probability[terminal] else drawn
    return workspace.paths.terminals[drawn]


@kernel
def accumulate_household_probabilities(
    model: Model, draw: int, candidate: int, workspace: Workspace, out: tuple[float, np.ndarray, np.ndarray]
) -> None:
    """Call `accumulate_probabilities` on each part, given the household class at `candidate`."""
    weight, offsets, probabilities = out
    size = count_members(model, out[1])
    if _has_multiple_terminals(size, workspace):
        _run_backward_pass(model, draw, candidate, size, workspace, False)
    for part in range(size + 1):
        segment = workspace.paths.parts[part]
        first = get_first_cell(model, part)
        is_requested = False
        for index in range(segment.first_edge, segment.stop_edge):
            is_requested |= offsets[first + workspace.paths.edges[index].cell] >= 0
        if is_requested:
            model_part = model.member if part else model.household
            classes = _set_terminal_weights(model, candidate, part, workspace)
            accumulate_probabilities(
                model_part, draw, segment, classes, workspace, (weight, offsets[first:], probabilities)
            )
