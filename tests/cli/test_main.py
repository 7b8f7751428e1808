import io
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from marginkit.cli import main, progress
from marginkit.runtime.archives import Archive, write_archive
from marginkit.runtime.progress import track_progress

ROOT = Path(__file__).parents[2]
COMMANDS = ["fit", "predict", "evaluate", "audit", "inspect", "compare", "recommend", "knowledge"]


def test_help_imports_no_heavy_library():
    script = (
        "import sys; from marginkit.cli import main\n"
        f"for command in [[], *zip({COMMANDS})]: assert main([*command, '--help']) == 0\n"
        "assert not {'numpy', 'pandas', 'sklearn', 'numba'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True, stdout=subprocess.DEVNULL)


@pytest.mark.parametrize("command", COMMANDS)
def test_the_reference_names_every_option(marginkit, command):
    options = set(re.findall(r"--[a-z][a-z-]+", marginkit(command, "--help").out))
    reference = (ROOT / "docs" / "command.md").read_text(encoding="utf-8")
    assert "--json" in options
    assert options <= set(re.findall(r"--[a-z][a-z-]+", reference))


def test_no_output_overwrites_an_input(marginkit, churn_model, customers, as_csv, tmp_path):
    table, link = as_csv(customers()), tmp_path / "link.csv"
    os.link(table, link)
    before = table.read_bytes(), churn_model.read_bytes()
    for arguments in [
        ["fit", table, "--target", "churn", "-o", table],
        ["fit", table, "--target", "churn", "--report", link],
        ["fit", table, "--target", "churn", "-o", tmp_path / "a", "--report", tmp_path / "a"],
        ["predict", churn_model, table, "-o", tmp_path / ".." / tmp_path.name / table.name],
        ["predict", churn_model, table, "-o", churn_model],
        ["evaluate", churn_model, table, "--report", churn_model],
        ["audit", table, "--target", "churn", "-o", link],
    ]:
        assert "would overwrite" in marginkit(*arguments).error
    assert (table.read_bytes(), churn_model.read_bytes()) == before


def test_invalid_paths_are_named_in_errors(marginkit, churn_model, customers, as_csv, tmp_path):
    table, truncated, newer = (
        as_csv(customers()),
        tmp_path / "truncated.model",
        tmp_path / "newer.model",
    )
    truncated.write_bytes(churn_model.read_bytes()[:-100])
    write_archive(newer, "model", 99, Archive({}, {}))
    for arguments, message in [
        ([truncated, table], "truncated.model is truncated"),
        ([newer, table], "newer.model is in model format 99"),
        ([table, churn_model], "table.csv is not a marginkit model"),
        ([churn_model, truncated], "truncated.model"),
        ([churn_model, tmp_path / "absent.csv"], "absent.csv does not exist"),
        ([churn_model, table, "-o", tmp_path], "is a directory"),
        ([churn_model, table, "-o", tmp_path / "a" / "b.csv"], "its directory does not exist"),
        ([churn_model, table, "-o", tmp_path / "b.xls"], "would hold CSV"),
        ([churn_model, table, "-o", tmp_path / "b.csv.xz"], "would hold CSV"),
    ]:
        assert message in marginkit("predict", *arguments).error


@pytest.mark.skipif(os.name != "posix", reason="needs a limit on the size of files")
def test_a_save_that_exceeds_the_file_size_limit_keeps_the_old_model(churn_model, tmp_path):
    model = tmp_path / "m.model"
    model.write_text("old")
    script = (
        "import resource, sys; from marginkit.cli import main\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000)); sys.exit(main())"
    )
    options = ["--target", "churn", "--model", "svm", "--folds", "0", "-o", model]
    command = [sys.executable, "-B", "-c", script, "fit", churn_model.with_name("train.csv")]
    process = subprocess.run(command + options, capture_output=True, text=True)
    assert process.returncode == 2
    assert process.stderr.splitlines()[-1].startswith(f"Error: {model}: ")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_terminal_gets_bars_and_a_log_gets_lines(monkeypatch, capsys):
    def capture_progress():
        with progress.report_progress():
            assert list(track_progress(range(3), "Counting", 3)) == [0, 1, 2]
        return capsys.readouterr()

    monkeypatch.setattr(progress, "_SECONDS_PER_LINE", -1)
    assert capture_progress() == ("", "Counting: 1 of 3\nCounting: 2 of 3\n")
    monkeypatch.setattr(
        progress,
        "error_console",
        progress.error_console.__class__(stderr=True, force_terminal=True),
    )
    monkeypatch.setenv("TERM", "xterm")
    out, err = capture_progress()
    assert (out, "Counting" in err, "\N{BOX DRAWINGS HEAVY HORIZONTAL}" in err) == ("", True, True)


def test_the_demo_finds_most_of_its_swapped_labels(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["demo.py", str(tmp_path)])
    runpy.run_path(str(ROOT / "examples" / "demo.py"), run_name="__main__")
    swapped = re.findall(r"S\d{3}", capsys.readouterr().out.splitlines()[0])
    first = [line[:4] for line in (tmp_path / "suspects.csv").read_text().splitlines()[:11]]
    assert len(set(swapped) & set(first)) >= 4


def test_a_label_that_stdout_cannot_encode_is_escaped(customers, as_csv, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "ascii"))
    table = as_csv(customers().replace({"yes": "Köln"}))
    assert main(["fit", str(table), "--target", "churn", "--model", "svm", "--folds", "2"]) == 0
    assert rb"'K\xf6ln'" in sys.stdout.buffer.getvalue()


def test_an_internal_error_is_distinguished_from_bad_input(marginkit, churn_model, monkeypatch):
    monkeypatch.setattr(
        "marginkit.cli.model_file.read_model", lambda path, with_baseline: {}["oops"]
    )
    status, _, err = marginkit("predict", churn_model, "new.csv")
    assert (status, "marginkit failed: KeyError('oops')" in err) == (1, True)
    monkeypatch.setenv("MARGINKIT_DEBUG", "1")
    with pytest.raises(KeyError):
        marginkit("predict", churn_model, "new.csv")


@pytest.mark.parametrize(
    ("option", "value", "message"),
    [
        ("--encoding", "foo", "must be a text encoding"),
        ("--separator", "ab", "one character"),
        ("--skip-rows", "-1", "at least 0"),
    ],
)
def test_a_bad_reading_option_gets_one_message(marginkit, option, value, message):
    assert message in marginkit("inspect", "table.csv", option, value).error


def test_the_file_that_stdout_is_redirected_to_is_not_replaced(churn_model, tmp_path):
    log = tmp_path / "log"
    log.write_text("earlier\n")
    command = ["predict", churn_model, churn_model.with_name("train.csv"), "-o", "/dev/stdout"]
    with log.open("a") as stream:
        process = subprocess.run([sys.executable, "-m", "marginkit", *command], stdout=stream)
    assert (process.returncode, log.read_text()) == (2, "earlier\n")
