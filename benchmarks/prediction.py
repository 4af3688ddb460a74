"""Predict one column of an incomplete table, comparing multiple with single imputation.

    python benchmarks/prediction.py DATA_DIRECTORY [--target income] [--folds 5]

The directory holds truth.csv, incomplete.csv and forbidden.csv. The target comes from truth.csv and the
other columns from incomplete.csv. Rules that name the target are left out.
"""

import argparse
import time
from pathlib import Path

import pandas as pd
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from skstructzero import MultipleImputationClassifier, TruncatedLCMImputer


def read_table(path: Path) -> pd.DataFrame:
    return pd.read_csv(path, dtype=str, keep_default_na=False, na_values=[""])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--target", default="income")
    parser.add_argument("--folds", type=int, default=5)
    options = parser.parse_args()

    truth, incomplete, rules = (
        read_table(options.directory / f"{name}.csv") for name in ("truth", "incomplete", "forbidden")
    )
    y = truth.pop(options.target)
    rules = rules[rules[options.target].isna()].drop(columns=options.target)
    incomplete = incomplete.drop(columns=options.target)
    imputer = TruncatedLCMImputer(rules, categories={name: sorted(set(truth[name])) for name in truth}, random_state=0)
    folds = StratifiedKFold(options.folds, shuffle=True, random_state=0)

    print("| missing values | log loss | against the mode (standard error) | AUC | accuracy | CPU seconds a fold |")
    print("|---|---|---|---|---|---|")
    model = make_pipeline(OneHotEncoder(handle_unknown="ignore"), LogisticRegression(max_iter=1000))
    candidates = {
        "`SimpleImputer`, most frequent": (make_pipeline(SimpleImputer(strategy="most_frequent"), model), incomplete),
        "missing as its own label": (model, incomplete.fillna("(blank)")),
        "one `transform`": (make_pipeline(imputer, model), incomplete),
        "10 imputations, `use_target=False`": (
            MultipleImputationClassifier(imputer, model, use_target=False),
            incomplete,
        ),
        "10 imputations": (MultipleImputationClassifier(imputer, model), incomplete),
        "no masking": (model, truth),
    }
    baseline = None
    for name, (candidate, X) in candidates.items():
        start_time = time.process_time()
        scoring = ["neg_log_loss", "roc_auc", "accuracy"]
        scores = pd.DataFrame(cross_validate(candidate, X, y, cv=folds, scoring=scoring, error_score="raise"))
        loss = -scores["test_neg_log_loss"]
        baseline = loss if baseline is None else baseline
        print(
            f"| {name} | {loss.mean():.4f} | {(loss - baseline).mean():+.4f} "
            f"({(loss - baseline).sem():.4f}) | {scores['test_roc_auc'].mean():.4f} | "
            f"{scores['test_accuracy'].mean():.4f} | {(time.process_time() - start_time) / options.folds:.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
