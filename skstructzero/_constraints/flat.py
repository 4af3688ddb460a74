"""Compiled constraints of a flat table: feasibility, minimal conflict sets and error localization."""

from collections.abc import Callable, Sequence

import numpy as np

from .._data.column import Column
from .._data.factorized import MISSING_CODE
from .._jit.decorators import entry
from ..exceptions import RuleError
from .conflicts import RuleSubset, find_conflict_sets
from .declarations import name_rule_in_errors
from .diagram import DIAGRAM_LOCK, FALSE_NODE, Diagrams
from .formula import Rule, Term, find_variables
from .layers import Layers, allocate_reachable_set, build_layers, compute_feasibility, compute_feasible_levels
from .ordering import order_variables


class FlatConstraints:
    """All rules compiled to one diagram, `layers`, with a layer for every column."""

    def __init__(self, rules: Sequence[Rule], columns: Sequence[Column]) -> None:
        self.rules = rules
        self.columns = columns
        self._cell_by_variable = {
            Term("self", value=column.name): column_index for column_index, column in enumerate(columns)
        }
        self._rule_variables = [find_variables(rule.condition) for rule in rules]
        for rule, variables in zip(rules, self._rule_variables, strict=True):
            with name_rule_in_errors(rule.name):
                if any(variable.op != "self" for variable in variables):
                    raise RuleError("'head.', 'other.' and count() need households: set household_id.")
        order = [*order_variables(list(self._cell_by_variable), self._rule_variables), *self._cell_by_variable]
        self._diagrams = Diagrams({variable: columns[self._cell_by_variable[variable]] for variable in order})
        self._violation_diagrams = []
        for rule in rules:
            with name_rule_in_errors(rule.name):
                self._violation_diagrams.append(self._diagrams.compile_condition(rule.condition))
        with name_rule_in_errors("all rules together"):
            self.layers = build_layers(
                self._diagrams, self._diagrams.build_nor(self._violation_diagrams), self._cell_by_variable
            )[0]
        self._column_layers: dict[int, Layers | None] = {}
        all_missing = np.full((1, len(columns)), MISSING_CODE, np.int16)
        if self.find_infeasible_records(all_missing)[0]:
            names = "; ".join(f'"{rules[rule_index].name}"' for rule_index in self.find_conflicts(all_missing)[0])
            raise RuleError(f"These rules leave no feasible record: {names}.")

    def find_infeasible_rows(self, codes: np.ndarray, roster: None) -> np.ndarray:
        """Return, for each row of `codes`, whether it has no feasible completion."""
        return self.find_infeasible_records(codes)

    def find_feasible_levels(
        self, codes: np.ndarray, roster: object, rows: np.ndarray, column: int
    ) -> np.ndarray | None:
        """Return the levels that the rules on `column` allow for its cells at `rows`, or None if it has none."""
        with DIAGRAM_LOCK:
            if column not in self._column_layers:
                variable = Term("self", value=self.columns[column].name)
                subset = [index for index, variables in enumerate(self._rule_variables) if variable in variables]
                self._column_layers[column] = self._build_subset_layers(subset) if subset else None
        if (layers := self._column_layers[column]) is None:
            return None
        is_feasible = np.empty((len(rows), self.columns[column].n_levels), bool)
        record = np.empty(codes.shape[1], codes.dtype)
        compute_feasible_levels(layers, codes, rows, column, record, allocate_reachable_set(layers), is_feasible)
        return is_feasible

    def find_infeasible_records(self, records: np.ndarray, subset: RuleSubset | None = None) -> np.ndarray:
        """Return, for each record, whether it has no feasible completion under `subset` (default: all rules)."""
        layers = self.layers if subset is None else self._build_subset_layers(subset)
        is_feasible = np.empty(len(records), bool)
        compute_feasibility(layers, records, allocate_reachable_set(layers), is_feasible)
        return ~is_feasible

    def find_conflicts(self, records: np.ndarray) -> list[list[int]]:
        """Return the indices of the conflicting rules for each of the infeasible `records`."""

        def find_infeasible(subset: RuleSubset, rows: np.ndarray) -> np.ndarray:
            return self.find_infeasible_records(records if len(rows) == len(records) else records[rows], subset)

        return find_conflict_sets(
            len(self.rules), len(records), find_infeasible, lambda row: self._create_conflict_test(records[row])
        )

    def localize_errors(self, records: np.ndarray, is_protected: np.ndarray | bool = False) -> np.ndarray:
        """Return a mask of the minimum set of cells to set to missing so that each record is feasible.

        Ties select later columns. A cell of a column flagged in `is_protected` costs more than all
        unprotected cells together.
        """
        error_mask = np.zeros(records.shape, bool)
        costs = (
            1 + np.arange(records.shape[1], 0, -1) / (records.shape[1] + 1) ** 2 + 2 * records.shape[1] * is_protected
        )
        _find_min_cost_repairs(self.layers, records, costs, np.zeros(len(self.layers.first_edge)), error_mask)
        return error_mask

    def _build_subset_layers(self, subset: RuleSubset) -> Layers:
        self._diagrams.reset_size_counters()
        root = self._diagrams.build_nor([self._violation_diagrams[rule_index] for rule_index in subset])
        cell_by_variable = {
            variable: self._cell_by_variable[variable]
            for rule_index in subset
            for variable in self._rule_variables[rule_index]
        }
        return build_layers(self._diagrams, root, cell_by_variable)[0]

    def _create_conflict_test(self, record: np.ndarray) -> Callable[[RuleSubset], bool]:
        diagrams = self._diagrams
        levels = dict(zip(self._cell_by_variable, record.tolist(), strict=True))
        diagrams.reset_size_counters()
        restricted_diagrams = [
            diagrams.restrict_variables(
                violation_diagram,
                {variable: levels[variable] for variable in variables if levels[variable] != MISSING_CODE},
            )
            for violation_diagram, variables in zip(self._violation_diagrams, self._rule_variables, strict=True)
        ]

        def has_conflict(subset: RuleSubset) -> bool:
            # A missing value cannot take an unseen level.
            if any(column.unseen for column in diagrams.domains.values()):
                return bool(self.find_infeasible_records(record[None], subset)[0])
            diagrams.reset_size_counters()
            return diagrams.build_nor([restricted_diagrams[rule_index] for rule_index in subset]) == FALSE_NODE

        return has_conflict


