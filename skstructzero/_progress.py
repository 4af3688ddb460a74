"""The progress display of long operations, on standard error."""

import multiprocessing
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from numba.core import event
from tqdm import tqdm

_DELAY_SECONDS = 2.0  # With verbose="auto", a shorter operation displays nothing.
_REFRESH_SECONDS = 0.25
_COMPILATION_NOTICE = "compiling kernels, first use only"


@dataclass(eq=False)
class Stage:
    """A part of an operation. If `total` is None, only its elapsed time is displayed."""

    description: str
    total: int | None = None
    unit: str = ""
    count: int = 0
    start_time: float = field(default_factory=time.time)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def advance(self, count: int = 1) -> None:
        """Record that `count` more units are complete. Any thread may call this."""
        with self._lock:
            self.count += count


class _Display(event.Listener):
    """One line that shows the innermost stage. A thread refreshes it, so that it also runs during compilation."""

    def __init__(self, description: str, is_persistent: bool) -> None:
        self.stages = [Stage(description)]
        self.is_persistent = is_persistent
        self.stop_event = threading.Event()
        self._n_compilations = 0
        self._progress_bar: Any = None
        self._lock = threading.Lock()

    def on_start(self, _: event.Event) -> None:
        self._n_compilations += 1  # numba's compiler lock is held.

    def on_end(self, _: event.Event) -> None:
        self._n_compilations -= 1

    def refresh_until_stopped(self) -> None:
        timeout = _REFRESH_SECONDS if self.is_persistent else _DELAY_SECONDS
        while not self.stop_event.wait(timeout):
            self.refresh()
            timeout = _REFRESH_SECONDS

    def refresh(self) -> None:
        stage = self.stages[-1]
        description = f"{stage.description} ({_COMPILATION_NOTICE})" if self._n_compilations > 0 else stage.description
        elapsed = time.time() - stage.start_time
        if stage.total is None:
            text = f"{description} [{tqdm.format_interval(elapsed)}]"
        else:
            line_format = "{desc}: {percentage:3.0f}% {n_fmt}/{total_fmt} {unit} [{elapsed}<{remaining}]"
            text = tqdm.format_meter(
                stage.count, stage.total, elapsed, prefix=description, unit=stage.unit, bar_format=line_format
            )
        with self._lock:
            if self._progress_bar is None:
                self._progress_bar = tqdm(desc=text, bar_format="{desc}", leave=self.is_persistent)
            else:
                self._progress_bar.set_description_str(text)

    def close(self) -> None:
        if self._progress_bar is not None:
            self._progress_bar.close()


_DISPLAY: ContextVar[_Display | None] = ContextVar("display", default=None)


@contextmanager
def display_progress(description: str, verbose: bool | str) -> Iterator[None]:
    """Display the stages of the block: always, never, or for "auto" once it is slow and if a person is watching."""
    if _DISPLAY.get() is not None or not (_is_interactive() if verbose == "auto" else verbose):
        yield
        return
    display = _Display(description, is_persistent=verbose != "auto")
    thread = threading.Thread(target=display.refresh_until_stopped, daemon=True)
    with _DISPLAY.set(display), event.install_listener("numba:compile", display):
        thread.start()
        try:
            yield
        finally:
            display.stop_event.set()
            thread.join()
            display.close()


@contextmanager
def track_stage(description: str, total: int | None = None, unit: str = "") -> Iterator[Stage]:
    """Make the block the current stage of any active display."""
    stage = Stage(description, total, unit)
    if (display := _DISPLAY.get()) is None:
        yield stage
        return
    display.stages.append(stage)
    try:
        yield stage
        if display.is_persistent:
            display.refresh()
    finally:
        display.stages.remove(stage)


def count_items[T](items: Iterable[T], stage: Stage) -> Iterator[T]:
    """Yield `items`, and advance `stage` by one for each."""
    for item in items:
        stage.advance()
        yield item


def _is_interactive() -> bool:
    """Return whether standard error is a terminal or a notebook. Parallel workers would overwrite each other."""
    if multiprocessing.parent_process() is not None or threading.current_thread() is not threading.main_thread():
        return False
    is_notebook = type(sys.stderr).__module__.startswith(("ipykernel", "marimo"))
    return is_notebook or (hasattr(sys.stderr, "isatty") and sys.stderr.isatty())
