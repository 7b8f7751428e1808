"""Rewrites the options that library messages name in backticks as command-line flags."""

import ast
import re
import shlex
from dataclasses import fields

from marginkit.tables.options import Reading

_SAME_NAME = """
    checkpoint confidence coverage drop examples explain folds group independent_rows keep
    knowledge min_precision min_recall model models noise noise_rates optimize positive reviewed
    scoring seed target threshold time timeout top
"""
_FLAGS = {
    name: f"--{name.replace('_', '-')}"
    for name in [*_SAME_NAME.split(), *(field.name for field in fields(Reading))]
} | {"kinds": "--kind", "costs": "--cost", "n_jobs": "--jobs", "cv": "--folds"}
_OPTION_PATTERN = re.compile(rf"`({'|'.join(_FLAGS)})(?:=([^`]+))?`")


def format_flags(message: str) -> str:
    """Return `message` with its options spelled as on the command line.

    >>> format_flags("Pass `date_order`, `encoding='cp1251'` or `kinds={'zip code': 'category'}`.")
    "Pass --date-order, --encoding cp1251 or --kind 'zip code=category'."
    """
    return _OPTION_PATTERN.sub(_format_flag, message)


def _format_flag(match: re.Match[str]) -> str:
    flag = _FLAGS[match[1]]
    try:
        value = ast.literal_eval(match[2] or "True")
    except ValueError, SyntaxError:  # a placeholder, such as N
        return f"{flag} {match[2]}"
    if value is True:
        return flag
    arguments = [f"{key}={item}" for key, item in value.items()] if type(value) is dict else [value]
    return " ".join(f"{flag} {shlex.quote(str(argument))}" for argument in arguments)
