"""A Pipeline on labels and numbers with skipped questions, tuned by grid search and then stored."""

import pickle

import numpy as np
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from skstructzero import TruncatedLCMImputer
from skstructzero.datasets import make_survey

survey = make_survey(600, random_state=0)
y = survey.truth["internet"]
X = survey.data[["area", "age", "employment"]]

# Weekly hours are asked only of the employed, and a fifth of them do not answer.
rng = np.random.default_rng(0)
has_hours = (survey.truth["employment"] == "employed") & (rng.random(len(X)) > 0.2)
X = X.assign(hours=np.where(has_hours, rng.normal(np.where(y == "yes", 42, 32), 6).round(1), np.nan))
X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)

skips = {"employment": "age == '0-14'", "hours": "employment != 'employed'"}
encoder = make_column_transformer(
    (StandardScaler(), make_column_selector(dtype_include="number")),
    (OneHotEncoder(handle_unknown="ignore"), make_column_selector(dtype_exclude="number")),
)
pipeline = Pipeline(
    [
        ("impute", TruncatedLCMImputer(not_applicable=skips, skip_value=0, random_state=0)),
        ("encode", encoder),
        ("model", LogisticRegression()),
    ]
)
search = GridSearchCV(pipeline, {"impute__add_indicator": [False, True]}, scoring="neg_log_loss", cv=3)
best = search.fit(X_train, y_train).best_estimator_
print(f"Best: {search.best_params_}")
print(f"Columns: {best['impute'].get_feature_names_out().tolist()}")

best["impute"].remove_training_data()
served = pickle.loads(pickle.dumps(best))
print(f"Accuracy on new rows: {served.score(X_test, y_test):.3f}")
