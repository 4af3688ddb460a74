"""Labelled estimates of several columns, and their summary table."""

import warnings
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..._data.names import format_value, format_values
from ..._pooling.levels import build_labelled_index
from ..._serialization import register_stored_type
from .bounds import compute_area_intervals, compute_total_interval
from .estimates import AreaEstimates, TotalEstimate

TOTAL_LABEL = "(all)"  # The area label of the whole population.
SUMMARY_COLUMNS = ["estimate", "std_error", "low", "high"]


@register_stored_type("column_estimates")
class ColumnEstimates(NamedTuple):
    """One column's estimates."""

    name: Hashable
    labels: pd.Index
    areas: AreaEstimates
    total: TotalEstimate

    def compute_statistics(self, include_total: bool, confidence: float) -> np.ndarray:
        """Return `SUMMARY_COLUMNS` by area and category. If `include_total`, append the total as the last area."""
        areas = self.areas
        total = self.total
        statistics = np.stack(
            [areas.estimate, np.sqrt(areas.variance), *compute_area_intervals(areas, confidence)], axis=-1
        )
        if not include_total:
            return statistics
        if len(statistics) == 1:
            return np.concatenate([statistics, statistics])
        std_error = np.sqrt(np.maximum(np.diag(total.covariance), 0))
        total_statistics = np.stack(
            [total.estimate, std_error, *compute_total_interval(areas, total, confidence)], axis=-1
        )
        return np.concatenate([statistics, total_statistics[None]])

    def compute_prior(self, areas: list[Any], weight: float) -> tuple[dict[Any, Any], dict[Any, float]]:
        """Return the prior mean and size of each area that has an estimate. A zero count is replaced by 0.5."""
        means = {}
        sizes = {}
        for area, concentration in zip(areas, self.areas.concentration, strict=True):
            if concentration.any():
                smoothed_counts = np.where(concentration > 0, concentration, 0.5)
                means[area] = dict(zip(self.labels, (smoothed_counts / smoothed_counts.sum()).tolist(), strict=True))
                sizes[area] = float(weight * concentration.sum())
        return means, sizes


def build_summary(
    results: Sequence[ColumnEstimates], by: list[Hashable], areas: list[Any], confidence: float
) -> pd.DataFrame:
    """Return a DataFrame with one row per area, column and category."""
    statistics = np.concatenate([result.compute_statistics(bool(by), confidence) for result in results], axis=1)
    names = [result.name for result in results for _ in result.labels]
    labels = [label for result in results for label in result.labels]
    if not by:
        index = build_labelled_index([names, labels], ["column", "category"])
    else:
        area_labels = [areas] if len(by) == 1 else zip(*areas, strict=True)
        keys = [
            *([label for label in [*level, TOTAL_LABEL] for _ in names] for level in area_labels),
            names * len(statistics),
            labels * len(statistics),
        ]
        index = build_labelled_index(keys, [*by, "column", "category"])
    return pd.DataFrame(statistics.reshape(-1, len(SUMMARY_COLUMNS)), index, SUMMARY_COLUMNS)


def warn_about_adjustments(results: Sequence[ColumnEstimates], areas: list[Any]) -> None:
    """Warn if an estimate was projected onto the simplex, or an area has neither sample nor prior."""
    if projected_columns := [result.name for result in results if result.areas.projected]:
        warnings.warn(
            f"The prior's matrix puts some proportions of {format_values(projected_columns)} below 0, so they were "
            "projected onto the simplex. The prior conflicts with the sample; a scalar strength never requires "
            "projection.",
            stacklevel=2,
        )
    for result in results:
        has_no_estimate = np.isnan(result.areas.estimate[:, 0]) & np.isfinite(result.areas.population[:, 0])
        if has_no_estimate.any() and not has_no_estimate.all():
            warnings.warn(
                f"Areas {format_values(areas[area_index] for area_index in np.flatnonzero(has_no_estimate))} have no "
                f"observed value of {format_value(result.name)} and no prior, so their estimates are NaN. The total "
                "uses the weighted mean of the other areas for them.",
                stacklevel=2,
            )
            return
