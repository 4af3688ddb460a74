"""scikit-learn's own checks, with no expected failure and no skip."""

from unittest import SkipTest

import pytest
from estimators import ESTIMATORS, build, short_fits
from sklearn.utils import estimator_checks

pytestmark = short_fits

EXTRA_CHECKS = [
    "check_dataframe_column_names_consistency",
    "check_get_feature_names_out_error",
    "check_global_output_transform_pandas",
    "check_global_set_output_transform_polars",
    "check_inplace_ensure_writeable",
    "check_param_validation",
    "check_set_output_transform",
    "check_set_output_transform_pandas",
    "check_set_output_transform_polars",
    "check_transformer_get_feature_names_out",
    "check_transformer_get_feature_names_out_pandas",
]


def run_check(check, *arguments):
    try:
        check(*arguments)
    except SkipTest as reason:
        pytest.fail(f"The check was skipped: {reason}")


@estimator_checks.parametrize_with_checks(list(ESTIMATORS.values()))
def test_standard_check(estimator, check):
    run_check(check, estimator)


# The output checks fit a frame and transform an array, and vice versa, intentionally.
@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize("check", EXTRA_CHECKS)
@pytest.mark.parametrize("name", ESTIMATORS)
def test_extra_check(name, check):
    estimator = build(name)
    run_check(getattr(estimator_checks, check), type(estimator).__name__, estimator)
