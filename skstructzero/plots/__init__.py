"""Plots of missing values, imputations and model fit. They require matplotlib, from the `plots` extra."""

from ._associations import plot_associations
from ._density import plot_imputed_density
from ._missing import plot_missing
from ._predictive import plot_predictive_check
from ._proportions import plot_imputed_shares
from ._tipping import plot_tipping_point
from ._trace import plot_trace

__all__ = [
    "plot_associations",
    "plot_imputed_density",
    "plot_imputed_shares",
    "plot_missing",
    "plot_predictive_check",
    "plot_tipping_point",
    "plot_trace",
]
