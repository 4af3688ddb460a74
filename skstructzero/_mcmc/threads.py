"""Distributes batches of records over threads. The kernels release the GIL."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from contextvars import ContextVar
from functools import cache

from joblib import effective_n_jobs
from threadpoolctl import ThreadpoolController  # type: ignore[import-untyped]

# `with N_JOBS.set(n_jobs):` sets the thread count of every `map_in_threads` in the block.
N_JOBS: ContextVar[int | None] = ContextVar("n_jobs", default=1)


def map_in_threads[Batch, Result](function: Callable[[Batch], Result], batches: Sequence[Batch]) -> list[Result]:
    """Return the result for each batch, in order. Ctrl-C cancels the batches that have not started."""
    if len(batches) <= 1:  # Starting a thread takes longer than processing one row.
        return [function(batch) for batch in batches]
    with ThreadPoolExecutor(effective_n_jobs(N_JOBS.get())) as pool:
        return list(pool.map(function, batches))


def limit_blas_threads() -> AbstractContextManager[object]:
    """Limit BLAS to one thread, so that its rounding does not depend on the core count and `n_jobs` is respected."""
    return _get_controller().limit(limits=1, user_api="blas")


_get_controller = cache(ThreadpoolController)
