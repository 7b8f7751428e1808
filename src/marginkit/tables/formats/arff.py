"""Weka's ARFF, dense or sparse, and KEEL's dialect of it.

As in Weka, commas and whitespace both separate tokens, and % starts a comment outside quotes.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import batched
from pathlib import Path
from typing import NamedTuple

from marginkit.core.formatting import truncate_text
from marginkit.tables.blocks import (
    Block,
    ReadRequest,
    TableSource,
    build_ragged_block,
    get_block_size,
)
from marginkit.tables.formats.java_dates import DatePattern
from marginkit.tables.formats.text import open_text
from marginkit.tables.limits import MAX_COLUMNS, check_limit

type NumberedLines = Iterator[tuple[int, str]]

_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_TOKEN = re.compile(rf"""{_QUOTED}|%.*|[{{}}]|[^\0- ,%{{}}'"]+|['"].*""")
# Other programs leave out the quotes around spaces and apostrophes, which Weka would reject.
_COMMA_SEPARATED = re.compile(rf"(?:^|,)\s*({_QUOTED}|[^,%]*)\s*(?:%.*)?")
_ESCAPE = re.compile(r"\\([0-3][0-7]{2}|[0-7]{1,2}|.)")
_CONTROLS = dict(zip("abfnrtv", "\a\b\f\n\r\t\v", strict=True))
_NUMERIC_TYPE = re.compile(r"(numeric|real|integer)(\[.*)?")  # KEEL appends a range
_MISSING = frozenset(["?", "<null>", ""])
_WEIGHTS_NOTE = "The file has row weights, which are not used: each row counts once."


class _Attribute(NamedTuple):
    name: str
    kind: str
    default: str  # the token that a sparse row leaves out
    convert: Callable[[str], str] = str  # raises ValueError or KeyError for an invalid value
    expected: str = ""  # describes the valid values


@contextmanager
def open_source(path: Path, request: ReadRequest) -> Iterator[TableSource]:
    """Open an ARFF or KEEL file."""
    with open_text(path, request) as reader:
        stripped = enumerate(map(str.strip, reader), 1)
        lines = ((number, line) for number, line in stripped if line and line[0] != "%")
        if not (attributes := _read_attributes(lines)):
            raise ValueError(
                "The file has no @attribute, so it is not ARFF. Pass another `format`."
            )
        source = reader.create_source("arff", decimal=".")
        source.set_column_names([attribute.name for attribute in attributes])
        source.kinds = {n: a.kind for n, a in zip(source.dialect.names, attributes, strict=True)}
        source.blocks = _iter_blocks(lines, attributes, source.notes)
        yield source


def _tokenize_line(line: str) -> list[str]:
    """Return the tokens before any comment, with their quotes."""
    tokens = _TOKEN.findall(line)
    return tokens[:-1] if tokens and tokens[-1][0] == "%" else tokens


def _split_on_commas(line: str) -> list[str]:
    return [token.strip() for token in _COMMA_SEPARATED.findall(line)]


def _unquote_token(token: str) -> str:
    def decode_escape(match: re.Match[str]) -> str:
        code = match[1]
        return chr(int(code, 8)) if code[0] in "01234567" else _CONTROLS.get(code, code)

    if not token.startswith(("'", '"')):
        return token
    return _ESCAPE.sub(decode_escape, token[1:].removesuffix(token[0]))


def _read_attributes(lines: NumberedLines) -> list[_Attribute]:
    attributes, is_keel = [], False
    for line_number, line in lines:
        keyword, *tokens = _tokenize_line(line) or [""]
        if (keyword := keyword.lower()) == "@data":
            break
        if keyword.startswith(("@input", "@output")):
            is_keel = True
        elif keyword == "@attribute" and (attribute := _parse_attribute(tokens, line)):
            attributes.append(attribute)
            check_limit(len(attributes), MAX_COLUMNS, "columns")
        elif keyword != "@relation":
            raise ValueError(
                f"Line {line_number} is not @data or a numeric, nominal, string or date "
                f"@attribute: {truncate_text(line)!r}. Correct or remove it."
            )
    # KEEL does not require a nominal value to be declared.
    return [a._replace(convert=str) if is_keel and a.kind == "category" else a for a in attributes]


