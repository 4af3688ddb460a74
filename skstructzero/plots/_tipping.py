"""An estimate against the shift of the imputed values."""

from typing import Any

import numpy as np
import pandas as pd

from ._style import BLUE, GREY, ORANGE, add_title_and_legend, prepare_axes

_REQUIRED_COLUMNS = {"estimate", "low", "high", "null", "tipped"}


def plot_tipping_point(table: pd.DataFrame, *, ax: Any = None) -> Any:
    """Draw an estimate and its interval against the shift, and mark the nearest tipping point on each side of 0.

    A tipping point is interpolated linearly between the two shifts that enclose it.

    Parameters
    ----------
    table : DataFrame
        From `tipping_point`.
    ax : matplotlib Axes, optional
        The target axes. By default a new figure.

    Returns
    -------
    Axes
    """
    if not (isinstance(table, pd.DataFrame) and set(table.columns) >= _REQUIRED_COLUMNS and 0 in table.index):
        raise TypeError("table must be the result of tipping_point, with its row for a shift of 0.")
    ax = prepare_axes(ax, 6.4, 3.8)
    ax.fill_between(table.index, table["low"], table["high"], color=BLUE, alpha=0.18, linewidth=0, label="interval")
    ax.plot(table.index, table["estimate"], "o-", color=BLUE, markersize=4, label="estimate")
    ax.axhline(table["null"].iloc[0], color=GREY, linewidth=1, label="null")
    for side in table.loc[:0.0].iloc[::-1], table.loc[0.0:]:
        if side["tipped"].any():
            shift = _interpolate_tipping_point(side)
            ax.axvline(shift, color=ORANGE, linestyle="--", label=f"tips at {shift:.3g}")
    ax.set(xlabel="shift of the imputed values (0 is missing at random)", ylabel="estimate")
    add_title_and_legend(ax, "Sensitivity to nonignorable missingness")
    return ax


def _interpolate_tipping_point(side: pd.DataFrame) -> float:
    """Return the first shift at which a bound crosses the null. `side` is ordered away from a shift of 0."""
    first_tipped = int(np.argmax(side["tipped"]))
    pair = side.iloc[first_tipped - 1 : first_tipped + 1]
    before, after = pair[["low", "high"]].sub(pair["null"], axis=0).to_numpy()
    crosses = np.sign(before) != np.sign(after)
    return float(np.interp((before[crosses] / (before - after)[crosses]).min(), [0, 1], pair.index))
