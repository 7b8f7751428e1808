"""The output of fit and evaluate: a summary or JSON on stdout, and the report."""

from pathlib import Path

from marginkit.cli.flags import format_flags
from marginkit.cli.output import print_json
from marginkit.cli.terminal import print_fields, print_line, print_table
from marginkit.report.text import (
    build_class_table,
    build_review_table,
    build_score_table,
    describe_importances,
    describe_setup,
)
from marginkit.workflow.results import EvaluationResult
lazy from marginkit.report.page import write_report


def write_result(
    result: EvaluationResult, model_file: Path | None, report_file: Path | None, as_json: bool
) -> None:
    """Print the result, and write its report if `report_file` is given."""
    if not as_json:
        _print_summary(result)
    if report_file:
        write_report(result, report_file, format_message=format_flags)
    if as_json:
        print_json(result.to_dict() | {"model_file": model_file, "report_file": report_file})
        return
    for name, path in [("model", model_file), ("report", report_file)]:
        if path:
            print_line(f"Saved the {name} as {path}.")


def _print_summary(result: EvaluationResult) -> None:
    print_fields({heading: format_flags(text) for heading, text in describe_setup(result).items()})
    print_line()
    if result.assessment:
        scores = build_score_table(result.assessment, result.training_scores)
        for table in scores, build_class_table(result.assessment):
            print_table(*table)
            print_line()
    if result.review_comparison:
        print_table(*build_review_table(result.review_comparison))
        print_line()
    if importances := describe_importances(result):
        print_line(f"Most important columns: {importances}\n")
    headline, *details = result.verdict
    print_line(headline, "bold")
    for sentence in [*details, *map(format_flags, result.diagnostics.get_messages("warning"))]:
        print_line(sentence)
