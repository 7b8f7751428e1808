"""Reading the lines of a text file, which may be compressed."""

import bz2
import codecs
import gzip
import io
import lzma
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import Any

lazy import chardet

from marginkit.core.formatting import truncate_text
from marginkit.tables import limits
from marginkit.tables.blocks import ReadRequest, TableSource
from marginkit.tables.formats.errors import add_path_to_errors, report_corruption
from marginkit.tables.options import FileDialect

_SAMPLE_BYTES = 2**20
_CHUNK_CHARACTERS = 2**18
_BATCH_CHARACTERS = 2**22
_UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
_CODE_PAGES = ["cp1252", "cp1251"]  # a table has too little text to tell more of them apart
_SEPARATORS_TO_SPACES = bytes.maketrans(b',;|"', b"    ")
_READ_ERRORS = EOFError, OSError, zlib.error, lzma.LZMAError
_COMPRESSIONS: dict[bytes, tuple[str | None, Callable[..., Any]]] = {
    b"\x1f\x8b": ("gzip", gzip.open),
    **{b"BZh%d1AY" % level: ("bzip2", bz2.open) for level in range(1, 10)},
    b"\xfd7zXZ": ("xz", lzma.open),
    b"": (None, open),
}


def read_magic_bytes(path: Path) -> bytes:
    """Return the first bytes of a regular file."""
    if path.exists() and not path.is_file():
        raise ValueError("The path is a directory or a pipe. Pass the path of a regular file.")
    with path.open("rb") as file:
        return file.read(8)


@contextmanager
def open_text(path: Path, request: ReadRequest) -> Iterator[LineReader]:
    """Open a text file. The code page of the training file, if any, replaces `_CODE_PAGES`."""
    with add_path_to_errors(path):
        magic_bytes = read_magic_bytes(path)
        compression, open_file = _COMPRESSIONS[next(filter(magic_bytes.startswith, _COMPRESSIONS))]
        if request.in_memory:
            limits.check_table_size(0, 0, n_bytes=_estimate_uncompressed_size(path, compression))
        with open_file(path, "rb") as file:
            with report_corruption(compression or "readable", *_READ_ERRORS):
                sample = file.read(_SAMPLE_BYTES)
            file.seek(0)
            encoding = request.options.encoding or _detect_encoding(
                sample, request.training_dialect
            )
            stream = io.TextIOWrapper(file, codecs.lookup(encoding).name, newline="")
            reader = LineReader(stream, compression, request.in_memory)
            if not request.options.encoding and _is_code_page(encoding):
                reader.notes.append(_describe_code_page(sample, stream.encoding))
            yield reader


class LineReader:
    """The lines of a file, with their line endings. A new iteration resumes the previous one."""

    def __init__(self, stream: io.TextIOWrapper, compression: str | None, in_memory: bool) -> None:
        self.notes: list[str] = []
        self._stream, self._compression, self._in_memory = stream, compression, in_memory
        self._lines = chain.from_iterable(self._iter_chunks())
        self._pushed_back: Iterator[str] = iter(())

    def __iter__(self) -> Iterator[str]:
        return chain(self._pushed_back, self._lines)

    def push_back(self, lines: list[str]) -> None:
        """Make these the next lines."""
        self._pushed_back = iter([*lines, *self._pushed_back])

    def read_batch(self, max_lines: int) -> list[str]:
        """Return the next `max_lines` lines, or fewer if they are long."""
        lines: list[str] = []
        n_characters = 0
        while n_characters < _BATCH_CHARACTERS and len(lines) < max_lines:
            step = min(max_lines - len(lines), len(lines) + 1, 100)
            if not (new_lines := list(islice(self, step))):
                break
            lines += new_lines
            n_characters += sum(map(len, new_lines))
        return lines

    def create_source(self, file_format: str, **fields: Any) -> TableSource:
        """Return a source without blocks, whose dialect has these further `fields`."""
        encoding = self._stream.encoding
        dialect = FileDialect(file_format, self._compression, encoding=encoding, **fields)
        return TableSource(dialect, notes=self.notes)

    def _iter_chunks(self) -> Iterator[list[str]]:
        n_lines = n_characters = 0
        while text := self._read_chunk().removeprefix("\ufeff"):
            lines = io.StringIO(text, newline="").readlines()
            n_lines, n_characters = n_lines + len(lines), n_characters + len(text)
            remedy = "Check that it is a table with one row in each line."
            limits.check_limit(
                len(lines[-1]), limits.MAX_LINE_LENGTH, "characters in a line", remedy
            )
            if self._in_memory:
                limits.check_limit(
                    n_characters, limits.MAX_UNCOMPRESSED_BYTES, "uncompressed bytes"
                )
                if n_lines > limits.MAX_ROWS + 1000:  # leaves room for a preamble and a footer
                    limits.check_limit(n_lines, limits.MAX_ROWS, "rows")
            yield lines

    def _read_chunk(self) -> str:
        stream = self._stream
        try:
            with report_corruption(self._compression or "readable", *_READ_ERRORS):
                return stream.read(_CHUNK_CHARACTERS) + stream.readline(limits.MAX_LINE_LENGTH + 1)
        except UnicodeDecodeError as error:
            context = error.object[max(error.start - 15, 0) : error.end + 15]
            raise ValueError(
                f"The file is not text in {stream.encoding}, near {context!r}. Save it as UTF-8, "
                "or pass its encoding, such as `encoding='cp1250'`."
            ) from error


def _is_code_page(encoding: str | None) -> bool:
    return encoding is not None and not encoding.startswith("utf")


def _detect_encoding(sample: bytes, training: FileDialect | None) -> str:
    is_wide = b"\0" in sample  # UTF-16 or UTF-32, which cannot be split into words
    if sample.isascii() and not is_wide:
        return "utf-8"
    training_encoding = training.encoding if training else None
    code_pages = [str(training_encoding)] if _is_code_page(training_encoding) else _CODE_PAGES
    if not is_wide:
        sample = _join_non_ascii_words(sample)  # ASCII text would outweigh a few words
    encoding = chardet.detect(
        sample,
        max_bytes=_SAMPLE_BYTES,
        include_encodings=["ascii", *_UNICODE, *code_pages],
        no_match_encoding=code_pages[0],
        compat_names=False,
    )["encoding"]
    return encoding if encoding and encoding != "ascii" else "utf-8"


def _join_non_ascii_words(sample: bytes) -> bytes:
    words = dict.fromkeys(sample.translate(_SEPARATORS_TO_SPACES).split())
    return b" ".join(word for word in words if not word.isascii())


def _describe_code_page(sample: bytes, encoding: str) -> str:
    example = _join_non_ascii_words(sample).decode(encoding, errors="replace")
    return (
        f"The file is not UTF-8 and was read as {encoding}, which gives "
        f"{truncate_text(example)!r}. If that is wrong, pass `encoding`."
    )


def _estimate_uncompressed_size(path: Path, compression: str | None) -> int:
    """Return a lower estimate of the size, from the gzip trailer if there is one."""
    size = path.stat().st_size
    if compression != "gzip" or size < 18:
        return size
    with path.open("rb") as file:
        file.seek(-4, io.SEEK_END)
        trailer_size = int.from_bytes(file.read(), "little")
    # A truncated file ends in arbitrary bytes, which usually imply an implausible ratio.
    return trailer_size if trailer_size < 20 * size else size
