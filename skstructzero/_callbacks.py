"""The tasks of a fit, as scikit-learn's callbacks see them."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from sklearn.callback import CallbackContext


class FitTask(NamedTuple):
    """A node of the task tree. `estimator` is the object whose `fit` the user called."""

    estimator: Any
    context: CallbackContext

    def create_subtask(self, name: str, max_subtasks: int | None = 0) -> FitTask:
        """Return the next child task. `max_subtasks` is None if it is not known yet."""
        return FitTask(self.estimator, self.context.subcontext(task_name=name, max_subtasks=max_subtasks))

    @contextmanager
    def run(self, **arguments: Any) -> Iterator[None]:
        """Call the hooks with `arguments` before and after the block, in which this is the current task."""
        begin_arguments = {name: value for name, value in arguments.items() if name != "reconstruction_attributes"}
        self.context.call_on_fit_task_begin(estimator=self.estimator, **begin_arguments)
        with CURRENT_TASK.set(self):
            yield
        self.context.call_on_fit_task_end(estimator=self.estimator, **arguments)


CURRENT_TASK: ContextVar[FitTask | None] = ContextVar("fit_task", default=None)


def create_subtask(name: str, max_subtasks: int | None = 0) -> FitTask:
    """Return the next child of the current task."""
    task = CURRENT_TASK.get()
    assert task is not None, "create_subtask requires a fit in progress."
    return task.create_subtask(name, max_subtasks)
