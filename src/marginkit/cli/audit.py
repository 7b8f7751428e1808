"""marginkit audit."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

from marginkit.cli.options import (
    Drop,
    Group,
    IndependentRows,
    Json,
    Keep,
    Noise,
    Reviewed,
    RowsOutput,
    Seed,
    Table,
    Target,
)
from marginkit.cli.reading import DEFAULT_READ_OPTIONS, ReadOptions
from marginkit.core.formatting import format_count
lazy from marginkit.cli.output import check_rows_output, print_json, write_rows
lazy from marginkit.cli.terminal import print_message
lazy from marginkit.workflow.audit import (
    DatasetAudit,
    audit_dataset,
    build_audit_table,
    load_output_columns,
)
lazy from marginkit.workflow.dataset import Dataset
lazy from marginkit.workflow.loading import load_dataset
lazy from marginkit.workflow.review.request import write_review


def audit(
    table: Table,
    /,
    *,
    target: Target,
    output: RowsOutput = None,
    group: Group = None,
    drop: Drop = (),
    keep: Keep = (),
    independent_rows: IndependentRows = False,
    noise: Noise = "auto",
    review: Annotated[
        int | None,
        Parameter(
            help="Write this many rows to a workbook for an expert to label, such as 200.",
            validator=validators.Number(gte=1),
        ),
    ] = None,
    reviewed: Reviewed = (),
    seed: Seed = 0,
    json: Json = False,
    reading: ReadOptions = DEFAULT_READ_OPTIONS,
) -> None:
    """Rank the rows by how likely their label is wrong."""
    if review and not (output and output.suffix.lower() == ".xlsx"):
        raise ValueError("--review writes an Excel workbook. Name it, as in -o review.xlsx.")
    check_rows_output(output, [table, *reviewed])
    dataset = load_dataset(
        table,
        target,
        group=group,
        drop=drop,
        independent_rows=independent_rows,
        reviewed=reviewed,
        **reading.to_keywords(),
    )
    inputs = load_output_columns(dataset, keep)
    if review and output:
        result = write_review(dataset, output, review, noise=noise, seed=seed)
    else:
        result = audit_dataset(dataset, noise)
        write_rows([build_audit_table(result.rows, inputs)], output, json)
    if json and output:
        _print_json_summary(dataset, result, output)
        return
    flagged = f"Flagged {result.rows['flagged'].sum():,} of {format_count(len(dataset.y), 'row')}."
    if review:
        print_message(
            f"{flagged} Wrote {output} for a reviewer. When it is filled in, pass it to fit, audit "
            "or evaluate with --reviewed."
        )
    else:
        written = f" Wrote {output}." if output else ""
        print_message(
            f"{flagged}{written} The most suspect come first, and neighbors are named by "
            f"{dataset.name_column or 'row'!r}."
        )
    if dataset.review:
        print_message(str(dataset.review))
    if before := result.noise_before_review:
        low, high = before.interval
        print_message(f"Without it, the estimate was {before.rate:.1%} ({low:.1%} to {high:.1%}).")
    print_message(str(result.noise))


def _print_json_summary(dataset: Dataset, result: DatasetAudit, output: Path) -> None:
    summary = {
        "rows": len(result.rows),
        "flagged": result.rows["flagged"].groupby(result.rows["given"]).sum(),
        "noise": result.noise.to_dict(),
        "file": output,
        **result.diagnostics.to_dict(),
    }
    if dataset.review:
        before = result.noise_before_review and result.noise_before_review.to_dict()
        summary["review"] = dataset.review.to_dict() | {"noise_before": before}
    print_json(summary)
