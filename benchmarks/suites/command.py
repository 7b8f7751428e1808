"""Whole runs of the command, each in a new process, with its peak memory."""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import pandas as pd
from PIL import Image

from benchmarks.harness import DOCS, measure_peak_memory, publish_table
from marginkit.automl.registry import SAVEABLE_MODELS

TELCO = Path("raw/Telco-Customer-Churn.csv")


def _run_command(*arguments: object, **environment: str) -> dict[str, float]:
    return _run_python("-m", "marginkit", *arguments, **environment)


def _run_python(*arguments: object, **environment: str) -> dict[str, float]:
    """Run the interpreter, and return its time and its peak memory."""
    command = [sys.executable, *map(str, arguments)]
    with tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | environment)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - start, status
        if status:
            log.seek(0)
            raise RuntimeError(log.read())
    cpu = usage.ru_utime + usage.ru_stime
    return {"Seconds": seconds, "CPU seconds": cpu, "Peak MB": usage.ru_maxrss / 1024}


def measure_command(*arguments: object, **environment: str) -> dict[str, float]:
    """Start the run from a small process, since a child's peak is at least its parent's."""
    return measure_peak_memory(partial(_run_command, *arguments, **environment))[0]


def publish_runs(name: str, runs: dict[str, dict[str, float]]) -> None:
    table = pd.DataFrame.from_dict(runs, orient="index").rename_axis("Run").reset_index()
    publish_table(name, table, {"Seconds": 2, "CPU seconds": 1, "Peak MB": 0})


def measure_small_tables(data: Path) -> None:
    """Help, the first run, each model on 1,000 rows, and Chipclass on the full churn table."""
    with tempfile.TemporaryDirectory() as name:
        table, model, full_table = Path(name, "1000.csv"), Path(name, "model"), data / TELCO
        pd.read_csv(full_table, nrows=1000).to_csv(table, index=False)
        fit = ["fit", table, "--target", "Churn", "-o", model]
        runs = {
            "`--help`": min(
                (measure_command("--help") for _ in range(3)), key=lambda r: r["Seconds"]
            )
        }
        del runs["`--help`"]["Peak MB"]  # less than even a small parent's
        runs["`fit`, 1,000 rows, first run"] = measure_command(*fit, NUMBA_CACHE_DIR=name)
        for model_name in SAVEABLE_MODELS:
            measure_command(
                *fit, "--model", model_name, "--folds", 0
            )  # compiles whatever is not yet cached
            runs[f"`fit --model {model_name}`, 1,000 rows"] = measure_command(
                *fit, "--model", model_name
            )
        runs["`fit --report`, 1,000 rows"] = measure_command(
            *fit, "--report", Path(name, "report.html")
        )
        runs["`predict --explain`, 1,000 rows"] = measure_command(
            "predict", model, table, "--explain"
        )
        runs["`evaluate`, 1,000 rows"] = measure_command("evaluate", model, table)
        runs["`audit`, 1,000 rows"] = measure_command("audit", table, "--target", "Churn")
        options = ["--target", "Churn", "--model", "chipclass", "-o", model]
        runs["`fit --model chipclass`, 7,043 rows"] = measure_command("fit", full_table, *options)
        runs["`predict` with it, 7,043 rows"] = measure_command("predict", model, full_table)
    publish_runs("command-small", runs)


def measure_startup(data: Path, n_pairs: int = 15) -> None:
    """Alternate `predict` on 10 rows with importing its two largest dependencies."""
    with tempfile.TemporaryDirectory() as name:
        table, model = Path(name, "rows.csv"), Path(name, "model")
        pd.read_csv(data / TELCO, nrows=1000).to_csv(table, index=False)
        _run_command("fit", table, "--target", "Churn", "--folds", 0, "-o", model)
        pd.read_csv(data / TELCO, nrows=10).to_csv(table, index=False)
        pairs = pd.DataFrame(
            {
                "`predict`, s": _run_command("predict", model, table)["Seconds"],
                "imports, s": _run_python("-c", "import pandas, sklearn.base")["Seconds"],
            }
            for _ in range(n_pairs)
        )
    pairs["ratio"] = pairs.iloc[:, 0] / pairs.iloc[:, 1]
    publish_table("command-startup", pairs.median().to_frame().T)


def measure_large_tables(data: Path) -> None:
    """The census table of 48,842 rows, and a stream of a million."""
    adult, runs = data / "tables" / "adult.csv.gz", {}
    with tempfile.TemporaryDirectory() as name:
        model, table, output = (Path(name, file) for file in ("model", "rows.csv", "out.csv"))
        for model_name in "auto", "boost", "svm":
            options = ["--target", "target", "--model", model_name, "-o", model]
            runs[f"`fit --model {model_name}`, 48,842 rows"] = measure_command(
                "fit", adult, *options
            )
        block = pd.read_csv(adult).sample(50_000, replace=True, random_state=0)
        lines = block.to_csv(index=False, header=False)
        for n_blocks in 4, 20:
            with table.open("w") as file:
                file.writelines([",".join(block.columns) + "\n", *[lines] * n_blocks])
            title = f"`predict` with the svm, {n_blocks * len(block):,} rows"
            runs[title] = measure_command("predict", model, table, "-o", output)
    publish_runs("command-large", runs)


def capture_report(data: Path) -> None:
    """Photograph the top of the tutorial's first report. Needs Chromium on the PATH."""
    with tempfile.TemporaryDirectory() as name:
        tutorial = (DOCS / "tutorial.md").read_text(encoding="utf-8")
        simulation = tutorial.split("```python")[1].split("```")[0]
        subprocess.run([sys.executable, "-c", simulation], cwd=name, check=True)
        report = Path(name, "report.html")
        _run_command("fit", Path(name, "churn.xlsx"), "--target", "Churn", "--report", report)
        flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
        flags += " disable-component-update disable-sync hide-scrollbars window-size=1040,900"
        flags += " no-sandbox" * (os.geteuid() == 0)
        files = f"--user-data-dir={name}", f"--screenshot={name}/top.png"
        page = report.as_uri()
        subprocess.run(["chromium", *(f"--{f}" for f in flags.split()), *files, page], check=True)
        Image.open(f"{name}/top.png").convert("RGB").quantize(128, Image.Quantize.MAXCOVERAGE).save(
            DOCS / "images" / "report.png"
        )


def run(data: Path) -> None:
    measure_startup(data)
    measure_small_tables(data)
    measure_large_tables(data)
