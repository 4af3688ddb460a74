"""Runs chains in parallel, in time slices short enough for progress reports and Ctrl-C."""

import time
from collections.abc import Sequence
from contextlib import nullcontext
from threading import Event
from typing import Any, NamedTuple, Protocol

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs

from .._callbacks import CURRENT_TASK, FitTask, create_subtask
from .._progress import Stage, track_stage
from .._serialization import register_stored_type

SUMMARY_NAMES = ("log_likelihood", "occupied_classes", "smallest_class", "alpha", "impossible_share")
LOG_LIKELIHOOD, OCCUPIED_CLASSES, SMALLEST_CLASS, ALPHA, INFEASIBLE_PROBABILITY = range(len(SUMMARY_NAMES))

_SLICE_SECONDS = 0.2


@register_stored_type("schedule")
class Schedule(NamedTuple):
    """Each chain runs `n_burn` warm-up sweeps, then retains one draw per `thin` sweeps until it has `n_draws`."""

    n_chains: int
    n_burn: int
    n_draws: int
    thin: int


class Chain(Protocol):
    """One chain, with its own working memory."""

    def advance(self, n_sweeps: int) -> np.ndarray:
        """Run `n_sweeps` sweeps and return a row for each: the summaries, then the imputed cell count per level."""

    def copy_parameters(self) -> Any:
        """Return a copy of the current parameters: a named tuple of arrays, from which a chain can resume."""


class Sampler(Protocol):
    """The data and the prior, shared read-only by all chains."""

    def create_chain(self, rng: np.random.Generator, start: Any) -> Chain:
        """Return a chain initialised at the draw `start`, or at the default initial state if `start` is None."""


class Run(NamedTuple):
    """The retained draws and the trace of all chains."""

    draws: list[Any]  # Concatenated in chain order.
    trace: np.ndarray  # Shape (chain, sweep, quantity).


class _Monitor:
    """The progress, each chain's callback task and the cancellation event, shared with the chains' threads."""

    def __init__(self, stage: Stage | None = None, tasks: Sequence[FitTask] = ()) -> None:
        self.stage = stage
        self.tasks = tasks
        self.stop_event = Event()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _Monitor, ()  # A chain in another process reports no progress.


def run_chains(
    sampler: Sampler,
    schedule: Schedule,
    rngs: Sequence[np.random.Generator],
    starts: Sequence[Any],
    n_jobs: int | None,
) -> Run:
    """Run one chain per element of `rngs` and `starts`. The result does not depend on `n_jobs` or the backend."""
    n_sweeps = len(rngs) * (schedule.n_burn + schedule.n_draws * schedule.thin)
    with track_stage("Sampling", n_sweeps, "sweeps") as stage:
        monitor = _Monitor(stage, [create_subtask("chain") for _ in rngs] if CURRENT_TASK.get() else ())
        try:
            runs = Parallel(n_jobs=min(effective_n_jobs(n_jobs), len(rngs)), prefer="threads")(
                delayed(_run_chain_task)(index, sampler, schedule, rng, start, monitor)
                for index, (rng, start) in enumerate(zip(rngs, starts, strict=True))
            )
        finally:
            monitor.stop_event.set()  # Otherwise the threads keep running after the caller is interrupted.
    return Run([draw for run in runs for draw in run.draws], np.stack([run.trace for run in runs]))


def _run_chain_task(
    index: int, sampler: Sampler, schedule: Schedule, rng: np.random.Generator, start: Any, monitor: _Monitor
) -> Run:
    with monitor.tasks[index].run() if monitor.tasks else nullcontext():
        return _run_chain(sampler, schedule, rng, start, monitor)


def _run_chain(sampler: Sampler, schedule: Schedule, rng: np.random.Generator, start: Any, monitor: _Monitor) -> Run:
    chain = sampler.create_chain(rng, start)
    draws = []
    trace = []
    sweeps_per_slice = 1
    for remaining in [schedule.n_burn + schedule.thin] + [schedule.thin] * (schedule.n_draws - 1):
        while remaining and not monitor.stop_event.is_set():
            n_sweeps = min(remaining, sweeps_per_slice)
            start_time = time.perf_counter()
            trace.append(chain.advance(n_sweeps))
            sweeps_per_slice = min(
                1 + int(n_sweeps * _SLICE_SECONDS / (time.perf_counter() - start_time + 1e-6)), 8 * sweeps_per_slice
            )
            remaining -= n_sweeps
            if monitor.stage is not None:
                monitor.stage.advance(n_sweeps)
        draws.append(chain.copy_parameters())
    return Run(draws, np.concatenate(trace) if trace else np.zeros(0))
