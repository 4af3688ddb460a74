"""Collect the domain estimates of each imputation, for pooling."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .linearisation import DomainPartition
from .request import Request
from .results import PooledEstimates


class CollectedEstimates(NamedTuple):
    """The estimates of the estimable `domains`. The last axis of the other arrays runs over domains, then terms."""

    domains: np.ndarray
    estimates: np.ndarray  # Per imputation. NaN where the domain is empty.
    variances: np.ndarray  # One row: the mean over the imputations.
    covariance: np.ndarray | None  # Also the mean over the imputations.
    n_records: np.ndarray
    kish_size: np.ndarray
    df: np.ndarray
    n_clusters: np.ndarray

    def attach_covariance(self, table: pd.DataFrame, request: Request) -> PooledEstimates:
        """Return the pooled `table` with the data for its covariance."""
        covariance = np.asarray(self.covariance)
        return PooledEstimates(table, self.estimates, covariance, self.df, request.rule, request.confidence)


class DomainEstimates:
    """Accumulates the estimates of `terms` in every domain. If `keeps_empty_domains`, an empty domain's 0 counts."""

    def __init__(self, request: Request, terms: list[tuple[Any, ...]], keeps_empty_domains: bool = False) -> None:
        self.terms = terms
        self.keeps_empty_domains = keeps_empty_domains
        self._request = request
        self._estimates: list[np.ndarray] = []
        self._sizes: list[np.ndarray] = []
        self._variance_sum: Any = 0.0

    def append(self, estimates: np.ndarray, variances: np.ndarray, partition: DomainPartition) -> None:
        """Add one imputation's flat `estimates`, with their variances or covariance matrix."""
        is_present = np.repeat(partition.n_records > 0, len(self.terms))
        self._estimates.append(np.where(is_present, estimates, 0 if self.keeps_empty_domains else np.nan))
        self._variance_sum = self._variance_sum + np.where(is_present, variances, 0)
        self._sizes.append(np.array([partition.n_records, partition.kish_size, partition.df, partition.n_clusters]))

    def collect(self) -> CollectedEstimates:
        """Return the estimates of the domains that have records in enough imputations."""
        sizes = np.array(self._sizes)
        n_records = sizes[:, 0]
        domains = self._request.domains.select_estimable(
            np.broadcast_to(n_records.sum(axis=0), n_records.shape) if self.keeps_empty_domains else n_records
        )
        cells = (domains[:, None] * len(self.terms) + np.arange(len(self.terms))).ravel()
        estimates = np.array(self._estimates)[:, cells]
        n_imputations = (~np.isnan(estimates)).sum(axis=0)
        covariance = None
        if self._variance_sum.ndim == 2:
            covariance = self._variance_sum[np.ix_(cells, cells)] / n_imputations
        variances = self._variance_sum[cells] / n_imputations if covariance is None else np.diag(covariance)
        mean_records, kish_size, df, n_clusters = np.repeat(
            np.nanmean(sizes[..., domains], axis=0), len(self.terms), axis=1
        )
        return CollectedEstimates(
            domains, estimates, variances[None], covariance, mean_records, kish_size, np.maximum(df, 1), n_clusters
        )
