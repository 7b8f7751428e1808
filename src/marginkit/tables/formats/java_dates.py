"""The date patterns of Java's SimpleDateFormat, which ARFF files declare."""

import calendar
import re
from datetime import datetime, timedelta

from marginkit.tables.parsing import centuries
from marginkit.tables.parsing.dates import MONTHS

_TOKEN = re.compile(r"(?P<letter>[A-Za-z])(?P=letter)*|'(?P<literal>(?:[^']|'')*)'|.")
_NUMERIC_LETTERS = "yMLdDHkKhmsS"
_ZONE = r"(?:GMT|UTC)?[-+]\d\d(?::?\d\d)?|GMT|UTC|Z"
_TEXT_FIELDS = {"E": "[a-z]+", "a": "[ap]m", "z": _ZONE, "Z": _ZONE, "X": _ZONE}
_FUTURE_YEARS = 20  # Java puts a two-digit year within 80 years before today and 20 after


class DatePattern:
    """A compiled pattern. Month names are English.

    >>> DatePattern("yyyyMMdd 'at' h:mm a Z").convert_to_iso("20240131 at 1:05 PM +0100")
    '2024-01-31T13:05:00+01:00'
    """

    def __init__(self, pattern: str) -> None:
        self.pattern, self._letters, parts = pattern, [], []
        self._has_short_year = False
        self._today = centuries.get_today().item()
        for token in _TOKEN.finditer(pattern):
            if not (letter := token["letter"]):
                text = token[0] if token["literal"] is None else token["literal"] or "'"
                parts.append(re.escape(text.replace("''", "'")))
                continue
            width, following = len(token[0]), pattern[token.end() : token.end() + 1]
            if letter in "ML" and width > 2:
                field = "[a-z]+"
            elif letter in _NUMERIC_LETTERS:  # the width counts only between adjacent numbers
                is_adjacent = following and following in _NUMERIC_LETTERS
                field = rf"\d{{1,{width}}}" if is_adjacent else r"\d+"
            elif not (field := _TEXT_FIELDS.get(letter, "")):
                raise ValueError(
                    f"The date format {pattern!r} has the unsupported field {token[0]!r}. "
                    "Write the dates as yyyy-MM-dd."
                )
            self._has_short_year |= letter == "y" and width <= 2
            self._letters.append({"L": "M", "Z": "z", "X": "z"}.get(letter, letter))
            parts.append(f" *({field})")
        self._regex = re.compile("".join(parts), re.IGNORECASE)

    def convert_to_iso(self, text: str) -> str:
        """Return the date in ISO 8601. Raise ValueError if it does not match or does not exist."""
        if not (match := self._regex.fullmatch(text)):
            raise ValueError(text)
        fields = dict(zip(self._letters, map(str.lower, match.groups()), strict=True))
        numbers = {letter: int(field) for letter, field in fields.items() if field.isdigit()}
        month = MONTHS.index(fields["M"][:3]) + 1 if fields.get("M", "").isalpha() else 1
        year, month, day = numbers.get("y", 1970), numbers.get("M", month), numbers.get("d", 1)
        if self._has_short_year and len(fields["y"]) == 2:
            last_year = self._today.year + _FUTURE_YEARS
            year = last_year - (last_year - year) % 100
            year -= 100 * ((year, month, day) >= (last_year, self._today.month, self._today.day))
        hour = numbers.get("h", numbers.get("K", 0)) % 12 + 12 * (fields.get("a") == "pm")
        hour = numbers["k"] % 24 if "k" in numbers else numbers.get("H", hour)
        minute, second, millisecond = (numbers.get(letter, 0) for letter in "msS")
        date = datetime(year, month, day, hour, minute, second, 1000 * millisecond)
        if "D" in numbers:
            if not 1 <= numbers["D"] <= 365 + calendar.isleap(year):
                raise ValueError(text)
            date = date.replace(month=1, day=1) + timedelta(numbers["D"] - 1)
        if "z" in fields:
            return datetime.fromisoformat(
                f"{date}{fields['z'].lstrip('gmtucz') or 'Z'}"
            ).isoformat()
        return date.isoformat()
