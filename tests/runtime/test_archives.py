import errno
import json
import os
import signal
import subprocess
import sys
import zipfile

import numpy as np
import pytest

from marginkit.runtime import archives
from marginkit.runtime.archives import Archive, atomic_write, read_archive, write_archive

SMALL_ARCHIVE = Archive({"a": [1, "é"]}, {"x": np.arange(50.0), "y": np.array(["p", "q"])})


@pytest.fixture
def path(tmp_path):
    write_archive(tmp_path / "old", "model", 1, SMALL_ARCHIVE)
    return tmp_path / "old"


def test_the_same_contents_give_the_same_bytes(path):
    write_archive(path.with_name("new"), "model", 1, read_archive(path, "model", 1))
    assert path.with_name("new").read_bytes() == path.read_bytes()


def test_every_truncation_is_rejected(path):
    original = path.read_bytes()
    for size in range(len(original)):
        path.write_bytes(original[:size])
        with pytest.raises(ValueError, match=r"old is (truncated|not a marginkit model)"):
            read_archive(path, "model", 1)


def test_a_changed_byte_is_rejected_or_harmless(path):
    original, n_rejected = path.read_bytes(), 0
    for offset in range(len(original)):
        path.write_bytes(
            original[:offset] + bytes([original[offset] ^ 0x5A]) + original[offset + 1 :]
        )
        try:
            content, arrays = read_archive(path, "model", 1)
        except ValueError as error:
            assert "old" in str(error)
            n_rejected += 1
        else:
            assert content == SMALL_ARCHIVE.content
            for name, array in arrays.items():
                np.testing.assert_array_equal(array, SMALL_ARCHIVE.arrays[name])
    assert n_rejected > len(original) / 2


def test_errors_name_a_wrong_file_type_and_a_newer_version(path):
    with pytest.raises(ValueError, match="not a marginkit knowledge base file"):
        read_archive(path, "knowledge base", 1)
    write_archive(path, "model", 2, SMALL_ARCHIVE)
    with pytest.raises(ValueError, match=r"format 2, .* up to 1"):
        read_archive(path, "model", 1)


def test_the_unpacked_size_is_limited_on_read_and_write(path, monkeypatch):
    before = path.read_bytes()
    monkeypatch.setattr(archives, "MAX_UNPACKED_BYTES", 100)
    with pytest.raises(ValueError, match="the limit is"):
        read_archive(path, "model", 1)
    with pytest.raises(ValueError, match="the limit is"):
        write_archive(path, "model", 1, SMALL_ARCHIVE)
    assert path.read_bytes() == before


def test_an_array_of_objects_is_never_unpickled(path):
    with zipfile.ZipFile(path, "w") as zip_file:
        header = {"format": "marginkit model", "version": 1, "content": None}
        zip_file.writestr("manifest.json", json.dumps(header))
        with zip_file.open("x.npy", "w") as entry:
            np.save(entry, np.array([{}], dtype=object), allow_pickle=True)
    with pytest.raises(ValueError, match=r"corrupt .*allow_pickle"):
        read_archive(path, "model", 1)


def test_a_full_disk_leaves_the_old_file_and_no_temporary_file(path, monkeypatch):
    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space") as caught:
        write_archive(path, "model", 1, Archive("new", {}))
    assert caught.value.filename == str(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_a_kill_during_a_save_leaves_the_old_file(path):
    before = path.read_bytes()
    script = (
        "import os, sys; from marginkit.runtime.archives import atomic_write\n"
        "with atomic_write(sys.argv[1]) as file:\n"
        "    file.write(b'half'); file.flush(); os.kill(os.getpid(), 9)"
    )
    assert subprocess.run([sys.executable, "-c", script, path]).returncode == -signal.SIGKILL
    assert path.read_bytes() == before


@pytest.mark.skipif(os.name != "posix", reason="needs modes and links")
def test_a_replaced_file_keeps_its_mode_and_its_links(path):
    path.chmod(0o600)
    link = path.with_name("link")
    link.symlink_to(path)
    with atomic_write(link) as file:
        file.write(b"new")
    assert link.is_symlink()
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"new", 0o600)
