"""The interface between an estimator and its fitted posterior."""

from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np

from .._encoding.codebook import Codebook
from .._encoding.dataset import EncodedDataset


class Posterior(Protocol):
    """Posterior draws in chain order, and the predictions computed from them. Holds plain data only."""

    @property
    def n_draws(self) -> int:
        """The number of distinct draws."""

    def complete(
        self, dataset: EncodedDataset, draws: Sequence[int], rng: np.random.Generator, fitted: bool
    ) -> Iterator[np.ndarray]:
        """Yield the codes with missing cells drawn, for each of `draws`. `fitted` marks the training dataset."""

    def fill_with_modes(self, dataset: EncodedDataset) -> np.ndarray:
        """Return the codes with each missing cell set, in sequence, to its conditional mode."""

    def compute_probabilities(self, dataset: EncodedDataset) -> list[np.ndarray]:
        """Return, per column, the probabilities of shape (missing cell, level), in row order."""

    def compute_log_density(self, dataset: EncodedDataset) -> np.ndarray:
        """Return the log predictive probability of each record's observed cells."""

    def simulate(
        self, codebook: Codebook, n_records: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the codes of `n_records` new records, and each row's household index (None for a flat table)."""


def select_spaced_draws(n_requested: int, n_draws: int, offset: float = 0.5) -> np.ndarray:
    """Return `n_requested` evenly spaced draw indices, which therefore span the chains and their sweeps."""
    return ((np.arange(n_requested) + offset) * n_draws / n_requested).astype(int)
