"""Trace plots of the MCMC chains."""

from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from .._data.names import format_value, suggest_name
from .._mcmc.convergence import compute_effective_sample_size, compute_r_hat
from .._models.mcmc_imputer import MCMCImputer
from ._style import BLUE, LIGHT_GREY, ORANGE, add_title_and_legend, format_label, prepare_axes, set_percent_formatter

_COLOURS = (BLUE, ORANGE, "#009e73", "#cc79a7", "#e6a800", "#56b4e9", "#333333")
_MAX_LABELLED_CHAINS = 5  # With the warm-up, these fill the legend's line.
_CYCLE_PREFIX = "cycles: "  # As in `diagnostics()`.


def plot_trace(imputer: Any, quantity: str = "log_likelihood", *, ax: Any = None) -> Any:
    """Draw a quantity of `trace_` or `cycle_trace_` along each chain. After warm-up, they should overlap and not drift.

    For `trace_`, the vertical range is set by the sweeps after warm-up, since the first ones would flatten them.

    Parameters
    ----------
    imputer : fitted TruncatedLCMImputer or HouseholdDPMPMImputer
    quantity : str, default="log_likelihood"
        A column of `trace_`, such as "occupied_classes", or "marital=single" for that label's proportion
        of the imputed cells. For a column of `cycle_trace_`, add the prefix that it has in `diagnostics()`:
        "cycles: mean income".
    ax : matplotlib Axes, optional
        The target axes. By default a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> import pandas as pd
    >>> from skstructzero import TruncatedLCMImputer
    >>> people = pd.DataFrame({"vote": ["yes", "yes", "yes", "no", None] * 20})
    >>> imputer = TruncatedLCMImputer(n_chains=3, random_state=0).fit(people)
    >>> len(plot_trace(imputer, "vote=yes").lines)
    3
    """
    if not isinstance(imputer, MCMCImputer):
        raise TypeError(f"A {type(imputer).__name__} runs no chains, so it has no trace.")
    check_is_fitted(imputer)
    series, n_retained = _select_trace(imputer, quantity)
    step_name = series.index.names[1]
    chains = series.unstack(step_name)
    sweeps = chains.columns.to_numpy()
    retained_values = chains.to_numpy(dtype=float)[:, -n_retained:]

    ax = prepare_axes(ax, 7, 3.2)
    line_width = 1.2 if step_name == "cycle" else 0.6
    handles = [
        ax.plot(sweeps, values, color=colour, linewidth=line_width, alpha=0.7, label=f"chain {chain}")[0]
        for (chain, values), colour in zip(chains.iterrows(), cycle(_COLOURS))
    ]
    if len(chains) > _MAX_LABELLED_CHAINS:
        handles = handles[:1]
        handles[0].set_label(f"one of {len(chains)} chains")
    if n_retained < len(sweeps):
        handles.append(
            ax.axvspan(sweeps[0], sweeps[-n_retained], color=LIGHT_GREY, alpha=0.7, linewidth=0, label="warm-up")
        )
    if step_name == "cycle":
        ax.locator_params(axis="x", integer=True)
    elif np.isfinite(value_range := np.ptp(retained_values)) and value_range > 0:
        ax.set_ylim(retained_values.min() - value_range / 6, retained_values.max() + value_range / 6)
    ax.margins(x=0)
    ax.set(xlabel=step_name, ylabel=format_label(quantity.removeprefix(_CYCLE_PREFIX)).replace("_", " "))
    if "=" in quantity:
        ax.set_ylabel("proportion of imputed cells")
        set_percent_formatter(ax.yaxis)
    r_hat = compute_r_hat(retained_values[..., None])[0]
    effective_size = compute_effective_sample_size(retained_values[..., None])[0]
    summary = (
        f": R-hat {r_hat:.2f}, effective sample size {effective_size:,.0f}"
        if np.isfinite([r_hat, effective_size]).all()
        else ""
    )
    add_title_and_legend(ax, format_label(quantity) + summary, handles)
    return ax


def _select_trace(imputer: MCMCImputer, quantity: str) -> tuple[pd.Series, int]:
    """Return `quantity` by chain and sweep or cycle, and the number of those that follow the warm-up."""
    trace = imputer.trace_
    if quantity in trace.columns:
        return trace[quantity], imputer.schedule_.n_draws * imputer.schedule_.thin
    cycle_trace = imputer.cycle_trace_.add_prefix(_CYCLE_PREFIX)
    conditional = imputer.model_.conditional
    if conditional is not None and quantity in cycle_trace.columns:
        return cycle_trace[quantity], conditional.trace.n_kept
    if conditional is None and str(quantity).startswith(_CYCLE_PREFIX):
        raise ValueError(f"quantity is {format_value(quantity)}, but cycle_trace_ is empty, since n_cycles is 0.")
    raise ValueError(
        f"quantity is {format_value(quantity)}, which is not a column of trace_, or {_CYCLE_PREFIX!r} and a column of "
        f"cycle_trace_. {suggest_name(quantity, [*trace, *cycle_trace])}"
    )
