"""Builds reduced multi-valued decision diagrams (Bryant, 1986; Srinivasan et al., 1990)."""

from collections.abc import Callable, Mapping, Sequence
from itertools import repeat
from threading import RLock

import numpy as np

from .._data.column import Column
from .._limits import MAX_DIAGRAM_EDGES, MAX_DIAGRAM_NODES
from ..exceptions import RuleError
from .formula import Term, find_variables, is_connective
from .tabulate import tabulate_comparison

FALSE_NODE = 0
TRUE_NODE = 1

# Threads share compiled constraints, and a query on some of the rules adds nodes to their diagrams.
DIAGRAM_LOCK = RLock()

# Returns the result of an operation on two nodes, or None if it must recurse into their children.
BaseCase = Callable[[int, int], int | None]


def check_size(n_nodes: int, n_edges: int) -> None:
    """Raise `RuleError` if `n_nodes` or `n_edges` exceeds its limit."""
    if n_nodes > MAX_DIAGRAM_NODES or n_edges > MAX_DIAGRAM_EDGES:
        raise RuleError(
            f"the rules couple too many columns: their decision diagram exceeds the limit of "
            f"{MAX_DIAGRAM_NODES:,} nodes or {MAX_DIAGRAM_EDGES:,} edges. Drop rules that link distant "
            "parts of the questionnaire, or bin columns with many values."
        )


def _resolve_and(left: int, right: int) -> int | None:
    if FALSE_NODE in (left, right):
        return FALSE_NODE
    if left in (TRUE_NODE, right):
        return right
    return left if right == TRUE_NODE else None


def _resolve_or(left: int, right: int) -> int | None:
    if TRUE_NODE in (left, right):
        return TRUE_NODE
    if left in (FALSE_NODE, right):
        return right
    return left if right == FALSE_NODE else None


def _resolve_xor(left: int, right: int) -> int | None:
    if left == right:
        return FALSE_NODE
    if left == FALSE_NODE:
        return right
    return left if right == FALSE_NODE else None


