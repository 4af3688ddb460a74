"""A Pipeline under grid search: tune for prediction, or for the imputations themselves."""

import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import OneHotEncoder

from skstructzero import TruncatedLCMImputer, imputation_scorer
from skstructzero.datasets import make_survey

survey = make_survey(1200, random_state=0)
X = survey.data.drop(columns="internet")
y = survey.truth["internet"]
X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)

pipeline = Pipeline(
    [
        ("impute", TruncatedLCMImputer(**survey.settings, random_state=0)),
        ("encode", OneHotEncoder(handle_unknown="ignore")),  # A skipped question is encoded as its own category.
        ("model", LogisticRegression()),
    ]
)
search = GridSearchCV(
    pipeline,
    {"impute__category_prior": [0.25, 10.0], "model__alpha": [100.0, 1.0]},
    scoring={"prediction": "neg_log_loss", "imputation": imputation_scorer("neg_log_loss")},
    refit="prediction",
    cv=3,
).fit(X_train, y_train)

results = pd.DataFrame(search.cv_results_["params"]).assign(
    prediction_loss=-search.cv_results_["mean_test_prediction"],
    imputation_loss=-search.cv_results_["mean_test_imputation"],
)
print(results.round(3).to_string(index=False))
print(f"\nBest for prediction: {search.best_params_}")
print(f"Accuracy on new rows: {search.best_estimator_.score(X_test, y_test):.3f}")
