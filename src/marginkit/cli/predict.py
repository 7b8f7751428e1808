"""marginkit predict."""

from collections import Counter
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter
lazy import pandas as pd

from marginkit.cli.decisions import DEFAULT_DECISION_FLAGS, DecisionFlags
from marginkit.cli.options import Json, Keep, ModelFile, RowsOutput, Table
from marginkit.cli.reading import DEFAULT_READ_OPTIONS, ReadOptions
from marginkit.core.formatting import format_count
from marginkit.tables.options import Reading
lazy from marginkit.cli.model_file import load_classifier
lazy from marginkit.cli.output import check_rows_output, print_json, write_rows
lazy from marginkit.cli.terminal import print_message
lazy from marginkit.workflow.batches import BatchReader
lazy from marginkit.workflow.decisions import DecisionOptions
lazy from marginkit.workflow.predict import TablePredictor


def predict(
    model: ModelFile,
    table: Table,
    /,
    *,
    output: RowsOutput = None,
    explain: Annotated[
        bool,
        Parameter(help="Add the reasons for and against each prediction.", show_default=False),
    ] = False,
    examples: Annotated[
        Path | None, Parameter(help="A labeled table whose similar rows --explain cites.")
    ] = None,
    target: Annotated[
        str | None, Parameter(help="The column of labels in --examples; by default the model's.")
    ] = None,
    keep: Keep = (),
    json: Json = False,
    decision: DecisionFlags = DEFAULT_DECISION_FLAGS,
    reading: ReadOptions = DEFAULT_READ_OPTIONS,
) -> None:
    """Label the rows of a table with a saved model."""
    check_rows_output(output, [model, table, *filter(None, [examples])])
    classifier = load_classifier(model, with_baseline=False)
    reader = BatchReader(classifier, Reading(**reading.to_keywords(with_kinds=False)))
    predictor = TablePredictor(reader, DecisionOptions(**decision.to_keywords()))
    counts: Counter[str] = Counter()

    def count_labels(batch: pd.DataFrame) -> pd.DataFrame:
        labels = batch["prediction"].astype("str")
        counts.update(labels.value_counts().to_dict())
        if decision.coverage:
            sets = [list(map(str, labels)) for labels in batch["prediction_set"]]
            batch = batch.assign(prediction_set=sets)
        return batch.assign(prediction=labels)

    batches = predictor.iter_predictions(table, explain, keep, examples, target)
    write_rows(map(count_labels, batches), output, json)
    if json and output:
        summary = {"rows": counts.total(), "predictions": dict(counts.most_common())}
        print_json(summary | predictor.to_dict() | {"file": output} | reader.diagnostics.to_dict())
        return
    _print_decisions(predictor)
    if output:
        labels = ", ".join(f"{count:,} {label!r}" for label, count in counts.most_common(8))
        print_message(f"Wrote {format_count(counts.total(), 'row')} to {output}: {labels}.")


def _print_decisions(predictor: TablePredictor) -> None:
    policy = predictor.policy
    if rule := policy.describe_rule():
        print_message(f"{rule}.", "Threshold")
    if policy.costs is not None:
        print_message(f"{policy.describe_costs(predictor.expected_costs)}.", "Expected cost")
