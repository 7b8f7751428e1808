"""marginkit evaluate."""

from typing import Annotated

from cyclopts import Parameter

from marginkit.cli.decisions import DEFAULT_DECISION_FLAGS, DecisionFlags
from marginkit.cli.options import Json, ModelFile, NoiseType, Report, Reviewed, Seed, Table
from marginkit.cli.reading import DEFAULT_READ_OPTIONS, ReadOptions
lazy from marginkit.cli.model_file import load_classifier
lazy from marginkit.cli.output import check_outputs
lazy from marginkit.cli.summary import write_result
lazy from marginkit.workflow.evaluate import evaluate_model


def evaluate(
    model: ModelFile,
    table: Table,
    /,
    *,
    report: Report = None,
    target: Annotated[
        str | None, Parameter(help="The column of labels; by default the model's own.")
    ] = None,
    group: Annotated[
        str | None,
        Parameter(help="A column whose rows count as one case; by default the model's own."),
    ] = None,
    noise: Annotated[
        NoiseType | None, Parameter(help="The label noise to assume; by default the model's own.")
    ] = None,
    reviewed: Reviewed = (),
    seed: Seed = 0,
    json: Json = False,
    decision: DecisionFlags = DEFAULT_DECISION_FLAGS,
    reading: ReadOptions = DEFAULT_READ_OPTIONS,
) -> None:
    """Score a saved model on a new labeled table."""
    check_outputs([report], [model, table, *reviewed])
    options = reading.to_keywords(with_kinds=False) | decision.to_keywords()
    result = evaluate_model(
        load_classifier(model),
        table,
        target=target,
        group=group,
        noise=noise,
        reviewed=reviewed,
        seed=seed,
        audit=report is not None,
        **options,
    )
    write_result(result, None, report, json)
