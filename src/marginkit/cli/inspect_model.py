"""The output of marginkit inspect for a model file."""

from typing import Any

from marginkit.cli.terminal import print_fields, print_line, print_table
from marginkit.core.formatting import format_list
from marginkit.report.text import SCORE_TITLES, format_estimate

_MAX_COLUMNS = 200


def print_model_overview(result: dict[str, Any]) -> None:
    """Print the result of `describe_model_file`."""
    print_line(f"{result['file']}: a model file of {result['bytes'] / 1000:,.0f} kB", "bold")
    fields = {
        "Format": f"{result['format']}, written by marginkit {result['written_by']}",
        "Model": ", ".join(dict.fromkeys([result["model"], result["estimator"]])),
        "Target": result["target"],
        "Classes": format_list(result["classes"], 20),
        "Threshold": result["operating_point"],
        "Reveals": "; ".join(result["reveals"]),
    }
    print_fields(fields)
    if scores := result["training_scores"].items():
        print_line()
        rows = [[SCORE_TITLES.get(key, key), format_estimate(value)] for key, value in scores]
        print_table(["Score (95% interval)", "In training"], rows, (1,))
    if columns := result["columns"]:
        print_line()
        rows = [
            [c["name"], c["kind"], "" if c["importance"] is None else f"{c['importance']:.1%}"]
            for c in columns[:_MAX_COLUMNS]
        ]
        print_table(["Column", "Kind", "Importance"], rows, (2,))
    if len(columns) > _MAX_COLUMNS:
        print_line(f"These are the first {_MAX_COLUMNS} columns. --json lists them all.")
