"""Atomic file writes, and versioned ZIP archives of a JSON manifest and NumPy arrays."""

import io
import json
import os
import shutil
import uuid
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from marginkit.runtime.types import Array

FilePath = str | os.PathLike[str]

MAX_UNPACKED_BYTES = 2 * 2**30
MAX_JSON_BYTES = 128 * 2**20  # parsing JSON takes many times its size in memory
_MANIFEST_NAME = "manifest.json"
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError)


class Archive(NamedTuple):
    content: Any  # any JSON-serializable value
    arrays: Mapping[str, Array]


@contextmanager
def atomic_write(path: FilePath) -> Iterator[BinaryIO]:
    """Open a temporary binary file that replaces `path` once it is complete and synced."""
    if Path(path).exists() and not Path(path).is_file():  # a pipe or a device cannot be replaced
        with Path(path).open("wb") as stream:
            yield stream
        return
    target_path = Path(path).resolve()
    temp_path = target_path.with_name(f".marginkit-{uuid.uuid4().hex[:12]}.part")
    try:
        with temp_path.open("xb") as file:
            if target_path.exists():
                shutil.copymode(target_path, temp_path)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temp_path.replace(target_path)
    except OSError as error:
        if error.errno is None or error.filename not in (None, str(temp_path)):
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error
    finally:
        temp_path.unlink(missing_ok=True)


def write_archive(path: FilePath, kind: str, version: int, archive: Archive) -> None:
    """Write an archive atomically. The same contents give the same bytes.

    `kind` is the file type that error messages name, such as "model".
    """
    header = {"format": f"marginkit {kind}", "version": version, "content": archive.content}
    manifest = json.dumps(header, allow_nan=False, separators=(",", ":")).encode()
    _check_size(path, len(manifest), sum(array.nbytes for array in archive.arrays.values()))
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as zip_file:
        zip_file.writestr(zipfile.ZipInfo(_MANIFEST_NAME), manifest, zipfile.ZIP_DEFLATED, 1)
        for name, array in archive.arrays.items():
            buffer = io.BytesIO()
            np.save(buffer, array, allow_pickle=False)
            entry = zipfile.ZipInfo(f"{name}.npy")
            zip_file.writestr(entry, buffer.getbuffer(), zipfile.ZIP_DEFLATED, 1)


def is_archive(path: Path) -> bool:
    """Return whether `path` is a regular file that starts like an archive."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return _starts_with_manifest(file)


def read_format_version(path: Path) -> int:
    """Return the format of an archive that `read_archive` has accepted."""
    with zipfile.ZipFile(path) as zip_file:
        return int(json.loads(zip_file.read(_MANIFEST_NAME))["version"])


def _starts_with_manifest(file: BinaryIO) -> bool:
    # The first entry's name follows a 30-byte ZIP header.
    return file.read(30 + len(_MANIFEST_NAME)).endswith(_MANIFEST_NAME.encode())


def read_archive(path: FilePath, kind: str, version: int) -> Archive:
    """Read an archive of type `kind` and format 1 to `version`, or raise a ValueError."""
    wrong_format_error = ValueError(f"{path} is not a marginkit {kind} file. Check the path.")
    with Path(path).open("rb") as file:
        if not _starts_with_manifest(file):
            raise wrong_format_error
        with translate_corruption_errors(path):
            zip_file = zipfile.ZipFile(file)
            sizes = {entry.filename: entry.file_size for entry in zip_file.infolist()}
            json_bytes = sizes.pop(_MANIFEST_NAME)
        _check_size(path, json_bytes, sum(sizes.values()))
        with translate_corruption_errors(path), zip_file.open(_MANIFEST_NAME) as entry:
            header = json.loads(entry.read(json_bytes))
        if not isinstance(header, dict) or header.get("format") != f"marginkit {kind}":
            raise wrong_format_error
        if header.get("version") not in range(1, version + 1):
            raise ValueError(
                f"{path} is in {kind} format {header.get('version')!r}, and this marginkit reads "
                f"formats up to {version}. Install a later marginkit."
            )
        # A corrupt array header can declare any shape.
        with translate_corruption_errors(path, MemoryError):
            arrays = {name.removesuffix(".npy"): _read_array(zip_file, name) for name in sizes}
            return Archive(header["content"], arrays)


@contextmanager
def translate_corruption_errors(path: FilePath, *extra_errors: type[Exception]) -> Iterator[None]:
    """Re-raise the errors of a corrupt archive as a ValueError that names `path`."""
    errors: tuple[type[Exception], ...] = (*_ZIP_ERRORS, KeyError, ValueError, *extra_errors)
    try:
        yield
    except errors as error:
        raise ValueError(
            f"{path} is truncated or corrupt ({error}). Copy it again, or recreate it."
        ) from error


def _read_array(zip_file: zipfile.ZipFile, name: str) -> Array:
    with zip_file.open(name) as entry:
        return np.lib.format.read_array(entry, allow_pickle=False)


def _check_size(path: FilePath, json_bytes: int, array_bytes: int) -> None:
    for section, size, limit in [
        ("text", json_bytes, MAX_JSON_BYTES),
        ("arrays", array_bytes, MAX_UNPACKED_BYTES),
    ]:
        if size > limit:
            raise ValueError(
                f"{path} unpacks to {size / 2**20:,.0f} MB of {section}, and the limit is "
                f"{limit / 2**20:,.0f} MB. Create it from fewer rows or columns."
            )
