"""The trace, its diagnostics, the warning and warm starts."""

import warnings

import numpy as np
import pandas as pd
import pytest
from arviz_stats.base import array_stats
from estimators import build, short_fits
from scipy import signal
from sklearn.exceptions import ConvergenceWarning

from skstructzero import HouseholdDPMPMImputer, TruncatedLCMImputer
from skstructzero._mcmc.convergence import compute_effective_sample_size, compute_r_hat
from skstructzero._mcmc.trace import Trace
from skstructzero.datasets import make_households, make_survey

DATA = {"flat": make_survey(400, random_state=0), "household": make_households(150, random_state=0)}
parametrize_samplers = pytest.mark.parametrize("name", DATA)


def simulate_ar1_chains(correlation, shape, seed=0):
    noise = np.random.default_rng(seed).normal(size=shape)
    return signal.lfilter([(1 - correlation**2) ** 0.5], [1, -correlation], noise, axis=1)


@pytest.mark.parametrize("correlation", [-0.5, 0, 0.7, 0.99])
@pytest.mark.parametrize("shape", [(2, 9), (2, 101), (10, 150)])
def test_diagnostics_agree_with_arviz(correlation, shape):
    values = simulate_ar1_chains(correlation, (*shape, 4))
    values[0, :, 1] += 1  # A shifted chain, a chain with larger variance, and ties.
    values[0, :, 2] *= 3
    values[..., 3] = values[..., 3].round()
    for function, reference_function in (
        (compute_r_hat, array_stats.rhat),
        (compute_effective_sample_size, array_stats.ess),
    ):
        np.testing.assert_allclose(
            function(values), [reference_function(values[..., index]) for index in range(4)], rtol=1e-9
        )


def test_constant_quantity_has_nan_diagnostics():
    assert np.isnan([compute_r_hat(np.ones((2, 50, 1))), compute_effective_sample_size(np.ones((2, 50, 1)))]).all()


@short_fits
@parametrize_samplers
def test_trace_has_every_sweep_and_proportions_sum_to_one(name):
    imputer = build(name, **DATA[name].settings, n_burn=7, n_draws=4, thin=3).fit(DATA[name].data)
    trace = imputer.trace_
    assert trace.index.equals(pd.MultiIndex.from_product([range(2), range(19)]))
    assert {"log_likelihood", "occupied_classes", "alpha", "impossible_share"} < set(trace)
    np.testing.assert_allclose(trace.filter(like="marital=").sum(axis=1), 1, atol=1e-5)
    retained = trace["alpha"].unstack().to_numpy()[:, 7:]
    assert imputer.diagnostics().loc["alpha", ["mean", "r_hat"]].tolist() == pytest.approx(
        [retained.mean(), float(array_stats.rhat(retained))]
    )


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (1, 2, 3))])
def test_default_fits_of_built_in_data_do_not_warn(seed):
    for imputer, dataset in (
        (TruncatedLCMImputer, make_survey(random_state=seed)),
        (HouseholdDPMPMImputer, make_households(1000 if seed else 200, random_state=seed)),
    ):
        with warnings.catch_warnings(record=True, action="always") as caught:
            imputer(**dataset.settings, random_state=seed).fit(dataset.data)
        assert not caught, caught[0].message


@parametrize_samplers
def test_short_run_warns(name):
    with pytest.warns(ConvergenceWarning, match="Raise thin or n_draws"):
        build(name, **DATA[name].settings, n_burn=10, n_draws=10, thin=1).fit(DATA[name].data)


@pytest.mark.parametrize(
    ("name", "parameter"),
    [("flat", "n_components"), ("household", "n_household_classes"), ("household", "n_person_classes")],
)
def test_class_count_warning_names_parameter(name, parameter):
    with pytest.warns(ConvergenceWarning, match=f"Raise {parameter}"):
        build(name, **DATA[name].settings, **{parameter: 2}, n_burn=100, thin=10).fit(DATA[name].data)


@pytest.mark.parametrize(
    ("shift", "advice"),
    [(0, []), (np.linspace(0, 3, 200)[:, None], ["n_burn"]), (np.array([0, 3])[:, None, None], ["n_chains"])],
    ids=["mixed", "drifting", "separated"],
)
def test_convergence_warning_names_parameter(shift, advice):
    trace = Trace(simulate_ar1_chains(0.5, (2, 200, 3)) + shift, ["a=1", "a=2", "a=3"], ["a"] * 3, 200)
    assert [parameter for parameter in ("n_burn", "n_chains") if parameter in " ".join(trace.check_convergence())][
        :1
    ] == advice


def test_truncated_augmentation_warns():
    table = pd.DataFrame(np.random.default_rng(0).integers(2, size=(40, 24)).repeat(2, axis=1)).add_prefix("q")
    rules = [f"q{index} != q{index + 1}" for index in range(0, 48, 2)]
    with pytest.warns(ConvergenceWarning, match="cut short"):
        build("household", structural_zeros=rules, n_household_classes=1, n_person_classes=1, n_burn=30, n_draws=2).fit(
            table
        )


@short_fits
@parametrize_samplers
def test_a_warm_start_continues_the_chains(name):
    dataset = DATA[name]
    imputer = build(name, **dataset.settings, n_burn=60, warm_start=True).fit(dataset.data)
    before = imputer.trace_
    after = imputer.set_params(n_burn=0).fit(dataset.data).trace_
    pd.testing.assert_frame_equal(after.loc[before.index], before)
    log_likelihood = after["log_likelihood"].unstack()
    assert log_likelihood.shape == (2, 80)
    assert ((log_likelihood[70] - log_likelihood[69]).abs() < (log_likelihood[69] - log_likelihood[3]) / 2).all()
    with pytest.raises(ValueError, match="n_chains changed"):
        imputer.set_params(n_chains=3).fit(dataset.data)


@short_fits
def test_progress_bar_requires_verbose(capsys):
    dataset = DATA["flat"]
    build("flat", **dataset.settings).fit(dataset.data)
    assert capsys.readouterr() == ("", "")
    build("flat", **dataset.settings, verbose=True).fit(dataset.data)
    assert "40/40" in capsys.readouterr().err
