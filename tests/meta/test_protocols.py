"""Metadata routing, frozen imputers, callbacks and the progress display."""

import io
import sys
import time

import numba
import numpy as np
import pandas as pd
import pytest
from estimators import ESTIMATORS, build, build_mixture, short_fits
from sklearn import config_context
from sklearn.callback import ScoringMonitor
from sklearn.callback._testing.callbacks import RecordingAutoPropagatedCallback
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.utils.estimator_checks import check_callback_support

from skstructzero import MultipleImputationClassifier, MultipleImputationRegressor, _progress

pytestmark = short_fits

X = pd.DataFrame({"a": [0, 1, 1, None, 0] * 8, "b": [0, 1, None, 1] * 10})
Y = np.arange(40) % 2
WEIGHTS = np.where(Y, 9.0, 1.0)


def build_wrapper(wrapper=MultipleImputationRegressor, imputer=None, estimator=None):
    return wrapper(imputer or build_mixture("flat"), estimator, n_imputations=2, random_state=0)


@pytest.mark.parametrize("wrapper", [MultipleImputationClassifier, MultipleImputationRegressor])
def test_sample_weight_is_routed_to_the_default_estimator(wrapper):
    def get_coefficients(model):
        return model.estimators_[0][-1].coef_.tolist()

    expected = get_coefficients(build_wrapper(wrapper).fit(X, Y, sample_weight=WEIGHTS))
    assert expected != get_coefficients(build_wrapper(wrapper).fit(X, Y))
    with config_context(enable_metadata_routing=True):
        model = build_wrapper(wrapper).set_score_request(sample_weight=True)
        assert get_coefficients(model.fit(X, Y, sample_weight=WEIGHTS)) == expected
        pipeline = make_pipeline(FunctionTransformer(), model).fit(X, Y, sample_weight=WEIGHTS)
        assert get_coefficients(pipeline[-1]) == expected
        folds = [(np.arange(40), np.arange(40))]
        result = cross_validate(model, X, Y, params={"sample_weight": WEIGHTS}, cv=folds, return_estimator=True)
        assert get_coefficients(result["estimator"][0]) == expected


@config_context(enable_metadata_routing=True)
def test_metadata_follows_the_requests_of_each_step():
    before = StandardScaler().set_fit_request(sample_weight="scaler_weight")
    after = StandardScaler().set_fit_request(sample_weight=False)
    imputer = make_pipeline(before, build_mixture("flat"), after)
    model = build_wrapper(imputer=imputer, estimator=Ridge(alpha=1e12).set_fit_request(sample_weight=True))
    model.fit(X, Y, sample_weight=WEIGHTS, scaler_weight=(X["a"] == 1) + 1e-12)
    assert model.imputer_[0].mean_[0] == pytest.approx(1)
    np.testing.assert_allclose(model.predict(X), 0.9)
    with pytest.raises(TypeError, match="scaler_weight"):
        build_wrapper(estimator=Ridge()).fit(X, Y, scaler_weight=WEIGHTS)


@pytest.mark.parametrize("wrapper", [MultipleImputationClassifier, MultipleImputationRegressor])
@pytest.mark.parametrize("name", ESTIMATORS)
def test_frozen_imputer_is_not_refitted(name, wrapper):
    imputer = build_mixture(name).fit(X)
    model = imputer.model_
    state = model.stream.bit_generator.state
    fitted = build_wrapper(wrapper, FrozenEstimator(imputer)).fit(X[:20], Y[:20])
    assert fitted.score(X, Y) > 0.5
    assert imputer.model_ is model
    assert model.stream.bit_generator.state == state


@pytest.mark.parametrize(
    "imputer", [SimpleImputer(), make_pipeline(StandardScaler(), build("linear"), StandardScaler())]
)
def test_frozen_pipeline_or_third_party_imputer(imputer):
    frozen = FrozenEstimator(imputer.fit(X))
    expected = frozen.transform(X)
    assert build_wrapper(imputer=frozen).fit(X[:7], Y[:7]).score(X, Y) > 0.3
    np.testing.assert_array_equal(frozen.transform(X), expected)


@pytest.mark.parametrize("estimator", [None, Ridge()])
def test_wrapper_applies_skip_value_and_indicators(estimator):
    table = pd.DataFrame({"smokes": [0, 1, 1, 1] * 20, "cigs": [None, 5, None, 5] * 20})
    y = [0, 0, 1, 0] * 20  # Only the indicator predicts it.
    imputer = build_mixture("flat", not_applicable={"cigs": "smokes == 0"}, skip_value=0, add_indicator=True)
    fitted = build_wrapper(imputer=imputer.set_params(on_undeclared_skip="raise"), estimator=estimator).fit(table, y)
    assert fitted.remove_training_data().score(table, y) > 0.95
    assert len(fitted.imputer_.model_.source.table) == 0


def test_target_is_never_taken_for_a_filter():
    table = pd.DataFrame({"a": [None, 1, None, 2] * 50, "b": 1})
    assert len(build_wrapper(MultipleImputationClassifier).fit(table, [0, 1] * 100).estimators_) == 2


@pytest.mark.parametrize("estimator", [*map(build_mixture, ESTIMATORS), build_wrapper(MultipleImputationClassifier)])
def test_callback_support(estimator):
    check_callback_support(type(estimator).__name__, estimator)


def test_callbacks_reach_each_chain_and_the_fitted_imputer():
    recorder = RecordingAutoPropagatedCallback()
    make_pipeline(build_mixture("flat", n_jobs=2)).set_callbacks(recorder).fit(X)
    ended = [entry["context"].task_name for entry in recorder.record if entry["name"] == "on_fit_task_end"]
    assert ended[:4] == ["chain", "chain", "posterior", "conditional models"]
    monitor = ScoringMonitor(scoring_train=lambda imputer, table, _: imputer.score(table))
    fitted = build_mixture("flat").set_callbacks(monitor).fit(X)
    assert [entry["score"] for entry in monitor.get_logs().train_scores] == [fitted.score(X)]


class Terminal(io.StringIO):
    def isatty(self):
        return True


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_slow_work_and_compilation_are_displayed_in_a_terminal(monkeypatch):
    monkeypatch.setattr(sys, "stderr", Terminal())
    monkeypatch.setattr(_progress, "_DELAY_SECONDS", 0.01)
    with _progress.display_progress("Fitting", "auto"), _progress.track_stage("Sampling", 8, "sweeps") as stage:
        stage.advance(2)
        wait_until(lambda: "Sampling:  25% 2/8 sweeps" in sys.stderr.getvalue())
        with numba.core.event.trigger_event("numba:compile"):
            wait_until(lambda: "Sampling (compiling kernels" in sys.stderr.getvalue())


@pytest.mark.parametrize(
    ("stream", "verbose", "delay", "is_displayed"),
    [
        (Terminal, "auto", 0, True),
        (Terminal, "auto", 600, False),
        (Terminal, False, 0, False),
        (io.StringIO, "auto", 0, False),
    ],
)
def test_default_display_needs_a_terminal_and_slow_work(monkeypatch, stream, verbose, delay, is_displayed):
    monkeypatch.setattr(sys, "stderr", stream())
    monkeypatch.setattr(_progress, "_DELAY_SECONDS", delay)
    build_mixture("flat", verbose=verbose, n_burn=2000).fit(X)
    assert bool(sys.stderr.getvalue()) == is_displayed
