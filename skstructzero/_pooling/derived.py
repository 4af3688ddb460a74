"""Columns that are computed from each completed table."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from itertools import repeat
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from .._constraints.expressions import Expression, parse_expression
from .._data.containers import Container
from .._data.fills import replace_columns
from .._data.names import format_value
from .columns import collect_labels, compress_column, has_skipped_cells

if TYPE_CHECKING:
    from .imputations import Imputations


def add_column(imputations: Imputations, name: Hashable, definition: Any) -> Imputations:
    """Return `imputations` with the column `name` set to `definition`, an expression or a function of one table."""
    if not len(imputations):
        raise ValueError(f"There is no table to compute {format_value(name)} from: the imputations are an empty slice.")
    table = imputations.table
    is_imputed = np.zeros(len(table), bool)
    is_household_column = False
    if isinstance(definition, str):
        expression = parse_expression(definition, list(table.columns))
        expression.check_labels(lambda source: collect_labels(table[source], imputations.fills.get(source)))
        source_fills = [imputations.fills[source] for source in expression.columns if source in imputations.fills]
        for fills in source_fills:
            is_imputed[fills.rows] = True
        completions = _evaluate_expression(imputations, expression, bool(is_imputed.any()))
        skippable = any(map(has_skipped_cells, source_fills))
        is_household_column = bool(source_fills) and set(expression.columns) <= set(imputations.household_columns)
    elif callable(definition):
        completions = _call_function(imputations, definition, name)
        skippable = True
    else:
        raise TypeError(
            f"{format_value(name)} must be an expression or a function of one table, not a {type(definition).__name__}."
        )
    base, fills = compress_column(completions, is_imputed, skippable)

    if name in table.columns:
        new_table = replace_columns(table, {name: base})
    else:
        new_table = pd.concat([table, base.set_axis(table.index).to_frame(name)], axis=1)
    container = imputations.container
    if container.kind == "array":
        container = Container("pandas")
    elif container.kind == "polars":
        container = replace(container, types={key: value for key, value in container.types.items() if key != name})
    return replace(
        imputations,
        table=new_table,
        container=container,
        fills={**imputations.fills, name: fills},
        household_columns=[key for key in imputations.household_columns if key != name] + [name] * is_household_column,
        modelled_columns=[column for column in imputations.modelled_columns if column.name != name],
    )


def _evaluate_expression(imputations: Imputations, expression: Expression, varies: bool) -> Iterator[pd.Series]:
    """Return an iterator over the values of `expression` in each table. Only the columns that it reads are built."""

    def evaluate_in_table(imputation_index: int) -> pd.Series:
        return expression.evaluate(imputations.read_columns(expression.columns, imputation_index))

    return map(evaluate_in_table, range(len(imputations))) if varies else repeat(evaluate_in_table(0), len(imputations))


def _call_function(imputations: Imputations, function: Callable[[Any], Any], name: Hashable) -> Iterator[pd.Series]:
    """Yield the result of `function` for each table, in row order."""
    index = imputations.table.index
    for table in imputations:
        values = function(table)
        if np.ndim(values) != 1 or len(values) != len(index):
            raise ValueError(
                f"The function for {format_value(name)} must return one value for each of the {len(index):,} rows, "
                f"not shape {np.shape(values)}."
            )
        if isinstance(values, pd.Series) and imputations.container.kind == "pandas" and not values.index.equals(index):
            if values.index.has_duplicates or not values.index.isin(index).all():
                raise ValueError(f"The function for {format_value(name)} must return a Series with the table's index.")
            values = values.reindex(index)
        yield values.to_pandas() if hasattr(values, "to_pandas") else pd.Series(values)
