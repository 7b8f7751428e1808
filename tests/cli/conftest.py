import io
import json
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

from marginkit.cli import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    @property
    def rows(self):
        assert self.status == 0, self.err
        return pd.read_csv(io.StringIO(self.out), dtype=str, keep_default_na=False)

    @property
    def error(self):
        """The one message of an input error."""
        (message,) = [line for line in self.err.splitlines() if line.startswith("Error: ")]
        assert self.status == 2
        return message


@pytest.fixture(scope="session")
def marginkit():
    """Run the command in this process."""

    def run_command(*arguments):
        out, err = io.TextIOWrapper(io.BytesIO(), "utf-8"), io.StringIO()
        with redirect_stdout(out), redirect_stderr(err):
            status = main([str(argument) for argument in arguments])
        out.flush()
        return Outcome(status, out.buffer.getvalue().decode(), err.getvalue())

    return run_command


@pytest.fixture(scope="session")
def customers():
    """Make a table in which a high fee and a monthly plan lead to churn, and age does not."""

    def make_table(n_rows=150, seed=0):
        rng = np.random.default_rng(seed)
        fee, monthly = rng.normal(50, 10, n_rows).round(2), rng.random(n_rows) < 0.5
        churns = (fee - 50) / 4 + 3 * monthly + rng.logistic(size=n_rows) > 3
        return pd.DataFrame(
            {
                "customer_id": [f"{number:05}" for number in range(n_rows)],
                "fee": fee,
                "plan": np.where(monthly, "monthly", "yearly"),
                "age": rng.integers(18, 80, n_rows),
                "churn": np.where(churns, "yes", "no"),
            }
        )

    return make_table


@pytest.fixture
def as_csv(tmp_path):
    def write(frame, name="table.csv", **options):
        frame.to_csv(tmp_path / name, index=False, **options)
        return tmp_path / name

    return write


@pytest.fixture
def fit_table(marginkit, as_csv, tmp_path):
    """Fit a quick model on a frame whose last column is the target, and save it as m.model."""

    def fit(frame, *options):
        model = [] if "--model" in options else ["--model", "svm"]
        target = ["--target", frame.columns[-1]]
        return marginkit(
            "fit", as_csv(frame), *target, *model, "-o", tmp_path / "m.model", *options
        )

    return fit


@pytest.fixture(scope="session")
def churn_model(marginkit, customers, tmp_path_factory):
    directory = tmp_path_factory.mktemp("churn")
    customers(300).to_csv(directory / "train.csv", index=False)
    options = ["--target", "churn", "--model", "svm", "--folds", 0, "-o", directory / "churn.model"]
    assert marginkit("fit", directory / "train.csv", *options).status == 0
    return directory / "churn.model"
