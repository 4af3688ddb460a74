"""Exceeding a limit raises an error that names it, within memory and CPU limits. SIGINT stops a fit."""

import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from estimators import build, list_estimators_with, short_fits

from skstructzero import _limits, find_violations
from skstructzero._models import base

pytestmark = short_fits
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs resource limits and signals")


def validate_missing_table(n_columns, n_levels, rules, household_size=None):
    table = pd.DataFrame(np.nan, range(household_size or 1), [f"c{index}" for index in range(n_columns)])
    table_settings = {
        "categories": dict.fromkeys(table, range(n_levels)),
        "household_id": "home" if household_size else None,
    }
    return find_violations(table.assign(home=0), rules, **table_settings)


def create_random_equality_rules(n_columns):
    pairs = np.random.default_rng(0).integers(n_columns, size=(4 * n_columns, 2))
    return [f"c{left} == c{right}" for left, right in pairs if left != right]


OVER_LIMIT_CASES = {
    "MAX_LEVELS": lambda: validate_missing_table(1, _limits.MAX_LEVELS + 1, ["c0 == 1"]),
    "MAX_AREAS": lambda: build("linear", by=0).fit(np.arange(2 * _limits.MAX_AREAS + 2).reshape(-1, 2)),
    "MAX_HOUSEHOLD_SIZE": lambda: validate_missing_table(
        1, 2, ["c0 == 1"], household_size=_limits.MAX_HOUSEHOLD_SIZE + 1
    ),
    "MAX_RULE_LENGTH": lambda: validate_missing_table(1, 2, ["c0 == 1 or " * 10**6 + "c0 == 1"]),
    "MAX_RULE_DEPTH": lambda: validate_missing_table(1, 2, ["not " * 60 + "c0 == 1"]),
    "MAX_COMPARISON_CELLS": lambda: validate_missing_table(5, 100, ["c0 * c1 + c2 + c3 > c4"]),
    "MAX_RULE_TERMS": lambda: validate_missing_table(2, 2, ["(" * 14 + "c0 > 0" + ") == (c1 > 0)" * 14]),
    "MAX_LINEAR_TERMS": lambda: validate_missing_table(201, 2, [" + ".join(map("c{}".format, range(201))) + " > 5"]),
    "MAX_DIAGRAM_NODES": lambda: validate_missing_table(60, 5, create_random_equality_rules(60)),
    "MAX_DIAGRAM_EDGES": lambda: validate_missing_table(12, 500, create_random_equality_rules(12)),
    "MAX_MEMBER_TYPES": lambda: validate_missing_table(
        11, 2, [f"count(c{index} == 1) > 1" for index in range(11)], household_size=3
    ),
    "MAX_COUNT_COMBINATIONS": lambda: validate_missing_table(
        1, 5, [f"count(c0 == {index}) > 40" for index in range(4)], household_size=60
    ),
    "MAX_COUNT_STATES": lambda: validate_missing_table(
        1, 5, [f"count(c0 == {index}) > 20" for index in range(3)], household_size=60
    ),
}
SLOW_LIMITS = ("MAX_DIAGRAM_NODES", "MAX_DIAGRAM_EDGES")


@pytest.mark.parametrize(
    "limit", [pytest.param(key, marks=[pytest.mark.slow] * (key in SLOW_LIMITS)) for key in OVER_LIMIT_CASES]
)
def test_error_message_states_limit(limit):
    with pytest.raises(ValueError, match=f"limit.* {getattr(_limits, limit):,}"):
        OVER_LIMIT_CASES[limit]()


def test_fit_rejects_too_many_rows(monkeypatch):
    monkeypatch.setattr(base, "MAX_FIT_ROWS", 2)
    with pytest.raises(ValueError, match="at most 2"):
        build("flat").fit([[1], [2], [1]])


def test_values_at_limits_are_accepted():
    assert validate_missing_table(2, _limits.MAX_LEVELS, ["c0 > c1"]).empty
    assert validate_missing_table(1, 2, ["count(c0 == 1) > 1"], household_size=_limits.MAX_HOUSEHOLD_SIZE).empty


def test_docs_state_every_limit():
    page_text = (Path(__file__).parents[1] / "docs" / "limits.md").read_text(encoding="utf-8")
    assert not [name for name, value in vars(_limits).items() if name.isupper() and f" {value:,} " not in page_text]


def start_python_process(script):
    command = [sys.executable, "-c", f"import sys; sys.path.insert(0, {str(Path(__file__).parent)!r})\n{script}"]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


@linux_only
@pytest.mark.slow
def test_limit_errors_are_raised_within_memory_and_cpu_limits():
    script = """
import resource, test_limits
test_limits.test_values_at_limits_are_accepted()  # Allocators reserve address space at first use.
used_bytes = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used_bytes + 2**30,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (120, 120))
for limit in test_limits.OVER_LIMIT_CASES:
    test_limits.test_error_message_states_limit(limit)
"""
    with start_python_process(script) as process:
        assert process.wait() == 0


@linux_only
@pytest.mark.slow
@pytest.mark.parametrize("name", list_estimators_with("n_burn"))
def test_sigint_stops_fit_and_worker_threads(name):
    script = f"""
import signal, threading, time, warnings
from estimators import build
from skstructzero.datasets import make_survey
signal.signal(signal.SIGINT, signal.default_int_handler)
warnings.simplefilter("ignore")
survey = make_survey(random_state=0)
build({name!r}, **survey.settings).fit(survey.data)
long_running = build({name!r}, **survey.settings, n_burn=10**9, n_jobs=2)
threading.Timer(1, print, ["sampling"], dict(flush=True)).start()
try:
    long_running.fit(survey.data)
except KeyboardInterrupt:
    while threading.active_count() > 2:  # The main thread and the progress bar's thread.
        time.sleep(0.05)
    print(hasattr(long_running, "n_features_in_"))
"""
    with start_python_process(script) as process:
        try:
            assert process.stdout.readline() == "sampling\n"
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=60)[0] == "False\n"
        finally:
            process.kill()
