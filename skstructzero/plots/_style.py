"""Common plot styling. matplotlib is imported lazily."""

from collections.abc import Iterable
from typing import Any

BLUE = "#0072b2"
ORANGE = "#d55e00"
GREY = "#8a939b"
LIGHT_GREY = "#dfe4e8"  # The palette is colour-blind safe.


def prepare_axes(ax: Any, width: float, height: float) -> Any:
    """Return `ax`, or new axes of `width` by `height` inches, without the top and right spines."""
    if ax is None:
        try:
            from matplotlib import pyplot
        except ImportError as error:
            raise ImportError("Plots need matplotlib: pip install matplotlib.") from error
        ax = pyplot.subplots(figsize=(width, height), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def format_label(label: Any, max_length: int = 40) -> str:
    """Return `label` truncated to `max_length`, with dollar signs escaped to disable mathtext."""
    formatted = f"{label:.10g}" if isinstance(label, float) else str(label)
    return (formatted if len(formatted) <= max_length else formatted[: max_length - 1] + "…").replace("$", r"\$")


def set_row_labels(ax: Any, labels: Iterable[str]) -> None:
    """Set the y tick labels of rows 0, 1, ... from top to bottom."""
    names = list(labels)
    ax.set_yticks(range(len(names)), names)
    ax.set_ylim(len(names) - 0.5, -0.5)
    ax.tick_params(axis="y", length=0)


def set_percent_formatter(axis: Any) -> None:
    """Format the ticks of `axis` as percentages."""
    axis.set_major_formatter(lambda proportion, _: f"{round(100 * proportion, 6) + 0:g}%")


def add_title_and_legend(ax: Any, title: str, handles: list[Any] | None = None) -> None:
    """Add `title` and a one-line legend between it and the axes."""
    ax.set_title(title, loc="left", pad=24, fontweight="bold", fontsize="medium")
    ax.legend(
        handles=handles,
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=6,
        frameon=False,
        fontsize="small",
        borderaxespad=0.2,
        borderpad=0.1,
        columnspacing=1.4,
        handlelength=1.4,
    )
