"""Lazy imputation of a Dask DataFrame."""

from typing import Any

from narwhals.dependencies import is_dask_dataframe
from sklearn.utils.validation import check_is_fitted

from .._models.base import BaseImputer
from .._models.partitions import complete_partitions


def complete_dask_frame(
    imputer: Any, X: Any, *, sample_posterior: bool | None = None, shuffle: bool = True, random_state: Any = None
) -> Any:
    """Complete a Dask frame lazily, with a fitted imputer. The frame need not fit in memory.

    `imputer.transform(X)` does the same with the default arguments. A random completion takes one
    posterior draw for the whole frame, and draws the cells of each partition independently.

    Parameters
    ----------
    imputer : fitted imputer
        A skstructzero imputer.
    X : Dask DataFrame
        Must have the columns seen in `fit`.
    sample_posterior : bool, optional
        Whether to draw a random completion rather than the most probable values. Defaults to
        `imputer.sample_posterior`.
    shuffle : bool, default=True
        Whether to gather each household's rows first, and restore the row order afterwards. False saves
        both shuffles, but is right only if no household spans two partitions. Flat tables ignore it.
    random_state : int or Generator, optional
        Makes a random completion reproducible, for the same partitions. Otherwise the call continues the
        stream that `fit` seeded, so that a loop gives multiple imputations.

    Returns
    -------
    Dask DataFrame
        With the partitions, divisions, index and order of `X`. Every `compute` gives the same cells.

    Examples
    --------
    >>> import dask.dataframe as dd
    >>> import pandas as pd
    >>> from skstructzero import TruncatedLCMImputer
    >>> people = pd.DataFrame({"age": [8, 40, 35, 9], "marital": ["single", "married", "married", None]})
    >>> imputer = TruncatedLCMImputer(["age < 15 and marital == 'married'"], random_state=0).fit(people)
    >>> completed = complete_dask_frame(imputer, dd.from_pandas(people, npartitions=2), sample_posterior=True)
    >>> completed["marital"].compute().tolist()
    ['single', 'married', 'married', 'single']
    """
    if not isinstance(imputer, BaseImputer):
        raise TypeError(f"imputer must be one of this library's imputers, not a {type(imputer).__name__}.")
    check_is_fitted(imputer)
    if not is_dask_dataframe(X):
        raise TypeError(f"X must be a Dask DataFrame, not a {type(X).__name__}. For any other table, use transform.")
    is_random = imputer.sample_posterior if sample_posterior is None else sample_posterior
    rng = imputer.model_.get_generator(random_state) if is_random else None
    return complete_partitions(imputer.model_, imputer.on_violation, X, rng, shuffle)
