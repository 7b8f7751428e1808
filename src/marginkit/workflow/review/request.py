"""Writing the workbook of a new review round."""

from pathlib import Path

import pandas as pd

from marginkit.core.validation import check_number
from marginkit.runtime.archives import FilePath
from marginkit.workflow.audit import DatasetAudit, audit_dataset
from marginkit.workflow.dataset import Dataset, check_dataset
from marginkit.workflow.review.row_keys import compute_row_keys, compute_table_key
from marginkit.workflow.review.sampling import select_review_rows
from marginkit.workflow.review.workbook import check_no_answers, write_review_workbook
from marginkit.workflow.sources import assign_columns


def write_review(
    dataset: Dataset, path: FilePath, n_rows: int = 200, *, noise: str = "auto", seed: int = 0
) -> DatasetAudit:
    """Audit the labels and write a workbook for a reviewer, as ``marginkit audit --review`` does.

    Parameters
    ----------
    dataset : Dataset
        From `load_dataset`. Rows that its `reviewed` workbooks answer are not selected again.
    path : str or path
        The .xlsx file to write. A workbook that holds answers is never overwritten.
    n_rows : int, default=200
        A third are the most suspect rows, and the others a random sample.
    noise : str, default="auto"
        As in `estimate_noise`.
    seed : int, default=0
        Fixes the sample and the order of the rows.

    Returns
    -------
    DatasetAudit
        With the audited `rows`, the estimated `noise` and `diagnostics`.
    """
    check_dataset(dataset)
    check_number("n_rows", n_rows, 1, integer=True)
    if (path := Path(path)).suffix.lower() != ".xlsx":
        raise ValueError(f"A review is an Excel workbook, so {path} must end in .xlsx.")
    if dataset.path and path.exists() and path.samefile(dataset.path):
        raise ValueError(f"{path} is the table itself. Choose another name for the workbook.")
    check_no_answers(path)
    answered = dataset.review.labels.index if dataset.review else dataset.y.index[:0]
    if len(answered) == len(dataset.y):
        raise ValueError(
            f"`reviewed` answers all {len(answered):,} rows, so none is left to review."
        )

    audit, text = audit_dataset(dataset, noise), dataset.read_text()
    selected = select_review_rows(audit.rows.drop(index=answered), n_rows, seed)
    selected = selected.join(audit.rows[["suggested", "flagged"]])
    keys, target = compute_row_keys(text), str(dataset.y.name)
    design = pd.concat([selected, pd.DataFrame(index=answered)]).assign(
        key=keys, table_key=compute_table_key(keys), target=target
    )
    write_review_workbook(
        path,
        design,
        assign_columns(text, {target: dataset.y}),
        audit.rows.loc[selected.index, "neighbor_indices"],
        sorted({*dataset.y.unique(), *audit.rows["given"].unique()}),
        dataset.path.name if dataset.path else "the table",
    )
    return audit
