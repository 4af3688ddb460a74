"""Error localization: selects the cells to set to missing so that an infeasible household becomes feasible."""

import numpy as np

from .._data.factorized import MISSING_CODE
from .household_arrays import Households, concatenate_ranges
from .households import HouseholdConstraints
from .search import find_infeasible_households


def localize_errors(
    constraints: HouseholdConstraints, households: Households, is_protected: np.ndarray
) -> tuple[Households, np.ndarray]:
    """Return `households` with a minimal set of cells set to missing, and the number of such cells in each.

    Columns flagged in `is_protected` are restored first. Restoring the head's cells first may remove the
    cells of many members, and vice versa, so both orders are evaluated.
    """
    best = _restore_cells(constraints, households, _compute_restore_steps(constraints, households, True, is_protected))
    alternative = _restore_cells(
        constraints, households, _compute_restore_steps(constraints, households, False, is_protected)
    )
    improved_indices = np.flatnonzero(_count_missing(alternative) < _count_missing(best))
    best.shared[improved_indices], best.members[best.get_member_rows(improved_indices)], _ = alternative.select(
        improved_indices
    )
    return best, _count_missing(best) - _count_missing(households)


def _restore_cells(constraints: HouseholdConstraints, households: Households, steps: Households) -> Households:
    """Mask every referenced cell, then restore each at its step in `steps` if the household stays feasible."""
    repaired = households.copy()

    def restore_range(start: int, stop: int, household_indices: np.ndarray) -> None:
        """Restore steps `start` to `stop - 1` together, and bisect the range for the households that fail."""
        candidate = repaired.select(household_indices)
        candidate_steps = steps.select(household_indices)
        candidate.shared[candidate_steps.shared >= stop] = candidate.members[candidate_steps.members >= stop] = (
            MISSING_CODE
        )
        infeasible_indices = household_indices[find_infeasible_households(constraints, candidate)]
        if stop - start <= 1:
            for field_index, rows in enumerate((infeasible_indices, repaired.get_member_rows(infeasible_indices))):
                repaired[field_index][rows] = np.where(
                    steps[field_index][rows] == start, MISSING_CODE, repaired[field_index][rows]
                )
        elif len(infeasible_indices):
            restore_range(start, (start + stop) // 2, infeasible_indices)
            restore_range((start + stop) // 2, stop, infeasible_indices)

    restore_range(0, 1 + max(steps.shared.max(), steps.members.max(initial=0)), np.arange(len(repaired.shared)))
    return repaired


def _compute_restore_steps(
    constraints: HouseholdConstraints, households: Households, shared_first: bool, is_protected: np.ndarray
) -> Households:
    """Return the step at which each cell is restored, by column and then by member; -1 if it is never masked."""
    sizes = np.diff(households.starts)
    n_shared = households.shared.shape[1]
    is_cell_protected = np.concatenate(
        [[False], is_protected[constraints.shared_column_indices], is_protected[constraints.member_column_indices]]
    )
    is_deferred = (np.arange(len(is_cell_protected)) < n_shared) != shared_first
    first_steps = np.argsort(np.lexsort((is_deferred, ~is_cell_protected))) * max(sizes.max(), 1)
    is_masked = np.append(False, constraints.is_referenced[1:])  # The size is never masked.
    member_indices = concatenate_ranges(np.zeros_like(sizes), sizes)[:, None]
    return Households(
        np.tile(np.where(is_masked, first_steps, -1)[:n_shared], (len(sizes), 1)),
        np.where(is_masked[n_shared:], first_steps[n_shared:] + member_indices, -1),
        households.starts,
    )


def _count_missing(households: Households) -> np.ndarray:
    cumulative_missing = np.append(0, np.cumsum((households.members == MISSING_CODE).sum(axis=1)))
    return (households.shared == MISSING_CODE).sum(axis=1) + np.diff(cumulative_missing[households.starts])