def _parse_attribute(tokens: list[str], line: str) -> _Attribute | None:
    if len(tokens) < 2:
        return None
    name, declared_type, arguments = _unquote_token(tokens[0]), tokens[1].lower(), tokens[2:]
    if declared_type == "{" and "}" in line:
        declared = arguments[: arguments.index("}")] if "}" in arguments else []
        declared += _split_on_commas(line[line.index("{") + 1 : line.rindex("}")])
        values = {value.strip(): value for value in map(_unquote_token, declared)}
        return _Attribute(
            name, "category", declared[0], lambda value: values[value.strip()], "a declared value"
        )
    if _NUMERIC_TYPE.fullmatch(declared_type):
        return _Attribute(name, "number", "0", _convert_number, "a number")
    if declared_type == "string":  # as a category, so that digits are never read as a number
        return _Attribute(name, "category", "?")
    if declared_type != "date":
        return None
    if not arguments or arguments[0] == "{":  # the default format is ISO 8601
        return _Attribute(name, "date", "?")
    pattern = DatePattern(_unquote_token(arguments[0]))
    return _Attribute(name, "date", "?", pattern.convert_to_iso, f"a date in {pattern.pattern!r}")


def _convert_number(text: str) -> str:
    """Validate a number, and remove the type suffix that Java allows."""
    float(text := text.rstrip("dDfF") if text[-2:-1].isdigit() else text)
    return text.replace("_", "")


def _split_row(line: str, attributes: list[_Attribute], notes: list[str]) -> list[str]:
    """Return a token for each attribute."""
    tokens = _tokenize_line(line)
    if len(tokens) > 3 and tokens[-3] == "{" and tokens[-1] == "}":
        if tokens[-2] not in ("1", "1.0") and _WEIGHTS_NOTE not in notes:
            notes.append(_WEIGHTS_NOTE)
        tokens = tokens[:-3]
    if not line.startswith("{"):
        if len(tokens) != len(attributes) and "," in line:
            tokens = _split_on_commas(line)
        if len(tokens) != len(attributes):
            raise ValueError(f"has {len(tokens)} cells, but {len(attributes)} columns are declared")
        return tokens
    indices, row = tokens[1:-1:2], [attribute.default for attribute in attributes]
    is_valid = all(index.isdecimal() and int(index) < len(row) for index in indices)
    if tokens[-1] != "}" or len(tokens) % 2 or not is_valid:
        raise ValueError(f"is not pairs of an index below {len(row)} and a value")
    for index, token in zip(indices, tokens[2:-1:2], strict=True):
        row[int(index)] = token
    return row


def _convert_token(token: str, attribute: _Attribute) -> str:
    try:
        return "" if token in _MISSING else attribute.convert(_unquote_token(token))
    except ValueError, KeyError, OverflowError:
        raise ValueError(
            f"has {truncate_text(token)!r} in column {attribute.name!r}, which is not "
            f"{attribute.expected}"
        ) from None


def _iter_blocks(
    lines: NumberedLines, attributes: list[_Attribute], notes: list[str]
) -> Iterator[Block]:
    for batch in batched(lines, get_block_size(len(attributes)), strict=False):
        rows = {}
        for number, line in batch:
            try:
                tokens = _split_row(line, attributes, notes)
                rows[number] = list(map(_convert_token, tokens, attributes, strict=True))
            except ValueError as error:
                raise ValueError(
                    f"Line {number} {error}: {truncate_text(line)!r}. Correct or remove it."
                ) from None
        yield build_ragged_block(rows, len(attributes))
