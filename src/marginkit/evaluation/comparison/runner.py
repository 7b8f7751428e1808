"""Run the trials of a comparison: in this process, in sandboxes, or on joblib's backend."""

from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, overload

import joblib
import numpy as np
import pandas as pd
import sklearn
from scipy import sparse
from sklearn.utils import check_consistent_length

from marginkit.core.dependence import detect_groups
from marginkit.core.fitting import make_grouped_folds
from marginkit.core.labels import encode_labels
from marginkit.core.validation import check_number, check_row_order
from marginkit.evaluation.comparison.checkpoint import compute_cache_key, read_trial, write_trial
from marginkit.evaluation.comparison.noise import NoiseComparison
from marginkit.evaluation.comparison.result import Comparison
from marginkit.evaluation.comparison.sandbox import SandboxPool
from marginkit.evaluation.comparison.trials import (
    Job,
    LabelNoise,
    Scorer,
    TrialData,
    TrialResult,
    clone_with_seed,
    make_scorer,
    run_in_sandbox,
    run_trial,
)
from marginkit.runtime.archives import FilePath
from marginkit.runtime.parallel import is_threading_backend, resolve_n_jobs
from marginkit.runtime.progress import track_progress
from marginkit.runtime.types import Table

type TrialKey = tuple[float, str, str]  # (noise rate, table name, model name)


@overload
def compare(
    models: Any, tables: Any, *, noise_rates: None = None, **options: Any
) -> Comparison: ...
@overload
def compare(
    models: Any, tables: Any, *, noise_rates: Sequence[float], **options: Any
) -> NoiseComparison: ...
def compare(  # type: ignore[misc]
    models: Mapping[str, Any],
    tables: Mapping[str, tuple[Table, Any]] | tuple[Table, Any],
    *,
    cv: Any = 5,
    scoring: str | Scorer = "roc_auc",
    groups: Any = None,
    noise_rates: Sequence[float] | None = None,
    timeout: float | None = None,
    checkpoint: FilePath | None = None,
    alpha: float = 0.05,
    n_jobs: int | None = None,
    random_state: int = 0,
) -> Comparison | NoiseComparison:
    """Cross-validate every model on every table, and test whether they differ.

    A trial is one model on one table. One that fails stays in the result with its reason.

    Parameters
    ----------
    models : dict of estimators, by name
        Each is cloned, and gets X as it is: for a raw frame, put `TableEncoder` in a pipeline.
    tables : dict of (X, y), by name, or a single (X, y)
    cv : int, splitter or list of splits, default=5
        A number gives stratified folds. Duplicates of a test row are never trained on.
    scoring : str or callable, default="roc_auc"
        ``"roc_auc"`` is averaged one-vs-rest, and ``"rare_ap"`` is the average precision
        of the rarest class. Any scikit-learn scorer is also accepted. Higher is better.
    groups : dict of arrays of shape (n_rows,), by table name, optional
        The rows of a group stay in one fold. With one table, a single array is accepted.
    noise_rates : list of floats, optional
        Repeat the comparison with each fraction of the training labels changed to another class.
        Test labels are never changed.
    timeout : float, optional
        Seconds allowed per trial. Trials then run in child processes, which also isolates
        a model that crashes the interpreter.
    checkpoint : path, optional
        A directory of finished trials. A later run reuses those whose data, folds, scorer and
        parameters are the same, and tries failed ones again.
    alpha : float, default=0.05
        The significance level of the tests.
    n_jobs : int, optional
        Concurrent trials. None means one, or the `joblib.parallel_config` value; under its Dask
        backend, the trials run on the cluster.
    random_state : int, default=0
        Fixes the folds, and each model's `random_state` that is None.

    Returns
    -------
    Comparison, or with `noise_rates` a NoiseComparison

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from sklearn.dummy import DummyClassifier
    >>> from sklearn.naive_bayes import GaussianNB
    >>> models = {"bayes": GaussianNB(), "dummy": DummyClassifier()}
    >>> result = compare(models, {"wine": load_wine(return_X_y=True)})
    >>> result.scores.loc["wine"].round(1).to_dict()
    {'bayes': 1.0, 'dummy': 0.5}
    >>> result.winner
    'bayes'
    """
    tables = {"table": tables} if isinstance(tables, tuple) else tables
    for name, mapping in ("models", models), ("tables", tables):
        if not isinstance(mapping, Mapping) or not mapping:
            raise ValueError(f"{name} must be a non-empty dict by name, not {mapping!r:.60}.")
    check_number("alpha", alpha, 0, 1, exclusive=True)
    if isinstance(cv, int) and cv < 2:
        raise ValueError(f"`cv` must be 2 folds or more, not {cv}.")
    n_workers = resolve_n_jobs(n_jobs)
    rates = [0.0] if noise_rates is None else _validate_noise_rates(noise_rates)
    if timeout is not None:
        check_number("timeout", timeout, exclusive=True)
    groups = _map_groups_to_tables(groups, list(tables))
    cv = list(cv) if isinstance(cv, Iterator) else cv
    models = {name: clone_with_seed(model, random_state) for name, model in models.items()}
    directory = None if checkpoint is None else Path(checkpoint)
    if directory:
        if directory.is_file():
            raise ValueError(f"`checkpoint` must be a directory, but {directory} is a file.")
        directory.mkdir(parents=True, exist_ok=True)

    results: dict[TrialKey, TrialResult] = {}
    jobs: dict[TrialKey, Job] = {}
    paths: dict[TrialKey, Path] = {}
    test_to_train = {}
    for table, data in tables.items():
        if not isinstance(data, tuple | list) or len(data) != 2:
            raise ValueError(f"tables[{table!r}] must be a pair (X, y), not {data!r:.60}.")
        X, y = data
        try:
            trial_data = _prepare_data(X, y, groups.get(table), cv=cv, seed=random_state)
        except ValueError as error:
            if len(tables) == 1:
                raise
            results |= dict.fromkeys(product(rates, [table], models), TrialResult.from_error(error))
            continue
        ratios = [len(test) / max(len(train), 1) for train, test in trial_data.folds]
        test_to_train[table] = float(np.mean(ratios))
        scorer = make_scorer(scoring, trial_data.y)
        data_key = directory and compute_cache_key([trial_data, scorer])
        for rate, (name, model) in product(rates, models.items()):
            key, noise = (rate, table, name), LabelNoise(rate, random_state) if rate else None
            if directory:
                paths[key] = directory / f"{compute_cache_key([data_key, model, noise])}.json"
            if directory and (result := read_trial(paths[key])):
                results[key] = result
            else:
                noisy_data = trial_data._replace(noise=noise)
                jobs[key] = partial(run_trial, model, noisy_data, scorer, sklearn.get_config())

    with closing(_iter_completed(jobs, timeout, n_workers)) as completed:
        for key, result in track_progress(completed, "Comparing", len(jobs)):
            results[key] = result
            if directory and not result.failure:
                write_trial(paths[key], result)
    metric = scoring if isinstance(scoring, str) else getattr(scoring, "__name__", "score")
    comparisons = {}
    for rate in rates:
        in_order = {key: results[rate, *key] for key in product(tables, models)}
        comparisons[rate] = Comparison(in_order, test_to_train, metric, alpha)
    return comparisons[0] if noise_rates is None else NoiseComparison(comparisons)


