"""The raw-table protocol: every column as it comes, up to 30,000 rows, and one split."""

from pathlib import Path

import pandas as pd
from sklearn.model_selection import train_test_split

from benchmarks.protocol import MIN_CLASS_ROWS, Fold

MAX_ROWS = 30_000
TEST_FRACTION = 1 / 3


def load_split(name: str, data: Path) -> Fold:
    """Return one stratified split of a table's distinct rows."""
    table = pd.read_csv(data / "tables" / f"{name}.csv.gz", low_memory=False).drop_duplicates()
    code_columns = pd.read_csv(data / "full_index.csv", index_col="name").code_columns.dropna()
    if name in code_columns:  # integer codes, which a user would declare as categories
        table = table.astype(dict.fromkeys(code_columns[name].split(";"), "category"))
    table = table.groupby("target").filter(lambda rows: len(rows) >= MIN_CLASS_ROWS)
    table = table.sample(min(len(table), MAX_ROWS), random_state=0).reset_index(drop=True)
    y = pd.factorize(table.pop("target"), sort=True)[0]
    X_train, X_test, y_train, y_test = train_test_split(
        table, y, test_size=TEST_FRACTION, stratify=y, random_state=0
    )
    return Fold(X_train, y_train, X_test, y_test, y_train)


def load_reference_scores(data: Path) -> pd.DataFrame:
    """Return the peers' stored AUC, indexed by kind and table, with a column for each peer."""
    scores = pd.read_csv(data / "full_reference_scores.csv").query("noise == 'clean'")
    return scores.pivot(index=["kind", "table"], columns="model", values="auc")
