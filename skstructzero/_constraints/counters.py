"""The finite automaton that accumulates a household's counts over its members."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from .._data.column import Column
from .._limits import MAX_COUNT_COMBINATIONS, MAX_COUNT_STATES
from ..exceptions import RuleError
from .declarations import name_rule_in_errors
from .diagram import TRUE_NODE, Diagrams
from .formula import Rule, Term, find_atoms, find_variables
from .tabulate import tabulate_comparison

DEAD_STATE = -1


class CountAutomaton(NamedTuple):
    """The counting automaton. State 0 has all counts at 0; a terminal is one of the household diagram."""

    transitions: np.ndarray  # [state, member type]: the next state, or DEAD_STATE if that is infeasible.
    is_accepting: np.ndarray  # [terminal, state]: whether the state is accepting.
    can_accept: np.ndarray  # [terminal, state]: whether further members can reach an accepting state.


def compute_count_domains(
    rules: Sequence[Rule], domains: Mapping[Term, Column], max_household_size: int
) -> dict[Term, Column]:
    """Return the domain of each count in `rules`: 0 to its cap, above which no rule distinguishes values."""
    caps = {variable: 0 for rule in rules for variable in find_variables(rule.condition) if variable.op == "count"}
    uncapped_domains = {**domains, **dict.fromkeys(caps, _create_count_domain(max_household_size))}
    for rule in rules:
        with name_rule_in_errors(rule.name):
            for atom in find_atoms(rule.condition):
                axes = find_variables(atom)
                for axis, count in enumerate(axes):
                    if count in caps:
                        table = np.moveaxis(tabulate_comparison(atom, axes, uncapped_domains), axis, 0).reshape(
                            max_household_size + 1, -1
                        )
                        differing_counts = np.flatnonzero((table != table[-1]).any(axis=1))
                        caps[count] = max(caps[count], int(differing_counts.max(initial=-1)) + 1)
    if math.prod(cap + 1 for cap in caps.values()) > MAX_COUNT_COMBINATIONS:
        raise _create_limit_error(MAX_COUNT_COMBINATIONS, "combinations")
    return {count: _create_count_domain(cap) for count, cap in caps.items()}


def build_count_automaton(
    diagrams: Diagrams, terminals: list[int], counts: list[Term], member_types: list[int]
) -> CountAutomaton:
    """Build the automaton for `counts`, the last variables of `diagrams`.

    A member type has bit c set if it increments count c.
    """
    shape = tuple(diagrams.domains[count].n_codes for count in counts)
    first_rank = len(diagrams.order) - len(counts)
    accepts = np.array([_build_truth_table(diagrams, terminal, first_rank, shape) for terminal in terminals]).reshape(
        -1, *shape
    )
    can_accept = accepts
    for axis in range(1, can_accept.ndim):
        can_accept = np.flip(np.logical_or.accumulate(np.flip(can_accept, axis), axis=axis), axis)
    accepts = accepts.reshape(len(terminals), math.prod(shape))
    can_accept = can_accept.reshape(len(terminals), math.prod(shape))
    live_combinations = np.union1d([0], np.flatnonzero(can_accept.any(axis=0)))
    if len(live_combinations) > MAX_COUNT_STATES:
        raise _create_limit_error(MAX_COUNT_STATES, "feasible combinations")

    state_by_combination = np.full(math.prod(shape), DEAD_STATE, np.int32)
    state_by_combination[live_combinations] = np.arange(len(live_combinations))
    transitions = np.zeros((len(live_combinations), len(member_types)), np.int32)
    if counts:
        count_values = np.unravel_index(live_combinations, shape)
        for type_index, type_bits in enumerate(member_types):
            incremented = [value + (type_bits >> count_index & 1) for count_index, value in enumerate(count_values)]
            transitions[:, type_index] = state_by_combination[np.ravel_multi_index(incremented, shape, mode="clip")]
    return CountAutomaton(
        transitions,
        np.ascontiguousarray(accepts[:, live_combinations]),
        np.ascontiguousarray(can_accept[:, live_combinations]),
    )


def _create_count_domain(cap: int) -> Column:
    return Column("count", pd.RangeIndex(cap + 1))


def _create_limit_error(limit: int, quantity: str) -> RuleError:
    return RuleError(f"The count(...) rules distinguish more than the limit of {limit:,} {quantity} of counts.")


def _build_truth_table(diagrams: Diagrams, node: int, rank: int, shape: tuple[int, ...]) -> np.ndarray:
    if node in diagrams.terminal_values:
        return np.full(shape, node == TRUE_NODE)
    children = diagrams.children[node] if diagrams.rank[node] == rank else (node,) * shape[0]
    child_tables = {child: _build_truth_table(diagrams, child, rank + 1, shape[1:]) for child in set(children)}
    return np.array([child_tables[child] for child in children])
