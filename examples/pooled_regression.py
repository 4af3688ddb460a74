"""Pool a logistic regression over 20 imputations, beside the fits to the truth and to the complete cases."""

import statsmodels.formula.api as smf

from skstructzero import TruncatedLCMImputer
from skstructzero.datasets import make_survey


def fit_regression(table):
    respondents = table.dropna(subset="internet")
    online = (respondents["internet"] == "yes").astype(int)
    return smf.logit("online ~ area + age + sex", respondents.assign(online=online)).fit(disp=False)


survey = make_survey(3000, random_state=0)
# The outcome is imputed along with the predictors. Leaving it out would weaken every association.
imputations = TruncatedLCMImputer(**survey.settings, random_state=0).fit(survey.data).sample_imputations(20)

pooled = imputations.pool(fit_regression)[["estimate", "std_error", "low", "high", "fmi"]]
complete_cases = fit_regression(survey.data)
pooled["before_deletion"] = fit_regression(survey.truth).params
pooled["complete_cases"] = complete_cases.params
pooled["complete_cases_se"] = complete_cases.bse
print(pooled.round(2).to_string())
print(f"Complete cases keep {complete_cases.nobs:,.0f} of {len(survey.data):,} rows.")
