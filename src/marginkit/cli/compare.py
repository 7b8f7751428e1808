"""marginkit compare: several models on one or more tables."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators
lazy import matplotlib

from marginkit.automl.registry import MODEL_SPECS
from marginkit.cli.options import (
    Checkpoint,
    Drop,
    Group,
    IndependentRows,
    Jobs,
    Json,
    Scheduler,
    Seed,
    Target,
    Timeout,
    parse_model_names,
)
from marginkit.cli.reading import DEFAULT_READ_OPTIONS, ReadOptions
lazy from marginkit.cli.cluster import use_scheduler
lazy from marginkit.cli.output import check_outputs, print_json
lazy from marginkit.cli.terminal import print_line, print_message, print_table
lazy from marginkit.evaluation.comparison import Comparison, NoiseComparison
lazy from marginkit.evaluation.comparison import compare as compare_models
lazy from marginkit.report import CriticalDifferenceDisplay, NoiseCurveDisplay
lazy from marginkit.runtime.archives import atomic_write
lazy from marginkit.workflow.diagnostics import add_path_to_errors
lazy from marginkit.workflow.loading import load_dataset
lazy from marginkit.workflow.models import build_table_model
lazy from marginkit.workflow.selection import get_features, name_tables

_DEFAULT_MODELS = "gabriel,boost,forest,logistic"
_MODELS_HELP = f"Any of {', '.join(MODEL_SPECS)}, separated by commas. Default: {_DEFAULT_MODELS}"
_DIAGRAM_SUFFIXES = (".png", ".svg", ".pdf")


def compare(
    *tables: Annotated[Path, Parameter(help="The tables.")],
    target: Target,
    models: Annotated[tuple[str, ...], Parameter(help=_MODELS_HELP, show_default=False)] = (
        _DEFAULT_MODELS,
    ),
    folds: Annotated[
        int, Parameter(help="Folds of cross-validation.", validator=validators.Number(gte=2))
    ] = 5,
    scoring: Annotated[
        str, Parameter(help="roc_auc, rare_ap, or the name of a scikit-learn scorer.")
    ] = "roc_auc",
    noise_rates: Annotated[
        str | None,
        Parameter(
            help="Repeat with these fractions of training labels flipped, such as 0,0.1,0.3."
        ),
    ] = None,
    output: Annotated[
        Path | None, Parameter(alias="-o", help="Write CSV, with a row for each model and table.")
    ] = None,
    latex: Annotated[Path | None, Parameter(help="Write the scores as a LaTeX table.")] = None,
    diagram: Annotated[
        Path | None,
        Parameter(help="Draw the ranks, or the score by noise rate: .png, .svg or .pdf."),
    ] = None,
    group: Group = None,
    drop: Drop = (),
    independent_rows: IndependentRows = False,
    timeout: Timeout = None,
    checkpoint: Checkpoint = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    seed: Seed = 0,
    json: Json = False,
    reading: ReadOptions = DEFAULT_READ_OPTIONS,
) -> None:
    """Cross-validate models on the same folds, rank them, and test whether they differ."""
    names = parse_model_names(models, MODEL_SPECS)
    if not tables or not names:
        raise ValueError("Name a table and a model or more: compare A.csv --models gabriel,boost")
    if diagram and diagram.suffix.lower() not in _DIAGRAM_SUFFIXES:
        raise ValueError(f"--diagram {diagram} must end in {' or '.join(_DIAGRAM_SUFFIXES)}.")
    rates = None if noise_rates is None else _parse_noise_rates(noise_rates)
    check_outputs([output, latex, diagram], tables)
    datasets = {
        name: load_dataset(
            path,
            target,
            group=group,
            drop=drop,
            independent_rows=independent_rows,
            **reading.to_keywords(),
        )
        for name, path in name_tables(tables).items()
    }
    with use_scheduler(scheduler), add_path_to_errors(tables[0] if len(tables) == 1 else None):
        result = compare_models(
            {name: build_table_model(name) for name in names},
            {name: (get_features(data, reading.kinds), data.y) for name, data in datasets.items()},
            cv=folds,
            scoring=scoring,
            groups={name: dataset.split_groups for name, dataset in datasets.items()},
            noise_rates=rates,
            timeout=timeout,
            checkpoint=checkpoint,
            n_jobs=jobs,
            random_state=seed,
        )
    comparisons = list(result.values()) if isinstance(result, NoiseComparison) else [result]
    if all(comparison.folds.empty for comparison in comparisons):
        table, model, reason = comparisons[0].failures.iloc[0]
        raise ValueError(f"No model finished. {model} failed on {table}: {reason}")
    print_json(result.to_dict()) if json else _print_comparison(result)
    if output:
        result.to_csv(output)
    if latex:
        result.to_latex(latex)
    if diagram and (isinstance(result, NoiseComparison) or result.test):
        _write_diagram(result, diagram)
    elif diagram:
        print_message(f"{diagram} was not written: it needs two models that finished.")


def _parse_noise_rates(text: str) -> list[float]:
    try:
        return [float(rate) for rate in text.split(",")]
    except ValueError:
        message = f"--noise-rates must be fractions with commas, such as 0,0.1,0.3, not {text!r}."
        raise ValueError(message) from None


def _print_comparison(result: Comparison | NoiseComparison) -> None:
    if isinstance(result, NoiseComparison):
        for rate, comparison in result.items():
            print_line(f"Noise rate {rate:g}", "bold")
            _print_comparison(comparison)
            print_line()
        return
    formats = {"score": ".3f", "rank": ".2f", "p_against_first": ".3f", "seconds": ".2f"}
    rows = [
        [model, *(format(row[name], spec).replace("nan", "") for name, spec in formats.items())]
        for model, row in result.summary().iterrows()
    ]
    header = ["Model", result.scoring, "Rank", "p against the first", "Seconds per fold"]
    print_table(header, rows, right_aligned=range(1, 5))
    print_line()
    print_line(result.verdict, "bold")
    print_line(result.describe_test())
    for table, model, reason in result.failures.to_numpy():
        print_line(f"{model} failed on {table}: {reason}", "red")


def _write_diagram(result: Comparison | NoiseComparison, path: Path) -> None:
    matplotlib.use("agg")
    if isinstance(result, NoiseComparison):
        figure = NoiseCurveDisplay.from_comparison(result).figure_
    else:
        figure = CriticalDifferenceDisplay.from_comparison(result).figure_
    with atomic_write(path) as file:
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=150)