def _validate_noise_rates(noise_rates: Any) -> list[float]:
    rates = np.ravel(noise_rates)
    if not len(rates) or rates.dtype.kind not in "iuf" or not ((rates >= 0) & (rates < 1)).all():
        raise ValueError(
            f"`noise_rates` must be fractions of at least 0 and below 1, such as 0.1 for 10% of "
            f"the labels, not {noise_rates!r}."
        )
    return sorted(set(map(float, rates)))


def _iter_completed(
    jobs: dict[TrialKey, Job], timeout: float | None, n_workers: int
) -> Generator[tuple[TrialKey, TrialResult]]:
    """Yield each trial's result as soon as it completes.

    Concurrent local trials each get a process, monitored by a thread, because third-party models
    may hold the GIL or share a global random generator.
    """
    backend = "threading" if is_threading_backend() else None
    is_concurrent = is_threading_backend() and min(n_workers, len(jobs)) > 1
    with closing(SandboxPool(max(joblib.cpu_count() // n_workers, 1))) as pool:
        if timeout is not None or is_concurrent:
            jobs = {key: partial(run_in_sandbox, job, pool, timeout) for key, job in jobs.items()}
        elif n_workers > 1 and not is_threading_backend():
            jobs = {key: partial(_run_sequentially, job) for key, job in jobs.items()}
        # The table is bound to the function. Dask would scatter an argument, and what is
        # scattered is lost with the worker that holds it.
        yield from joblib.Parallel(
            n_workers, backend, return_as="generator_unordered", batch_size=1
        )(joblib.delayed(partial(_run_with_key, key, job))() for key, job in jobs.items())


def _run_with_key(key: TrialKey, job: Job) -> tuple[TrialKey, TrialResult]:
    return key, job()


def _run_sequentially(job: Job) -> TrialResult:
    """Run a job on a worker. Under Dask, its own joblib calls would go back out to the cluster."""
    with joblib.parallel_config("sequential", nesting_level=1):
        return job()


def _prepare_data(X: Table, y: Any, groups: Any, *, cv: Any, seed: int) -> TrialData:
    check_row_order(X=X, y=y, groups=groups)
    check_consistent_length(X, y, groups)
    y = np.ravel(y)
    encode_labels(y)  # rejects missing labels, continuous targets and a single class
    if hasattr(X, "to_pandas"):
        X = X.to_pandas()
    elif sparse.issparse(X):
        X = X.tocsr()
    elif not isinstance(X, pd.DataFrame):
        X = np.asarray(X)
    groups = None if groups is None else np.asarray(groups)
    detected = detect_groups(X, y, groups)
    folds = make_grouped_folds(X, y, cv, groups, detected.group_ids, seed)
    return TrialData(X, y, groups, detected.groups, folds)


def _map_groups_to_tables(groups: Any, names: list[str]) -> Mapping[str, Any]:
    if groups is None:
        return {}
    if not isinstance(groups, Mapping):
        if len(names) > 1:
            raise ValueError(f"With {len(names)} tables, groups must be a dict by table name.")
        return {names[0]: groups}
    if unknown_names := [name for name in groups if name not in names]:
        raise ValueError(f"groups names {unknown_names}, but the tables are {names}.")
    return groups
