"""The review workbook as a file: its sheets, and the cells that hold answers."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
lazy from python_calamine import CalamineError, CalamineWorkbook
lazy from xlsxwriter.utility import xl_rowcol_to_cell

from marginkit.tables.writing import MAX_CELL_CHARACTERS, create_workbook, write_sheet
from marginkit.workflow.sources import concat_columns

_ROW, _ANSWER = "row", "correct label"
_REVIEW_SHEET, _NEIGHBORS_SHEET, _DESIGN_SHEET = "Review", "Neighbors", "marginkit design"
_DESIGN_COLUMNS = [_ROW, "key", "is_sampled", "inclusion_probability", "suggested", "flagged"]
_DESIGN_COLUMNS += ["table_key", "target"]
_MAX_WIDTH, _MAX_LINES, _LINE_HEIGHT = 60, 8, 15  # in characters, lines and points
_INSTRUCTIONS = [
    "The sheet Review lists {n_rows:,} rows of {table}. For each one, choose the correct value of "
    "“{target}” from the drop-down list in the yellow column.",
    "Decide from the row's own values and from your records. The current labels are left off that "
    "sheet so that they do not influence you. Many of the rows are a random sample, so a row's "
    "presence does not mean that its label is wrong.",
    "Answer every row that you can decide, also where the current label is right. Leave the cell "
    "empty if you cannot tell. An empty cell never counts as a confirmation.",
    "If you have time for only some rows, work from the top without skipping. The rows are in "
    "random order, so those that you finish are still a fair sample.",
    "The sheet Neighbors shows each row above the most similar rows of the table, with their "
    "current labels. Consult it only when in doubt, because those labels can be wrong too.",
    "You may sort, filter and delete whole rows, and add columns for notes. Do not change the "
    "column “row” or the headers. Save the file as .xlsx and send it back.",
]


class Answer(NamedTuple):
    cell: str  # such as Review!B7
    row: Any  # the value in the column `row`
    value: Any  # text, or the number, boolean or date that a spreadsheet made of it


def write_review_workbook(
    path: Path,
    design: pd.DataFrame,
    text: pd.DataFrame,
    neighbors: pd.Series,
    classes: list[str],
    table_name: str,
) -> None:
    """Write the rows that index `neighbors`, with their values in `text`.

    `design` goes into a hidden sheet, which is the only one that tells suspects from sampled rows.
    """
    check_no_answers(path)
    target, rows = design["target"].iloc[0], neighbors.index
    members = pd.Series([[row, *others] for row, others in neighbors.items()], rows).explode()
    shown = text.loc[members.unique()].apply(lambda column: column.str[:MAX_CELL_CHARACTERS])
    review = _prepend_columns(
        shown.loc[rows].drop(columns=target), {_ROW: rows + 1, _ANSWER: [None] * len(rows)}
    )
    is_reviewed_row = members.to_numpy() == members.index
    comparison = _prepend_columns(
        shown.loc[members, [target, *shown.columns.drop(target)]],
        {_ROW: members.index + 1, "neighbor": (members + 1).mask(is_reviewed_row, "this row")},
    )
    fields = {"n_rows": len(rows), "table": table_name, "target": target}
    instructions = [paragraph.format(**fields) for paragraph in _INSTRUCTIONS]
    with create_workbook(path) as workbook:
        sheet = workbook.add_worksheet("Instructions")
        sheet.hide_gridlines(2)
        sheet.set_column(0, 0, 85, workbook.add_format({"text_wrap": True, "valign": "top"}))
        sheet.write_string(0, 0, "Label review", workbook.add_format({"bold": True, "size": 16}))
        for index, paragraph in enumerate(instructions, start=2):
            sheet.set_row(index, _LINE_HEIGHT * (len(paragraph) // 85 + 2))
            sheet.write_string(index, 0, paragraph)

        sheet = _write_values(workbook, _REVIEW_SHEET, review)
        # The text format stops a spreadsheet from converting a typed 007 or 1-2.
        width = min(max(18, *(len(label) + 4 for label in classes)), _MAX_WIDTH)
        sheet.set_column(1, 1, width, workbook.add_format({"num_format": "@", "valign": "top"}))
        _highlight_cells(workbook, sheet, (1, 1, len(rows), 1), "ISNUMBER($A2)", "#FFF6CC")
        # A range, unlike a literal list, allows commas and more than 255 characters.
        drop_down = {"validate": "list", "source": f"=Labels!$A$2:$A${len(classes) + 1}"}
        sheet.data_validation(1, 1, len(rows), 1, drop_down)

        sheet = _write_values(workbook, _NEIGHBORS_SHEET, comparison)
        cells = 1, 0, len(comparison), comparison.shape[1] - 1
        _highlight_cells(workbook, sheet, cells, "ISTEXT($B2)", "#DDE8F5")
        write_sheet(workbook, "Labels", [pd.DataFrame({"label": classes})]).set_column(0, 0, width)
        design = design.assign(**{_ROW: design.index + 1})[_DESIGN_COLUMNS]
        # LibreOffice would save booleans as formulas, whose values other programs then drop.
        design = design.astype({"is_sampled": float, "flagged": float})
        write_sheet(workbook, _DESIGN_SHEET, [design]).very_hidden()


def _prepend_columns(values: pd.DataFrame, columns: dict[str, Any]) -> pd.DataFrame:
    first = pd.DataFrame({name: list(column) for name, column in columns.items()})
    joined = concat_columns(values.reset_index(drop=True), first)
    return pd.concat([first, joined.iloc[:, : values.shape[1]]], axis=1)


def _write_values(workbook: Any, name: str, frame: pd.DataFrame) -> Any:
    """Add a sheet with two frozen columns, and with widths that fit the values."""
    sheet = write_sheet(workbook, name, [frame])
    sheet.freeze_panes(1, 2)
    sheet.ignore_errors({"number_stored_as_text": "A1:XFD1048576"})
    lengths = [
        max([len(str(header)) + 3, *column.dropna().astype("str").str.len()])
        for header, column in frame.items()
    ]
    for index, length in enumerate(lengths):
        style = {"align": "left", "valign": "top", "text_wrap": length > _MAX_WIDTH}
        sheet.set_column(index, index, min(length, _MAX_WIDTH) + 2, workbook.add_format(style))
    sheet.set_default_row(_LINE_HEIGHT * min(math.ceil(max(lengths) / _MAX_WIDTH), _MAX_LINES))
    return sheet


def _highlight_cells(
    workbook: Any, sheet: Any, cells: tuple[int, ...], condition: str, color: str
) -> None:
    style = workbook.add_format({"bg_color": color, "bottom": 1, "bottom_color": "#BBBBBB"})
    sheet.conditional_format(*cells, {"type": "formula", "criteria": condition, "format": style})


def read_review_workbook(path: Path) -> tuple[pd.DataFrame, list[Answer]]:
    """Return the design, indexed by row number, and the answers."""
    with _open_workbook(path) as workbook:
        header, rows = None, []
        if _DESIGN_SHEET in workbook.sheet_names:
            header, *rows = _read_cells(workbook, _DESIGN_SHEET) or [None]
        if header != _DESIGN_COLUMNS or not rows:
            raise ValueError(
                f"{path} is not a review workbook, or has lost its hidden sheet "
                f"{_DESIGN_SHEET!r}. Copy the answers into a workbook that the audit wrote."
            )
        if (answers := _find_answers(workbook)) is None:
            raise ValueError(
                f"{path} has no sheet with the headers {_ROW!r} and {_ANSWER!r}. Restore them."
            )
    design = pd.DataFrame(rows, columns=header).set_index(_ROW).replace("", None)
    return design.astype({"inclusion_probability": float}), answers


def check_no_answers(path: Path) -> None:
    """Raise if `path` is a review workbook that holds answers, or may hold some."""
    has_answers = False
    if path.suffix.lower() == ".xlsx" and path.is_file():
        with suppress(ValueError), _open_workbook(path) as workbook:
            if _DESIGN_SHEET in workbook.sheet_names:
                has_answers = _find_answers(workbook) != []
            elif _REVIEW_SHEET in workbook.sheet_names:
                has_answers = bool(_find_answers(workbook))
    if has_answers:
        raise ValueError(
            f"{path} holds a reviewer's answers, so it is not overwritten. Choose another name."
        )


@contextmanager
def _open_workbook(path: Path) -> Iterator[CalamineWorkbook]:
    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
            yield workbook
    except CalamineError as error:
        raise ValueError(
            f"{path} is not a readable workbook ({error}). Pass the .xlsx file that the audit "
            "wrote, with the answers filled in."
        ) from error


def _read_cells(workbook: CalamineWorkbook, name: str) -> list[Any]:
    sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
    return sheet.to_python(skip_empty_area=False)


def _find_answers(workbook: CalamineWorkbook) -> list[Answer] | None:
    """Return the filled cells below the answer header of every sheet, or None without one."""
    answers, has_header = [], False
    for name in workbook.sheet_names:
        if name == _NEIGHBORS_SHEET:  # a user's column may be named like the answer column
            continue
        rows = enumerate(_read_cells(workbook, name))
        if header := next((row for _, row in rows if _ROW in row and _ANSWER in row), None):
            has_header, row_column, column = True, header.index(_ROW), header.index(_ANSWER)
            answers += [
                Answer(f"{name}!{xl_rowcol_to_cell(index, column)}", row[row_column], row[column])
                for index, row in rows
                if str(row[column]).strip() not in ("", "?")
            ]
    return answers if has_header else None
