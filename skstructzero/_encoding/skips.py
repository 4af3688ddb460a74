"""Resolution of the skips that the observed values determine."""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from .._constraints.formula import Term
from .._constraints.tabulate import evaluate_condition
from .._data.column import Column


def resolve_skips(
    codes: np.ndarray, columns: Sequence[Column], skips: Mapping[Hashable, Term]
) -> dict[int, np.ndarray]:
    """Encode the determined skips in place. Return, per skippable column, a mask of the undetermined rows."""
    index_by_name = {column.name: index for index, column in enumerate(columns)}
    undetermined_skips = {}
    for name, condition in skips.items():
        index = index_by_name[name]
        skipped, applicable = evaluate_condition(condition, codes, columns)
        codes[skipped, index] = columns[index].skip_level
        undetermined_skips[index] = ~(skipped | applicable)
    return undetermined_skips
