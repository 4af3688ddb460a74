"""Associations in observed rows against those in imputed rows."""

from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_scalar

from .._data.names import check_columns
from .._pooling.imputations import Imputations
from ._cells import check_imputations
from ._correlations import MIN_ROW_COUNT, compare_correlations
from ._style import BLUE, GREY, ORANGE, add_title_and_legend, prepare_axes

# The slope uses only correlations that are too large to be sampling error, which no imputer reproduces.
_MIN_CORRELATION = 0.1
_MIN_Z_SCORE = 4


def plot_associations(imputations: Imputations, columns: Any = None, *, n_labels: int = 5, ax: Any = None) -> Any:
    """Draw each correlation between two columns in the observed rows against the same in the imputed rows.

    A feature is a numeric column, or the indicator of one of a categorical column's 10 commonest labels. Each point is
    a pair of features of two columns. Its observed rows have both cells observed. Its imputed rows have either
    imputed, and are pooled over imputations. Rows with a skipped cell are in neither, and a pair needs 20 of each.

    Points on the diagonal are associations that the imputations preserve, and points nearer the horizontal axis are
    attenuated. The title gives the least-squares slope through the origin, over the observed correlations that exceed
    0.1 and 4 standard errors. Nonrespondents who differ from respondents also move points off the diagonal.

    Parameters
    ----------
    imputations : Imputations
        From `sample_imputations`, or `Imputations.from_frames` for another tool's.
    columns : list, optional
        Two or more columns. By default all that are modelled.
    n_labels : int, default=5
        The number of pairs of columns to label: those whose two correlations differ by the most standard errors.
    ax : matplotlib Axes, optional
        The target axes. By default a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> import pandas as pd
    >>> from skstructzero import Imputations
    >>> people = pd.DataFrame({"age": [8, 40, 8, 40] * 20, "votes": ["no", "yes", None, None] * 20})
    >>> frames = [people.fillna(label) for label in ("no", "yes")]  # These ignore age.
    >>> plot_associations(Imputations.from_frames(frames, original=people)).get_title("left")
    'Imputed rows keep 0% of the correlation'
    """
    check_imputations(imputations)
    check_scalar(n_labels, "n_labels", Integral, min_val=0)
    if columns is None:
        names = [column.name for column in imputations.modelled_columns] or list(imputations.fills)
    else:
        names = list(dict.fromkeys(check_columns(columns, list(imputations.table.columns), "columns")))
    if len(names) < 2:
        raise ValueError("An association needs two columns: name at least two in columns.")
    pairs = compare_correlations(imputations, names)
    if pairs.empty:
        raise ValueError(
            f"No pair of columns varies in {MIN_ROW_COUNT} observed rows and {MIN_ROW_COUNT} imputed rows."
        )
    standard_errors = np.sqrt(1 / pairs["observed_count"] + 1 / pairs["imputed_count"])
    pairs = pairs.assign(z_score=(pairs["imputed"] - pairs["observed"]).abs() / standard_errors)
    worst_pairs = pairs.sort_values("z_score", ascending=False).drop_duplicates("column_pair").head(n_labels)
    slope = _estimate_slope(pairs)
    correlations = pairs[["observed", "imputed"]].to_numpy()
    limits = np.array([min(correlations.min(), 0) - 0.08, max(correlations.max(), 0) + 0.08])

    ax = prepare_axes(ax, 7.4, 4.6)
    ax.axhline(0, color=GREY, linewidth=0.5)
    ax.scatter(*correlations.T, 12, BLUE, alpha=0.5, linewidths=0, zorder=3, label=f"pairs ({len(pairs):,})")
    ax.plot(limits, limits, color=GREY, linewidth=1, label="preserved")
    title = "No observed correlation is strong"
    if slope is not None:
        ax.plot(limits, slope * limits, color=BLUE, linewidth=1, linestyle="--", label="fitted slope")
        title = f"Imputed rows keep {round(100 * slope)}% of the correlation"
    if len(worst_pairs):
        _label_pairs(ax, worst_pairs)
    ax.set(xlim=limits, ylim=limits, xlabel="correlation in observed rows", ylabel="correlation in imputed rows")
    add_title_and_legend(ax, title)
    return ax


def _estimate_slope(pairs: pd.DataFrame) -> float | None:
    """Return the slope of imputed on observed correlations, weighted by imputed rows. None if none is strong."""
    strong = pairs[
        pairs["observed"].abs() > np.maximum(_MIN_CORRELATION, _MIN_Z_SCORE / pairs["observed_count"] ** 0.5)
    ]
    weighted = strong["observed"] * strong["imputed_count"]
    return float(weighted @ strong["imputed"] / (weighted @ strong["observed"])) if len(strong) else None


def _label_pairs(ax: Any, pairs: pd.DataFrame) -> None:
    """Number the points of `pairs`, and list their names beside the axes, where they cannot cover a point."""
    ax.scatter(pairs["observed"], pairs["imputed"], 22, ORANGE, marker="D", lw=0, zorder=4, label="largest differences")
    entries = []
    for rank, pair in enumerate(pairs.itertuples(), 1):
        offset = (0, 5 if rank % 2 else -11)  # Alternate, to separate the numbers of adjacent points.
        point = (pair.observed, pair.imputed)
        ax.annotate(str(rank), point, offset, textcoords="offset points", ha="center", color=ORANGE, size="small")
        entries.append(f"{rank}. {pair.first}\n    {pair.second}\n    {pair.observed:.2f} to {pair.imputed:.2f}")
    ax.text(1.03, 1, "\n\n".join(entries), transform=ax.transAxes, va="top", size="small")
