"""Multiple imputation of categorical survey data that never produces an impossible record."""

from importlib.metadata import version

from . import datasets, plots
from ._encoding.reader import find_violations
from ._meta.dask import complete_dask_frame
from ._meta.prediction import MultipleImputationClassifier, MultipleImputationRegressor
from ._model_selection.masking import ampute
from ._model_selection.scorer import imputation_scorer
from ._model_selection.validation import cross_validate_imputation
from ._models.bayes_linear.estimator import LinearBayesProportion
from ._models.bayes_linear.sensitivity import prior_sensitivity
from ._models.household.estimator import HouseholdDPMPMImputer
from ._models.latent_class.estimator import TruncatedLCMImputer
from ._pooling.analyses import pool
from ._pooling.imputations import Imputations
from ._pooling.joint_tests import pool_tests
from ._pooling.replicates import ReplicateWeights
from ._pooling.results import PooledEstimates
from ._pooling.tipping import tipping_point
from .exceptions import RuleError, ViolationError

__version__ = version(__name__)

__all__ = [
    "HouseholdDPMPMImputer",
    "Imputations",
    "LinearBayesProportion",
    "MultipleImputationClassifier",
    "MultipleImputationRegressor",
    "PooledEstimates",
    "ReplicateWeights",
    "RuleError",
    "TruncatedLCMImputer",
    "ViolationError",
    "ampute",
    "complete_dask_frame",
    "cross_validate_imputation",
    "datasets",
    "find_violations",
    "imputation_scorer",
    "plots",
    "pool",
    "pool_tests",
    "prior_sensitivity",
    "tipping_point",
]