@entry
def _find_min_cost_repairs(
    layers: Layers, records: np.ndarray, costs: np.ndarray, cost_to_terminal: np.ndarray, error_mask: np.ndarray
) -> None:
    """Set `error_mask` for the observed cells that the minimum-cost path through the diagram changes."""
    cost_to_terminal[FALSE_NODE] = np.inf
    for row in range(len(records)):
        for layer in range(len(layers.cell) - 1, -1, -1):
            observed_code = records[row, layers.cell[layer]]
            for node in range(layers.bounds[layer + 1], layers.bounds[layer]):
                first_edge = layers.first_edge[node]
                min_cost = np.inf
                for level in range(layers.n_levels[layer]):
                    min_cost = min(min_cost, cost_to_terminal[layers.child[first_edge + level]])
                if observed_code != MISSING_CODE:
                    min_cost = min(
                        min_cost + costs[layers.cell[layer]], cost_to_terminal[layers.child[first_edge + observed_code]]
                    )
                cost_to_terminal[node] = min_cost
        node = layers.bounds[0] - 1
        for layer in range(len(layers.cell)):
            first_edge = layers.first_edge[node]
            observed_code = records[row, layers.cell[layer]]
            if (
                observed_code != MISSING_CODE
                and cost_to_terminal[layers.child[first_edge + observed_code]] == cost_to_terminal[node]
            ):
                node = layers.child[first_edge + observed_code]
                continue
            error_mask[row, layers.cell[layer]] = observed_code != MISSING_CODE
            node = layers.child[first_edge]
            for level in range(1, layers.n_levels[layer]):
                if cost_to_terminal[layers.child[first_edge + level]] < cost_to_terminal[node]:
                    node = layers.child[first_edge + level]
