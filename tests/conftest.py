"""Settings and fixtures that several test files share."""

import os

# One of scikit-learn's checks is skipped unless this is set before SciPy is imported.
os.environ["SCIPY_ARRAY_API"] = "1"

from hypothesis import HealthCheck, Phase, settings

settings.register_profile(
    "repeatable",
    phases=[Phase.explicit, Phase.generate],  # Shrinking a failure against brute force takes many minutes.
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("repeatable")
