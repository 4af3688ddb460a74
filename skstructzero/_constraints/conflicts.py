"""Finds the minimal conflict sets of infeasible records."""

from collections.abc import Callable, Sequence

import numpy as np

RuleSubset = Sequence[int]  # Indices into the list of rules.


def find_conflict_sets(
    n_rules: int,
    n_records: int,
    find_infeasible: Callable[[RuleSubset, np.ndarray], np.ndarray],
    create_conflict_test: Callable[[int], Callable[[RuleSubset], bool]],
) -> list[list[int]]:
    """Return, for each record, every rule that it violates alone, or else one minimal conflict set.

    `find_infeasible(subset, record_indices)` returns which of those records are infeasible under `subset`.
    `create_conflict_test(record_index)` returns a faster predicate on subsets for a single record.
    """
    conflict_sets: list[list[int]] = [[] for _ in range(n_records)]
    record_indices = np.arange(n_records)
    for rule_index in range(n_rules):
        for record_index in record_indices[find_infeasible([rule_index], record_indices)]:
            conflict_sets[record_index].append(rule_index)
    unresolved = np.array([record_index for record_index in record_indices if not conflict_sets[record_index]], int)
    while len(unresolved):
        conflict = sorted(_find_minimal_conflict([], list(range(n_rules)), create_conflict_test(unresolved[0])))
        is_resolved = find_infeasible(conflict, unresolved)
        # The conflict set may not be minimal for the other records.
        for excluded_index in conflict if is_resolved.sum() > 1 else ():
            is_resolved &= ~find_infeasible(
                [rule_index for rule_index in conflict if rule_index != excluded_index], unresolved
            )
        is_resolved[0] = True
        for record_index in unresolved[is_resolved]:
            conflict_sets[record_index] = conflict
        unresolved = unresolved[~is_resolved]
    return conflict_sets


def _find_minimal_conflict(
    background: list[int], candidates: list[int], has_conflict: Callable[[RuleSubset], bool]
) -> list[int]:
    """Return a minimal subset of `candidates` that conflicts with `background` (QuickXplain; Junker, 2004)."""
    if len(candidates) <= 1:
        return candidates
    first_half = candidates[: len(candidates) // 2]
    second_half = candidates[len(candidates) // 2 :]
    second_conflict = (
        []
        if has_conflict(background + first_half)
        else _find_minimal_conflict(background + first_half, second_half, has_conflict)
    )
    if second_conflict and has_conflict(background + second_conflict):
        return second_conflict
    return _find_minimal_conflict(background + second_conflict, first_half, has_conflict) + second_conflict
