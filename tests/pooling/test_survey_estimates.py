"""Design-based estimates and tests against R.

r_reference.json holds the estimates and standard errors of survey 4.1.1 with mitools 2.4 for `make_frames()`, and
the statistic, degrees of freedom and p-value of svychisq for its first table.
"""

import json
from pathlib import Path

import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from survey_frames import REPLICATE_COUNTS, make_frames

from skstructzero import Imputations, ReplicateWeights, pool_tests

REFERENCE = json.loads(Path(__file__).with_name("r_reference.json").read_text(encoding="utf-8"))


def declare_replicates(prefix, method, **parameters):
    columns = [f"{prefix}{index}" for index in range(REPLICATE_COUNTS[prefix])]
    return {"replicates": ReplicateWeights(columns, method, **parameters)}


DESIGNS = {
    "stratified": {"strata": "stratum"},
    "clustered": {"strata": "stratum", "cluster": "cluster"},
    "fpc": {"strata": "stratum", "cluster": "cluster", "fpc": "population"},
    "brr": declare_replicates("brr", "brr"),
    "fay": declare_replicates("fay", "fay", rho=0.3),
    "jkn": declare_replicates("jkn", "jkn", scale=2 / 3),
    "jk1": declare_replicates("jk1", "jk1"),
    "bootstrap": declare_replicates("boot", "bootstrap"),
    **{
        method: {"strata": "stratum", "cluster": "lonely", "single_cluster": method}
        for method in ("center", "average", "certainty")
    },
}
ESTIMATES = {
    "mean": lambda imputations: imputations.means("bmi"),
    "domain_mean": lambda imputations: imputations.means("bmi", by="race", where="age >= 40"),
    "total": lambda imputations: imputations.totals("visits", where="age >= 40"),
    "ratio": lambda imputations: imputations.ratios("visits", "age"),
    "quantile": lambda imputations: imputations.quantiles("bmi", [0.25, 0.5], where="age >= 30"),
    "proportion": lambda imputations: imputations.proportions("race", where="age >= 40"),
    "gaussian": lambda imputations: imputations.glm("bmi ~ age + race"),
    "binomial": lambda imputations: imputations.glm("ill ~ bmi + race", "binomial", where="age >= 30"),
    "poisson": lambda imputations: imputations.glm("visits ~ bmi", "poisson", offset="log(age)"),
    "contrast": lambda imputations: imputations.means("bmi", by="race", full_output=True).contrast({"a": 1, "c": -1}),
}


@pytest.fixture(scope="module")
def imputations():
    return Imputations.from_frames(*make_frames(), weights="weight")


@pytest.mark.parametrize(
    ("design", "estimate"),
    [
        pytest.param(design, name, marks=[] if design in ("clustered", "fay") or name == "mean" else [pytest.mark.slow])
        for design in DESIGNS
        for name in ESTIMATES
        if name in REFERENCE[design]
    ],
)
def test_estimates_agree_with_survey_and_mitools(imputations, design, estimate):
    result = ESTIMATES[estimate](imputations.with_design(**DESIGNS[design]))
    assert_allclose(result[["estimate", "std_error"]].T, REFERENCE[design][estimate], rtol=1e-6)


@pytest.mark.parametrize("design", DESIGNS)
def test_independence_test_without_imputed_cells_agrees_with_svychisq(imputations, design):
    identical = Imputations.from_frames([imputations[0]] * 2, weights="weight")
    result = identical.independence_test("ill", "race", **DESIGNS[design])
    assert_allclose(result.iloc[:4], REFERENCE[design]["independence"], rtol=1e-6)


def test_single_cluster_total_is_centred_at_the_mean_cluster_total(imputations):
    """survey 4.1.1 centres it at 0 instead, so this compares with the formula."""
    table = imputations[0]
    totals = (table["weight"] * table["visits"]).groupby([table["stratum"], table["lonely"]]).sum()
    variance = sum(
        len(group) * group.var() if len(group) > 1 else (group.iloc[0] - totals.mean()) ** 2
        for _, group in totals.groupby(level=0)
    )
    result = Imputations.from_frames([table] * 2, weights="weight").totals("visits", **DESIGNS["center"])
    assert_allclose(result["std_error"] ** 2, variance)


def fit_regression(table):
    return smf.ols("bmi ~ age + race", table).fit()


# The F statistic, both degrees of freedom, the p-value and riv, from mice 3.15.0 with mitml 0.4-4.
@pytest.mark.parametrize(
    ("df_complete", "expected"),
    [
        (None, [1.370565515, 2, 23.49454773, 0.2735327745, 0.5704933154]),
        (24, [1.370565515, 2, 8.59153764, 0.3043583919, 0.5704933154]),
        (float("inf"), [1.370565515, 2, 25.43044974, 0.2720927742, 0.5704933154]),
    ],
)
def test_wald_test_agrees_with_d1(imputations, df_complete, expected):
    assert_allclose(imputations.wald_test(fit_regression, "race", df_complete=df_complete), expected, rtol=1e-8)


def test_design_based_wald_test_agrees_with_d1(imputations):
    result = imputations.wald_test("bmi ~ age + race", "race", **DESIGNS["clustered"])
    assert_allclose(result, [1.926422789, 2, 10.32835005, 0.1945299942, 0.3614973386], rtol=1e-8)


def test_pooled_tests_agree_with_d2(imputations):
    result = imputations.pool_tests(
        lambda table: fit_regression(table).wald_test("race[T.b] = 0, race[T.c] = 0", use_f=False, scalar=True)
    )
    assert_allclose(result, [0.4148714881, 2, 9.617117384, 0.6717013237, 1.100133774], rtol=1e-8)
    result = pool_tests([9.1, 12.4, 7.8, 10.5, 11.0], df=2)
    assert_allclose(result[["statistic", "df_denom", "riv"]], [4.511235453, 353.2065477, 0.09461691388], rtol=1e-8)


def test_regression_agrees_with_mice_on_the_exported_tables(imputations):
    """The reference is pool(with(as.mids(long), lm(...))), where long is to_long(format="mice")."""
    result = imputations.pool(fit_regression).loc["age"]
    assert_allclose([result["std_error"] ** 2, result["df"]], [0.0002165968926, 23.40677558], rtol=1e-8)
