"""Households and their compiled rules as arrays for kernels."""

from typing import NamedTuple

import numpy as np

from .counters import CountAutomaton
from .layers import Layers


class Households(NamedTuple):
    """Encoded households. Household h has the members `members[starts[h]:starts[h + 1]]`, excluding the head."""

    shared: np.ndarray  # Per household: its size, its household columns and its head's columns.
    members: np.ndarray
    starts: np.ndarray

    def copy(self) -> Households:
        """Return a copy with its own `shared` and `members` arrays."""
        return Households(self.shared.copy(), self.members.copy(), self.starts)

    def get_member_rows(self, household_indices: np.ndarray) -> np.ndarray:
        """Return the rows of `members` that belong to the households at `household_indices`."""
        return concatenate_ranges(self.starts[household_indices], np.diff(self.starts)[household_indices])

    def select(self, household_indices: np.ndarray) -> Households:
        """Return a copy of the households at `household_indices`."""
        starts = np.append(0, np.cumsum(np.diff(self.starts)[household_indices]))
        return Households(self.shared[household_indices], self.members[self.get_member_rows(household_indices)], starts)


class PairContext(NamedTuple):
    """What the diagram of pairs needs besides two members: the counts that it reads, and a filter on members."""

    n_shared: int
    may_violate: np.ndarray  # [cell of the two members, code + 1]: whether some infeasible pair has that code.
    counted: Layers  # A diagram over one member, for the counts.
    increments: np.ndarray  # [terminal of `counted`, count]
    caps: np.ndarray  # Per count, the value above which no rule distinguishes counts.


class ConstraintArrays(NamedTuple):
    """The arrays that kernels need to test a household's feasibility.

    The diagrams read a record that concatenates the shared cells, a member's cells, a second member's and the
    counts that `other.` rules read.
    """

    household: Layers  # Its terminal nodes index `counters`.
    member: Layers  # Its terminal nodes are the member types.
    pair: Layers
    counters: CountAutomaton
    has_pairs: bool
    pair_context: PairContext


def concatenate_ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return the concatenation of `range(start, start + length)` over `starts` and `lengths`."""
    return np.arange(lengths.sum()) + np.repeat(starts - np.cumsum(lengths) + lengths, lengths)
