"""The main job, through the command, on the breast cancer table that scikit-learn ships.

Run ``python examples/demo.py [DIRECTORY]``. The files go to build/demo unless a directory is given.
"""

import contextlib
import shlex
import sys
from pathlib import Path

from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

from marginkit.cli import main

N_SWAPPED = 5


def write_tables() -> list[str]:
    """Write a training table and a test one. Return the ids whose labels were swapped."""
    data = load_breast_cancer(as_frame=True)
    table = data.data.assign(diagnosis=data.target_names[data.target])
    table.insert(0, "sample_id", [f"S{number:03}" for number in table.index + 1])
    train, test = train_test_split(table, stratify=table["diagnosis"], random_state=0)
    swapped = train.sample(N_SWAPPED, random_state=0)
    other = {"benign": "malignant", "malignant": "benign"}
    train.loc[swapped.index, "diagnosis"] = swapped["diagnosis"].map(other)
    train.to_csv("train.csv", index=False)
    test.to_csv("test.csv", index=False)
    return sorted(swapped["sample_id"])


def run_command(command: str) -> None:
    print(f"\n$ marginkit {command}", flush=True)
    if status := main(shlex.split(command)):
        raise SystemExit(status)


def print_head(name: str, n_rows: int) -> None:
    print(*Path(name).read_text(encoding="utf-8").splitlines()[: 1 + n_rows], sep="\n")


def run_demo() -> None:
    swapped = write_tables()
    print(f"To give the audit work, the labels of {', '.join(swapped)} are swapped in train.csv.")
    run_command("fit train.csv --target diagnosis -o tumor.model --report report.html")
    run_command("predict tumor.model test.csv --explain -o predictions.csv")
    print_head("predictions.csv", 2)
    run_command("evaluate tumor.model test.csv")
    run_command("audit train.csv --target diagnosis -o suspects.csv")
    print_head("suspects.csv", 8)
    print(f"\nOpen {Path('report.html').resolve()} in a browser.")


if __name__ == "__main__":
    directory = Path(sys.argv[1] if len(sys.argv) > 1 else "build/demo")
    directory.mkdir(parents=True, exist_ok=True)
    with contextlib.chdir(directory):
        run_demo()
