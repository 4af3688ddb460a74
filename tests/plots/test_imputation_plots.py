"""Test the plots of associations and densities against directly computed reference values."""

import re

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from scipy import stats

from skstructzero import Imputations, TruncatedLCMImputer, ampute, plots

matplotlib.use("agg")
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


def build_frames():
    """Return a table, and completions that ignore x. A cell that stays missing is skipped."""
    rng = np.random.default_rng(0)
    x, noise = rng.normal(size=(2, 1000))
    truth = pd.DataFrame({"x": x + 1e6, "y": x + noise, "label": np.where(x > 0.5, "high", "low")})
    table = ampute(truth, {"y": 0.4, "label": 0.3}, random_state=0)
    frames = []
    for _ in range(3):
        draws = pd.DataFrame({"y": rng.normal(3, 1, 1000), "label": rng.choice(["high", "low"], 1000)})
        frames.append(table.fillna(draws.iloc[100:]))
    return table, frames


TABLE, FRAMES = build_frames()
IMPUTATIONS = Imputations.from_frames(FRAMES, original=TABLE)


def test_correlations_match_a_reference_computation():
    def encode_features(frame):
        return frame.assign(label=frame["label"].map({"low": 1.0, "high": 0.0}))

    expected = []
    for first, second in (("x", "y"), ("x", "label"), ("y", "label")):
        is_imputed = TABLE[[first, second]].isna().any(axis=1)
        stacked = pd.concat([frame[is_imputed] for frame in FRAMES])
        expected.append([encode_features(frame).corr().loc[first, second] for frame in (TABLE, stacked)])
    figure, ax = pyplot.subplots()
    assert plots.plot_associations(IMPUTATIONS, ["x", "y", "label"], n_labels=1, ax=ax) is ax
    np.testing.assert_allclose(ax.collections[0].get_offsets(), expected, atol=1e-8)
    observed, imputed = expected[1]  # It has the largest difference.
    assert ax.texts[-1].get_text().split() == ["1.", "x", "label=low", f"{observed:.2f}", "to", f"{imputed:.2f}"]
    figure.canvas.draw()


def test_dates_are_correlated_as_numbers():
    table, *frames = (frame.assign(y=pd.to_datetime(frame["y"], unit="D")) for frame in (TABLE, *FRAMES))
    dates = Imputations.from_frames(frames, original=table)
    points = [plots.plot_associations(each).collections[0].get_offsets() for each in (dates, IMPUTATIONS)]
    np.testing.assert_allclose(*points, atol=1e-6)


def test_pair_of_household_columns_counts_once_per_household():
    sizes = np.random.default_rng(0).integers(1, 6, len(TABLE))
    table, *frames = (frame.loc[frame.index.repeat(sizes)].reset_index(names="id") for frame in (TABLE, *FRAMES))
    nested = Imputations.from_frames(frames, original=table, household_id="id", household_columns=["x", "y"])
    points = [plots.plot_associations(each, ["x", "y"]).collections[0].get_offsets() for each in (nested, IMPUTATIONS)]
    np.testing.assert_allclose(*points)


def test_association_plot_exposes_the_attenuation_without_cycles():
    rng = np.random.default_rng(0)
    height, noise = rng.normal(size=(2, 800))
    truth = pd.DataFrame({f"q{index}": rng.choice(list("abcd"), 800) for index in range(25)})
    table = ampute(truth.assign(height=height, weight=0.8 * height + 0.6 * noise), 0.25, random_state=0)
    percentages = {}
    first_labels = {}
    for n_cycles in (0, "auto"):
        imputer = TruncatedLCMImputer(n_cycles=n_cycles, n_chains=2, n_burn=100, n_draws=5, thin=2, random_state=0)
        ax = plots.plot_associations(imputer.fit(table).sample_imputations(10))
        percentages[n_cycles] = int(re.search(r"keep (-?\d+)%", ax.get_title("left"))[1])
        first_labels[n_cycles] = ax.texts[-1].get_text().split()[1:3]
    assert percentages[0] < 60
    assert first_labels[0] == ["height", "weight"]
    assert 90 < percentages["auto"] < 110


def test_densities_match_a_kernel_estimate():
    figure, ax = pyplot.subplots()
    assert plots.plot_imputed_density(IMPUTATIONS, "y", ax=ax) is ax
    assert len(ax.lines) == len(FRAMES) + 1
    observed = TABLE["y"].dropna()
    imputed = [frame["y"][TABLE["y"].isna()].dropna() for frame in FRAMES]
    bandwidth = 0.9 * pd.concat([observed, *imputed]).std() * len(imputed[0]) ** -0.2
    grid = ax.lines[0].get_xdata()
    is_interior = (grid > grid[0] + 3 * bandwidth) & (grid < grid[-1] - 3 * bandwidth)
    outline = ax.collections[0].get_paths()[0].vertices
    curves = [pd.Series(outline[:, 1]).groupby(outline[:, 0]).max(), *(line.get_ydata() for line in ax.lines[:-1])]
    for curve, sample in zip(curves, [observed, *imputed], strict=True):
        expected = stats.norm.pdf(grid[:, None], sample, bandwidth).mean(axis=1)
        np.testing.assert_allclose(np.asarray(curve)[is_interior], expected[is_interior], atol=0.005)
    figure.canvas.draw()


@pytest.mark.parametrize("values", [[7.0] * 4, [0.0, 0.0, 1.0, 2.0], [None] * 4])
def test_density_of_few_distinct_values_integrates_to_one(values):
    table = pd.DataFrame({"n": [*values, None] * 10}, dtype=float)
    line = plots.plot_imputed_density(Imputations.from_frames([table.fillna(7.0)], original=table), "n").lines[0]
    assert np.trapezoid(line.get_ydata(), line.get_xdata()) == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: plots.plot_associations(TABLE), "sample_imputations"),
        (lambda: plots.plot_associations(IMPUTATIONS, ["x", "x"]), "two columns"),
        (lambda: plots.plot_associations(IMPUTATIONS, ["x", "lable"]), "Did you mean 'label'"),
        (lambda: plots.plot_associations(IMPUTATIONS, n_labels=-1), "n_labels"),
        (lambda: plots.plot_associations(Imputations.from_frames(FRAMES[:1] * 2)), "20 imputed rows"),
        (lambda: plots.plot_imputed_density(IMPUTATIONS, "label"), "does not hold numbers"),
        (lambda: plots.plot_imputed_density(IMPUTATIONS, "x"), "No cell of column 'x'"),
    ],
)
def test_invalid_arguments_raise_before_a_figure_is_created(draw, message):
    with pytest.raises((ValueError, TypeError), match=message):
        draw()
    assert not pyplot.get_fignums()
