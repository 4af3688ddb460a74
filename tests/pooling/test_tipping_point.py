"""The tipping-point table and its plot."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

from skstructzero import TruncatedLCMImputer, tipping_point
from skstructzero.plots import plot_tipping_point


@pytest.fixture(scope="module")
def imputer():
    """The treatment adds 0.5 to `score`, which is missing in half of the treated rows only."""
    rng = np.random.default_rng(0)
    treated = np.arange(600) % 2
    table = pd.DataFrame({"treated": treated, "score": 0.5 * treated + rng.normal(size=600)})
    table["score"] = table["score"].mask(np.arange(600) % 4 == 1)
    table["smokes"] = rng.choice(["yes", "no", None], 600)
    return TruncatedLCMImputer(random_state=0).fit(table)


def estimate_effect(imputations):
    return imputations.glm("score ~ treated").loc["treated"]


def test_effect_moves_by_the_shift_times_the_missing_fraction(imputer):
    table = tipping_point(imputer, estimate_effect, "score", [0.5, -1], M=5)
    assert table.index.tolist() == [-1, 0, 0.5]
    assert_allclose(table["estimate"] - table.loc[0, "estimate"], 0.5 * table.index, atol=0.06)
    assert table["significant"].tolist() == [False, True, True]
    assert table["tipped"].tolist() == [True, False, False]
    assert_frame_equal(tipping_point(imputer, estimate_effect, "score", [0.5, -1], M=5), table)


def test_log_odds_shift_moves_a_proportion(imputer):
    table = tipping_point(
        imputer, lambda imputations: imputations.means("smokes == 'yes'"), "smokes", [-2, 2], label="yes", null=0.5, M=5
    )
    assert_allclose(table["estimate"].diff()[1:], (0.88 - 0.5) / 3, atol=0.03)
    assert table["tipped"].tolist() == [True, False, True]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"deltas": []}, "finite numbers"),
        ({"column": "scor"}, "Did you mean 'score'"),
        ({"column": "treated", "label": 1}, "No cell of column 'treated' is imputed"),
        ({"estimate": lambda imputations: imputations.proportions("smokes")}, "must return one row"),
    ],
)
def test_invalid_arguments_raise(imputer, arguments, message):
    with pytest.raises(ValueError, match=message):
        tipping_point(imputer, **{"estimate": estimate_effect, "column": "score", "deltas": [1], "M": 2, **arguments})


def test_plot_interpolates_the_tipping_point():
    estimates = pd.Series([0.0, 2.0, 4.0, 6.0], [-2.0, -1.0, 0.0, 1.0])
    table = pd.DataFrame({"estimate": estimates, "low": estimates - 1.5, "high": estimates + 1.5, "null": 0.0})
    ax = plot_tipping_point(table.assign(tipped=table["low"] < 0), ax=Figure().subplots())
    assert [line.get_label() for line in ax.lines] == ["estimate", "null", "tips at -1.25"]
