"""Impute a table of labels and amounts twenty times, and pool a regression."""

from scipy.stats import linregress

from skstructzero import TruncatedLCMImputer
from skstructzero.datasets import make_survey

survey = make_survey(4000, missing_rate=0.3, messy=True, random_state=0)  # Simulated, so the truth is known.
imputer = TruncatedLCMImputer(**survey.settings, random_state=0)  # Its rules, skips and missing codes.
imputations = imputer.fit(survey.data).sample_imputations(20)


def regress_income(table):
    line = linregress(table["education"].cat.codes, table["income"] / 10_000)
    return line.slope, line.stderr**2


pooled = imputations.pool(regress_income).iloc[0]
print(f"pooled slope  {pooled.estimate:.2f}  (95% interval {pooled.low:.2f} to {pooled.high:.2f})")
print(f"true slope    {regress_income(survey.truth)[0]:.2f}")
