"""The clauses of the linear rules as flat arrays for kernels."""

from typing import NamedTuple

import numpy as np

# The kinds of literal. The first three compare a linear form with 0; `IN_SET` tests a label.
AT_MOST, LESS, EQUAL, IN_SET = range(4)

# A scale is the number of grid points in a unit: 1 for integers, 100 for cents. These two are special.
CONTINUOUS_SCALE = 0.0
LISTED_SCALE = -1.0  # The variable takes only its listed values.


class Clauses(NamedTuple):
    """A record is feasible if each enabled clause has a true literal.

    A variable is a number, the level of a label, or a flag that is 1 where a number is skipped. An array named
    `*_starts` holds the start of each item's slice in the arrays that follow it.
    """

    is_enabled: np.ndarray
    literal_starts: np.ndarray  # By clause.
    kinds: np.ndarray
    constants: np.ndarray
    tolerances: np.ndarray  # The absolute tolerance of an equality.
    precisions: np.ndarray  # The tolerance relative to the magnitude of the operands.
    term_starts: np.ndarray  # By literal.
    variables: np.ndarray
    coefficients: np.ndarray
    set_starts: np.ndarray  # By literal.
    set_counts: np.ndarray  # For `IN_SET`, the number of members below each level.
    reader_starts: np.ndarray  # By variable.
    readers: np.ndarray  # The clauses that read the variable.
    value_starts: np.ndarray  # By variable.
    values: np.ndarray  # Its listed values, in ascending order.


class Cells(NamedTuple):
    """The cell of a record that each variable describes, and the level that each of its values has there."""

    columns: np.ndarray
    skip_flags: np.ndarray  # For a number that can be skipped, the variable of its flag; or else -1.
    skip_levels: np.ndarray
    edge_starts: np.ndarray  # By variable. A flag has no edges.
    edges: np.ndarray  # The least value of each interval, in ascending order.
    levels: np.ndarray  # By interval.
    is_in_diagram: np.ndarray  # By variable: whether a rule of the decision diagram reads the cell.


class Domains(NamedTuple):
    """The bounds and the scale of each variable, by record. A known value has equal bounds."""

    lows: np.ndarray
    highs: np.ndarray
    scales: np.ndarray

    def select(self, rows: np.ndarray) -> Domains:
        """Return a copy of the records at `rows`."""
        return Domains(self.lows[rows], self.highs[rows], self.scales[rows])


def compute_starts(items: list) -> np.ndarray:
    """Return the start of each of `items` in their concatenation, then its length."""
    return np.cumsum([0, *map(len, items)]).astype(np.int64)


def concatenate_items(items: list, dtype: type) -> np.ndarray:
    """Return the concatenation of `items`, of which there may be none."""
    return np.concatenate([np.zeros(0), *items]).astype(dtype)
