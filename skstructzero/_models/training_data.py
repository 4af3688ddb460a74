"""Removal of the training table from a fitted model."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from .._data.fills import replace_columns
from .fitted_model import FittedModel
from .household.posterior import HouseholdPosterior


def remove_training_rows(model: FittedModel) -> FittedModel:
    """Return a model that treats new rows as `model` does, and has 0 training rows.

    Every array is copied, since an empty view would keep its base in memory.
    """
    source = model.source
    dataset = model.dataset
    modelled = {column.name for column in dataset.columns}
    no_rows = np.zeros(0, int)
    table = source.table.take(no_rows).reset_index(drop=True)
    table.attrs = {}
    # The categories of a passthrough column may be names or ids.
    table = replace_columns(
        table,
        {
            name: cells.cat.remove_unused_categories()
            for name, cells in table.items()
            if name not in modelled and isinstance(cells.dtype, pd.CategoricalDtype)
        },
    )
    return replace(
        model,
        source=replace(
            source,
            table=table,
            missing=source.missing[no_rows],
            repaired=source.repaired[no_rows],
            violations=source.violations.take(no_rows).reset_index(drop=True),
        ),
        dataset=replace(
            dataset,
            codes=dataset.codes[no_rows],
            undetermined_skips={index: rows[no_rows] for index, rows in dataset.undetermined_skips.items()},
            usable=dataset.usable[no_rows],
            roster=dataset.roster and dataset.roster.select(no_rows),
            households=None if dataset.households is None else dataset.households[no_rows],
            numbers={index: cells[no_rows] for index, cells in dataset.numbers.items()},
            derived_values=None,
        ),
        posterior=_remove_imputed_values(model.posterior),
        design_positions=model.locate_training_design() if model.conditional else None,
    )


def _remove_imputed_values(posterior: Any) -> Any:
    if not isinstance(posterior, HouseholdPosterior):
        return posterior
    draws = [
        draw._replace(filled_shared=draw.filled_shared[:0].copy(), filled_members=draw.filled_members[:0].copy())
        for draw in posterior.draws
    ]
    return replace(posterior, draws=draws)
