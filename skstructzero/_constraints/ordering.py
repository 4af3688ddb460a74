"""Chooses the variable order of a diagram, which determines its size."""

from collections.abc import Iterable, Sequence

from .formula import Term


def order_variables(candidates: Sequence[Term], variable_groups: Iterable[Sequence[Term]]) -> list[Term]:
    """Return the variables in `variable_groups`, by connected component, each in an order of low width.

    Variables that share a group are adjacent. A diagram must encode the frontier: each tested variable
    with an untested neighbour. The cost of an order therefore depends on the frontier size at each step.
    """
    index_by_variable = {variable: index for index, variable in enumerate(candidates)}
    neighbours: dict[int, set[int]] = {}
    for variable_group in variable_groups:
        group_indices = {index_by_variable[variable] for variable in variable_group}
        for index in group_indices:
            neighbours.setdefault(index, set()).update(group_indices - {index})

    order: dict[int, None] = {}
    for start in sorted(neighbours):
        if start not in order:
            component = _order_greedily(start, neighbours)
            max_degree_index = max(sorted(component), key=lambda index: len(neighbours[index]))
            candidate_orders = (sorted(component), component, _order_greedily(max_degree_index, neighbours))
            order |= dict.fromkeys(
                min(candidate_orders, key=lambda candidate_order: _compute_order_cost(candidate_order, neighbours))
            )
    return [candidates[index] for index in order]


def _order_greedily(start: int, neighbours: dict[int, set[int]]) -> list[int]:
    """Order the component of `start` by repeatedly selecting the adjacent variable that minimizes the frontier."""
    unselected_counts: dict[int, int] = {}  # Per selected variable, the number of unselected neighbours.
    last_update = {start: 0}  # Per candidate, the step of its last update, so that ties go depth first.

    def compute_priority(index: int) -> tuple[int, int, int]:
        neighbour_counts = [
            unselected_counts[neighbour] for neighbour in neighbours[index] if neighbour in unselected_counts
        ]
        return (len(neighbour_counts) < len(neighbours[index])) - neighbour_counts.count(1), -last_update[index], index

    while last_update:
        selected = min(last_update, key=compute_priority)
        del last_update[selected]
        unselected_counts[selected] = 0
        for neighbour in neighbours[selected]:
            if neighbour in unselected_counts:
                unselected_counts[neighbour] -= 1
            else:
                unselected_counts[selected] += 1
                last_update[neighbour] = len(unselected_counts)
    return list(unselected_counts)


def _compute_order_cost(order: list[int], neighbours: dict[int, set[int]]) -> int:
    step_by_index = {index: step for step, index in enumerate(order)}
    frontier_deltas = [0] * len(order)
    for index, step in step_by_index.items():
        frontier_deltas[step] += 1
        frontier_deltas[max(step_by_index[neighbour] for neighbour in (index, *neighbours[index]))] -= 1
    cost = frontier_size = 0
    for delta in frontier_deltas:
        frontier_size += delta
        cost += 2**frontier_size
    return cost
