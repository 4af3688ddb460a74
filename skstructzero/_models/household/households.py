"""Copies one household between the dataset and the workspace, and identifies its non-marginalized cells.

Most missing cells are marginalized exactly. The non-marginalized cells always have a value: shared cells that
members depend on, such as the head's age, and member cells that `other.` rules read.
"""

import numpy as np

from ..._constraints.household_arrays import Households
from ..._data.factorized import MISSING_CODE
from ..._jit.decorators import inline, kernel
from .model import Model


@inline
def is_non_marginalized(model: Model, household: np.ndarray, cell: int) -> bool:
    """Return whether `cell` of `household` needs an explicit value when it is missing."""
    n_shared = model.member.first_cell
    width = len(model.member.cells)
    if cell < n_shared:
        return len(household) > n_shared and model.household.cells[cell].non_marginalized
    return (
        model.has_pairs
        and len(household) > n_shared + width
        and model.member.cells[(cell - n_shared) % width].non_marginalized
    )


@kernel
def load_household(model: Model, households: Households, index: int, cells: np.ndarray) -> int:
    """Copy household `index` into `cells`, and return its number of cells."""
    shared = households.shared
    members = households.members
    offset = model.member.first_cell
    for cell in range(offset):
        cells[cell] = shared[index, cell]
    for member in range(households.starts[index], households.starts[index + 1]):
        for cell in range(members.shape[1]):
            cells[offset + cell] = members[member, cell]
        offset += members.shape[1]
    return offset


@kernel
def store_household(model: Model, cells: np.ndarray, households: Households, index: int) -> None:
    """Copy `cells` into household `index`; the inverse of `load_household`."""
    shared = households.shared
    members = households.members
    offset = model.member.first_cell
    for cell in range(offset):
        shared[index, cell] = cells[cell]
    for member in range(households.starts[index], households.starts[index + 1]):
        for cell in range(members.shape[1]):
            members[member, cell] = cells[offset + cell]
        offset += members.shape[1]


@kernel
def reset_marginalized_cells(model: Model, observed: np.ndarray, cells: np.ndarray) -> int:
    """Reset the marginalized `cells` to `MISSING_CODE`, and return the number of non-marginalized missing cells."""
    n_non_marginalized = 0
    for cell in range(len(observed)):
        if observed[cell] == MISSING_CODE:
            if is_non_marginalized(model, observed, cell):
                n_non_marginalized += 1
            else:
                cells[cell] = MISSING_CODE
    return n_non_marginalized