class Diagrams:
    """A store of diagrams over the variables of `domains`, tested in that order.

    A diagram is identified by the index of its root node. Equal functions have the same index.
    """

    def __init__(self, domains: Mapping[Term, Column]) -> None:
        self.domains = domains
        self.order = list(domains)
        self._rank_by_variable = {variable: rank for rank, variable in enumerate(domains)}
        self.rank: list[int] = []  # Per node, the rank of its variable; `len(order)` for a terminal node.
        self.children: list[tuple[int, ...]] = []
        self.terminal_values: dict[int, int] = {}  # Keyed by terminal node.
        self._terminal_by_value: dict[int, int] = {}
        self._unique_table: dict[tuple[int, tuple[int, ...]], int] = {}
        self._operation_cache: dict[BaseCase, dict[tuple[int, int], int]] = {}
        self._atom_cache: dict[Term, int] = {}
        self._n_steps = self._n_edges = 0
        self.get_terminal(FALSE_NODE)
        self.get_terminal(TRUE_NODE)

    def get_terminal(self, value: int) -> int:
        """Return the terminal node with `value`, creating it if necessary."""
        if value not in self._terminal_by_value:
            self._terminal_by_value[value] = len(self.rank)
            self.terminal_values[len(self.rank)] = value
            self.rank.append(len(self.order))
            self.children.append(())
        return self._terminal_by_value[value]

    def compile_condition(self, condition: Term) -> int:
        """Return the diagram that is `TRUE_NODE` where `condition` holds."""
        if not is_connective(condition):
            if condition not in self._atom_cache:
                axes = sorted(find_variables(condition), key=self._rank_by_variable.__getitem__)
                self._atom_cache[condition] = self._compile_truth_table(
                    tabulate_comparison(condition, axes, self.domains), axes
                )
            return self._atom_cache[condition]
        operands = [self.compile_condition(operand) for operand in condition.operands]
        if condition.op == "not":
            return self.negate(operands[0])
        return (
            self._merge_operands(_resolve_and, operands, TRUE_NODE)
            if condition.op == "and"
            else self._merge_operands(_resolve_or, operands, FALSE_NODE)
        )

    def negate(self, diagram: int) -> int:
        """Return `diagram` with `TRUE_NODE` and `FALSE_NODE` swapped."""
        return self.apply_operation(_resolve_xor, diagram, TRUE_NODE)

    def build_nor(self, diagrams: Sequence[int]) -> int:
        """Return the diagram that is `TRUE_NODE` where all of `diagrams` are `FALSE_NODE`."""
        return self._merge_operands(_resolve_and, [self.negate(diagram) for diagram in diagrams], TRUE_NODE)

    def restrict_variables(self, diagram: int, record: Mapping[Term, int]) -> int:
        """Return `diagram` with each variable in `record` fixed at its level."""
        for variable, level in record.items():
            rank = self._rank_by_variable[variable]

            def resolve_restriction(node: int, _: int, rank: int = rank, level: int = level) -> int | None:
                node_rank = self.rank[node]
                return node if node_rank > rank else self.children[node][level] if node_rank == rank else None

            diagram = self.apply_operation(resolve_restriction, diagram, TRUE_NODE)
            del self._operation_cache[resolve_restriction]
        return diagram

    def apply_operation(self, base_case: BaseCase, first: int, second: int) -> int:
        """Run Bryant's Apply, with an explicit stack because a diagram's depth may exceed the recursion limit."""
        cache = self._operation_cache.setdefault(base_case, {})
        if (result := base_case(first, second)) is not None:
            return result
        rank = self.rank
        children = self.children
        stack: list[tuple[tuple[int, int], list[tuple[int, int]] | None]] = [((first, second), None)]
        while stack:
            pair, child_pairs = stack.pop()
            left, right = pair
            min_rank = min(rank[left], rank[right])
            if child_pairs is not None:
                cache[pair] = self._get_node(min_rank, tuple([cache[child_pair] for child_pair in child_pairs]))
            elif pair not in cache:
                left_children = children[left] if rank[left] == min_rank else repeat(left)
                child_pairs = list(
                    zip(left_children, children[right] if rank[right] == min_rank else repeat(right), strict=False)
                )
                stack.append((pair, child_pairs))
                for child_pair in set(child_pairs):
                    if child_pair not in cache:
                        if (result := base_case(*child_pair)) is None:
                            stack.append((child_pair, None))
                        else:
                            cache[child_pair] = result
                self._n_steps += 1
                self._n_edges += len(child_pairs)
                check_size(self._n_steps // 2, self._n_edges // 2)
        return cache[first, second]

    def reset_size_counters(self) -> None:
        """Reset the counters checked against the size limits, before a new query on the same store."""
        self._n_steps = self._n_edges = 0

    def _merge_operands(self, base_case: BaseCase, operands: list[int], identity: int) -> int:
        # Merging adjacent operands pairwise keeps every intermediate diagram local and small.
        operands = sorted(operands, key=self.rank.__getitem__) or [identity]
        while len(operands) > 1:
            merged = [
                self.apply_operation(base_case, left, right)
                for left, right in zip(operands[::2], operands[1::2], strict=False)
            ]
            operands = merged + operands[2 * len(merged) :]
        return operands[0]

    def _get_node(self, rank: int, children: tuple[int, ...]) -> int:
        if children.count(children[0]) == len(children):
            return children[0]
        node = self._unique_table.setdefault((rank, children), len(self.rank))
        if node == len(self.rank):
            self.rank.append(rank)
            self.children.append(children)
        return node

    def _compile_truth_table(self, table: np.ndarray, axes: Sequence[Term]) -> int:
        nodes = table.ravel().astype(int).tolist()
        for variable, n_codes in zip(reversed(axes), reversed(table.shape), strict=True):
            rank = self._rank_by_variable[variable]
            nodes = [
                self._get_node(rank, tuple(nodes[start : start + n_codes])) for start in range(0, len(nodes), n_codes)
            ]
        return nodes[0]
