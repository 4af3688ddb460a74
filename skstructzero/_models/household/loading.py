"""Loads stored draws into the tables that kernels read."""

from collections.abc import Sequence

import numpy as np

from ..._jit.logspace import allocate_class_table
from .count_truncation import compute_count_factors
from .model import NO_CELL, ONE, WEIGHT, HouseholdDraw, Model, get_class_columns


def load_draws(model: Model, draws: Sequence[HouseholdDraw]) -> Model:
    """Return a copy of `model` with newly allocated tables that contain `draws`."""
    parts = []
    for index, part in enumerate((model.household, model.member)):
        table = allocate_class_table(len(draws) * 2 * part.n_rows, part.table.shape[1])
        for draw, (probabilities, cumulative_sums) in zip(
            draws, table.reshape(len(draws), 2, part.n_rows, -1), strict=True
        ):
            probabilities[:] = draw[index][:, :1]  # Padding needs valid probabilities, and has weight 0.
            probabilities[WEIGHT] = 0
            probabilities[:, get_class_columns(part, model.n_household_classes)] = draw[index]
            probabilities[ONE] = 1
            for first, count in part.cells[["first_row", "n_rows"]].tolist():
                np.cumsum(
                    probabilities[first : first + count], axis=0, out=cumulative_sums[first + 1 : first + count + 1]
                )
        rates = np.array(
            [np.exp(np.append(draw.log_nonresponse, 0)[part.cells["first_level"]]) for draw in draws], np.float32
        )
        parts.append(part._replace(table=table, rates=rates))
    return attach_count_factors(model._replace(household=parts[0], member=parts[1]))


def attach_count_factors(model: Model) -> Model:
    """Return a copy of `model` with a newly allocated `count_truncation`, computed from its member table."""
    truncation = model.count_truncation
    if truncation.cell == NO_CELL:
        return model
    n_classes = model.n_household_classes
    n_sizes, n_terminals = truncation.factors.shape[1:3]
    n_states, n_groups = truncation.projection.transitions.shape
    truncation = truncation._replace(
        factors=np.ones((len(model.member.rates), n_sizes, n_terminals, n_classes)),
        group_weights=np.zeros((n_classes, n_groups)),
        household_counts=np.zeros((n_classes, n_sizes, n_terminals), np.int64),
        group_shapes=np.zeros(n_groups),
        state_masses=np.zeros((n_sizes, n_states)),
        log_scales=np.zeros(n_sizes),
    )
    model = model._replace(count_truncation=truncation)
    compute_count_factors(model)
    return model
