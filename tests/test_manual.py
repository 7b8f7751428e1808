"""The manual's examples run, its links resolve, and its tables are filled."""

import re
import shlex
from pathlib import Path

import matplotlib.pyplot as plt
import pytest
from sklearn.datasets import load_wine

import marginkit
import marginkit.report
from marginkit.cli import main

ROOT = Path(__file__).parent.parent
PAGES = {
    path: path.read_text(encoding="utf-8")
    for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
}
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
RELEASED_COMMANDS = """
inspect churn.csv --target Churn
fit churn.csv --target Churn -o churn.model --report churn.html
predict churn.model new.csv --explain -o predictions.csv
predict churn.model new.xlsx --explain -o predictions.csv
evaluate churn.model next_quarter.csv
audit churn.csv --target Churn -o suspects.csv
"""


def collect_programs():
    """Map the source of each page's examples, current or of release 0.1, to a test id."""
    released = sorted((ROOT / "tests/fixtures/manual_0_1").iterdir())
    programs = {path.read_text(encoding="utf-8"): f"0.1/{path.stem}" for path in released}
    programs |= {"\n".join(EXAMPLE.findall(text)): path.name for path, text in PAGES.items()}
    return [pytest.param(source, id=name) for source, name in programs.items() if source]


@pytest.mark.parametrize("source", collect_programs())
def test_examples_run(source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(compile(source, "<manual>", "exec"), {"__name__": "__main__"})
    plt.close("all")


def test_commands_of_release_0_1_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y = load_wine(return_X_y=True, as_frame=True)
    table = X.assign(Churn=(y == 1).map({True: "Yes", False: "No"}))
    table[::2].to_csv("churn.csv", index=False)
    table[1::2].to_csv("next_quarter.csv", index=False)
    X[1::2].to_csv("new.csv", index=False)
    X[1::2].to_excel("new.xlsx", index=False)
    for command in RELEASED_COMMANDS.strip().splitlines():
        assert main(shlex.split(command)) == 0, command


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve_and_tables_are_filled(page):
    assert not re.findall(r"<!-- table: (\S+) -->\n<!-- end -->", PAGES[page])
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", PAGES[page]):
        target = page.parent / name if name else page
        assert target.is_file()
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]


def test_reference_lists_every_public_name():
    names = marginkit.__all__ + marginkit.report.__all__
    assert [name for name in names if f"`{name}" not in PAGES[ROOT / "docs/api.md"]] == []
