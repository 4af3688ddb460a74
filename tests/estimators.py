"""The one list of estimators, each set up for a short fit, that the shared tests run over."""

import pytest
from sklearn.base import clone

from skstructzero import HouseholdDPMPMImputer, LinearBayesProportion, TruncatedLCMImputer

SHORT_CHAINS = {"n_chains": 2, "n_burn": 10, "n_draws": 10, "thin": 1, "n_jobs": 1, "random_state": 0}

ESTIMATORS = {
    "flat": TruncatedLCMImputer(n_components=6, **SHORT_CHAINS),
    "joint": TruncatedLCMImputer(n_components=6, truncation="joint", **SHORT_CHAINS),
    "household": HouseholdDPMPMImputer(n_household_classes=4, n_person_classes=3, **SHORT_CHAINS),
    "linear": LinearBayesProportion(random_state=0),
}

short_fits = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def build(name, **settings):
    """Return an unfitted clone of `ESTIMATORS[name]` with `settings` applied."""
    return clone(ESTIMATORS[name]).set_params(**settings)


def list_estimators_with(parameter):
    """Return the names of the estimators whose constructor has `parameter`."""
    return [name for name, estimator in ESTIMATORS.items() if parameter in estimator.get_params()]


def build_mixture(name, **settings):
    """Return `build(name, **settings)` without conditional models, for tests that do not concern them."""
    return build(name, **({"n_cycles": 0} if name in list_estimators_with("n_cycles") else {}) | settings)
