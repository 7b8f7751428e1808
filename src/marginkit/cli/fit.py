"""marginkit fit."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter, validators

from marginkit.automl.registry import SAVEABLE_MODELS
from marginkit.cli.decisions import (
    CONFIDENCE,
    Cost,
    MinPrecision,
    MinRecall,
    Optimize,
    Positive,
    parse_cost,
)
from marginkit.cli.options import (
    Drop,
    Group,
    IndependentRows,
    Json,
    Noise,
    Report,
    Reviewed,
    Seed,
    Table,
    Target,
)
from marginkit.cli.reading import DEFAULT_READ_OPTIONS, ReadOptions
lazy from marginkit.cli.output import check_outputs
lazy from marginkit.cli.summary import write_result
lazy from marginkit.storage import save
lazy from marginkit.workflow.loading import load_dataset
lazy from marginkit.workflow.train import train_model

ModelName = Literal[*SAVEABLE_MODELS]  # type: ignore[valid-type]


def fit(
    table: Table,
    /,
    *,
    target: Target,
    model: Annotated[ModelName, Parameter(help="The model to train.")] = "auto",
    output: Annotated[
        Path | None, Parameter(alias="-o", help="The model file to write; else it is only tested.")
    ] = None,
    report: Report = None,
    positive: Positive = None,
    group: Group = None,
    time: Annotated[
        str | None, Parameter(help="A column of dates or numbers: test later rows on earlier ones.")
    ] = None,
    drop: Drop = (),
    independent_rows: IndependentRows = False,
    folds: Annotated[
        int | None,
        Parameter(
            help="How many folds to test; 0 skips the test. By default 5, of which a large table "
            "needs only some.",
            validator=validators.Number(gte=0, lte=100),
        ),
    ] = None,
    noise: Noise = "auto",
    reviewed: Reviewed = (),
    seed: Seed = 0,
    json: Json = False,
    optimize: Optimize = None,
    min_recall: MinRecall = None,
    min_precision: MinPrecision = None,
    confidence: Annotated[float, CONFIDENCE] = 0.9,
    cost: Cost = (),
    reading: ReadOptions = DEFAULT_READ_OPTIONS,
) -> None:
    """Train a model on a table, test it and save it."""
    check_outputs([output, report], [table, *reviewed])
    costs = dict(map(parse_cost, cost))
    dataset = load_dataset(
        table,
        target,
        group=group,
        time=time,
        drop=drop,
        independent_rows=independent_rows,
        keep_sparse=model == "svm",
        reviewed=reviewed,
        **reading.to_keywords(),
    )
    result = train_model(
        dataset,
        model,
        positive=positive,
        optimize=optimize,
        min_recall=min_recall,
        min_precision=min_precision,
        confidence=confidence,
        costs=costs,
        noise=noise,
        folds=folds,
        seed=seed,
        audit=report is not None,
    )
    if output:
        with result.diagnostics.capture_warnings():
            save(result.model, output)
    write_result(result, output, report, json)
