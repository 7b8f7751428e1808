"""Every estimator, function and command on twelve shapes of table, beside its nearest peer.

Each measurement is the processor time of a forked process, pinned to one core and stopped at a
limit. Needs Linux. The environment variable CASES is a regular expression, such as "compare .*",
that selects the names and sizes to measure. The others keep their last results.
"""

import json
import multiprocessing
import os
import re
import resource
import tempfile
import warnings
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from functools import cache, partial
from itertools import product
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import psutil
from lightgbm import LGBMClassifier
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, TunedThresholdClassifierCV, cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.svm import SVC, LinearSVC
from threadpoolctl import threadpool_limits

import marginkit as mk
from benchmarks.harness import measure_seconds, publish_table
from benchmarks.peers import cleanlab, ensembles, graphs, pymfe, svms
from benchmarks.peers.catboost import CatBoost
from benchmarks.peers.encoding import make_encoder
from benchmarks.peers.isolated import IsolatedEstimator, IsolatedSampler, get_cpu_time
from marginkit.cli import main
from marginkit.runtime.memory import TooLargeError

ROWS, COLUMNS, CLASSES = (200, 5_000, 50_000), (10, 100), (2, 10)
TIMEOUT, FIRST_TIMEOUT = 12, 60  # seconds; the second is for the smallest shape of each size
RESULT_DIRECTORY = Path("build/everywhere")
PEERS = {
    "AdaBoost": ensembles.make_adaboost(3, 100),
    "CatBoost": CatBoost(),
    "ColumnTransformer": make_encoder(),
    "EditedNearestNeighbours": IsolatedSampler("imblearn.under_sampling:EditedNearestNeighbours"),
    "LightGBM": LGBMClassifier(verbose=-1, n_jobs=1),
    "LinearSVC": LinearSVC(class_weight="balanced"),
    "LinearSVC, calibrated": svms.make_calibrated_linear_svc(),
    "LinearSVC, 5 values of C": GridSearchCV(LinearSVC(), {"C": [0.01, 0.1, 1, 10, 100]}),
    "LogisticRegressionCV": ensembles.make_logistic(tuned=True),
    "RandomForestClassifier": ensembles.make_forest("random", 200),
    "SVC": SVC(),
    "SVC, calibrated": svms.make_calibrated_svc(),
    "SVC, 20 settings": svms.make_tuned_svc(),
    "TunedThresholdClassifierCV": TunedThresholdClassifierCV(LogisticRegression(), cv=3),
}
ESTIMATORS = [
    (mk.AutoClassifier(), "CatBoost"),
    (mk.GabrielClassifier(), "CatBoost"),
    (mk.ChipClassifier(), "SVC, calibrated"),
    (mk.ChipClassifierCV(), "SVC, 20 settings"),
    (mk.SSVClassifier(), "SVC, calibrated"),
    (mk.GabrielMixtureClassifier(), "SVC, calibrated"),
    (mk.GabrielFilter(), "EditedNearestNeighbours"),
    (mk.EmphasisBoostClassifier(), "AdaBoost"),
    (mk.EmphasisBoostClassifier(emphasis=0.4), "LightGBM"),
    (mk.ForestClassifier(), "RandomForestClassifier"),
    (mk.LogisticClassifier(), "LogisticRegressionCV"),
    (mk.RebalancedSVC(), "LinearSVC"),
    (mk.RebalancedSVC(loss="hinge", kernel="rbf"), "SVC"),
    (mk.RebalancedSVCCV(), "LinearSVC, 5 values of C"),
    (mk.MovingPointsClassifier(), "LinearSVC, calibrated"),
    (mk.SplineMovingPointsClassifier(), "SVC, calibrated"),
    (mk.ThresholdClassifier(mk.LogisticClassifier()), "TunedThresholdClassifierCV"),
    (mk.TableEncoder(), "ColumnTransformer"),
]


@cache
def make_table(n_rows: int, n_columns: int, n_classes: int):
    """Two clusters a class in 8 dimensions; the other columns mix those, with a little noise."""
    options = {"n_informative": 8, "n_redundant": n_columns - 8, "flip_y": 0.05, "random_state": 0}
    X, y = make_classification(n_rows, n_columns, n_classes=n_classes, **options)
    X = X / X.std(axis=0) + 0.1 * np.random.default_rng(0).normal(size=X.shape)
    return pd.DataFrame(X).add_prefix("x"), y


_setup_seconds = multiprocessing.RawValue("d")  # the child's seconds before its first timed call


def _get_tree_cpu_time(process: psutil.Process) -> float:
    """Return the CPU seconds of a process and of any isolated peer that it started."""
    with suppress(psutil.NoSuchProcess):
        return sum(sum(each.cpu_times()[:2]) for each in [process, *process.children()])
    return 0.0


def _measure_call(job, repeats: int = 20) -> float:
    _setup_seconds.value = min(_setup_seconds.value, _get_tree_cpu_time(psutil.Process()))
    return measure_seconds(job, repeats, 0.03, get_cpu_time)


def _time_estimator(model, X, y, directory):
    model = clone(model)
    if isinstance(model, IsolatedEstimator):
        model.start()
    elif type(model) is LinearSVC:  # match the objectives: its C is per row, not a total
        model.C = 50 / len(y)
    elif getattr(model, "balance", None) is not None and model.kernel == "rbf":
        model.C = 2 * len(y)
    X = X if isinstance(model, CatBoost) or hasattr(model, "transform") else X.to_numpy()
    yield _measure_call(partial(getattr(model, "fit_resample", model.fit), X, y))
    if use := getattr(model, "predict", None) or getattr(model, "transform", None):
        yield from (_measure_call(partial(use, X[:n_rows])) for n_rows in (1000, 1))


def _make_timed_job(function):
    return lambda X, y, directory: [_measure_call(partial(function, X, y))]


def _time_reading(read, X, y, directory):
    X.assign(label=y).to_csv(directory / "rows.csv", index=False, float_format="%.4f")
    yield _measure_call(partial(read, directory / "rows.csv"))


def _time_round_trip(save, load, X, y, directory):
    model = mk.ForestClassifier(n_estimators=20).fit(X, y)
    yield _measure_call(lambda: (save(model, directory / "model"), load(directory / "model")))


def _time_distance(X, y, directory):
    features = [mk.geometry_feature(X[half::2], y[half::2]) for half in (0, 1)]
    yield _measure_call(partial(mk.geometry_distance, *features))


def _train_model(X, y, **options):
    dataset = mk.load_dataset(X.assign(label=y), "label")
    return mk.train_model(dataset, **options)


def _time_scoring(function, X, y, directory):
    """Time `function(model, table)` with the default model of 1,000 rows."""
    model = _train_model(X[:1000], y[:1000], folds=0, audit=False).model
    yield _measure_call(partial(function, model, X.assign(label=y)))


def _time_report(X, y, directory):
    result = _train_model(X, y, model="logistic", folds=2, audit=False)
    yield _measure_call(partial(mk.write_report, result, directory / "report.html"))


def _time_review(X, y, directory):
    dataset = mk.load_dataset(X.assign(label=y), "label")
    path = directory / "review.xlsx"
    yield _measure_call(lambda: (mk.write_review(dataset, path, 100), path.unlink()))


def _extract_pymfe_features(X, y):
    return pymfe.extract_meta_features(X.to_numpy(), y)


def _cross_validate(X, y):
    return cross_val_score(GaussianNB(), X, y, scoring="roc_auc_ovr")


FUNCTIONS = [
    (
        "gabriel_graph",
        _make_timed_job(lambda X, y: mk.gabriel_graph(X)),
        "triple loop",
        _make_timed_job(
            lambda X, y: graphs.count_edges_by_triple_loop(
                graphs.compute_distance_matrix(X.to_numpy()[:15_000])
            )
        ),
    ),
    (
        "audit_labels",
        _make_timed_job(mk.audit_labels),
        "cleanlab, forest",
        _make_timed_job(cleanlab.find_issues),
    ),
    (
        "estimate_noise",
        _make_timed_job(mk.estimate_noise),
        "cleanlab, forest",
        _make_timed_job(cleanlab.find_issues),
    ),
    (
        "geometry_feature",
        _make_timed_job(mk.geometry_feature),
        "pymfe",
        _make_timed_job(_extract_pymfe_features),
    ),
    ("geometry_distance", _time_distance, "", None),
    ("recommend", _make_timed_job(mk.recommend), "pymfe", _make_timed_job(_extract_pymfe_features)),
    (
        "compare",
        _make_timed_job(lambda X, y: mk.compare({"bayes": GaussianNB()}, (X, y))),
        "cross_val_score",
        _make_timed_job(_cross_validate),
    ),
    (
        "read_table",
        partial(_time_reading, mk.read_table),
        "pandas",
        partial(_time_reading, pd.read_csv),
    ),
    (
        "save, load",
        partial(_time_round_trip, mk.save, mk.load),
        "joblib, compressed",
        partial(_time_round_trip, partial(joblib.dump, compress=1), joblib.load),
    ),
    ("load_dataset", _make_timed_job(lambda X, y: mk.load_dataset(X.assign(y=y), "y")), "", None),
    ("train_model", _make_timed_job(partial(_train_model, folds=0, audit=False)), "", None),
    ("predict_table", partial(_time_scoring, mk.predict_table), "", None),
    ("evaluate_model", partial(_time_scoring, partial(mk.evaluate_model, audit=False)), "", None),
    ("detect_drift", partial(_time_scoring, mk.detect_drift), "", None),
    ("write_report", _time_report, "", None),
    ("write_review", _time_review, "", None),
]
COMMANDS = {
    "fit": "fit {rows} --target label",
    "predict": "predict {model} {rows}",
    "predict --explain": "predict {model} {rows} --explain",
    "predict -o .xlsx": "predict {model} {rows} --coverage 0.9 -o {workbook}",
    "evaluate": "evaluate {model} {rows}",
    "audit": "audit {rows} --target label",
    "inspect": "inspect {rows}",
    "recommend": "recommend {rows} --target label",
    "compare": "compare {rows} --target label --models gabriel,logistic",
    "knowledge": "knowledge {tables} --target label --models gabriel,logistic -o {model}",
}


def _time_command(line: str, X, y, directory):
    (directory / "tables").mkdir(exist_ok=True)
    paths = {
        "rows": directory / "tables/rows.csv",
        "model": directory / "model",
        "tables": directory / "tables",
        "workbook": directory / "predictions.xlsx",
    }

    def run(line: str) -> None:
        with Path(os.devnull).open("w") as sink, redirect_stdout(sink), redirect_stderr(sink):
            if main(line.format(**paths).split()):
                raise RuntimeError(f"`marginkit {line}` failed.")

    if line.split()[1] == "{model}":
        X.assign(label=y)[:1000].to_csv(paths["rows"], index=False, float_format="%.4f")
        run("fit {rows} --target label --folds 0 -o {model}")
    X.assign(label=y).to_csv(paths["rows"], index=False, float_format="%.4f")
    yield _measure_call(partial(run, line), 1)


def _run_in_child(job, X, y, pipe) -> None:
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    with tempfile.TemporaryDirectory() as directory:
        try:
            for elapsed in job(X, y, Path(directory)):
                pipe.send(
                    (elapsed, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024)
                )
        except TooLargeError:
            pipe.send(None)


def _measure_job(job, shape, timeout: float):
    """Return the times that came within the limit and the peak memory, or None for a refusal."""
    receiver, sender = multiprocessing.Pipe(duplex=False)
    arguments = job, *make_table(*shape), sender
    child = multiprocessing.get_context("fork").Process(target=_run_in_child, args=arguments)
    _setup_seconds.value = np.inf
    child.start()
    watched = psutil.Process(child.pid)
    while child.is_alive():  # a timeout set in the child would make its clock coarse
        if _get_tree_cpu_time(watched) - _setup_seconds.value > timeout:
            for process in [*watched.children(), watched]:
                process.kill()
        child.join(0.05)
    if child.exitcode > 0:
        raise RuntimeError(f"A measurement failed on the shape {shape}.")
    results = []
    while receiver.poll():
        results.append(receiver.recv())
    return None if None in results else np.array(results).reshape(-1, 2)


def _warm_up(job) -> None:
    with tempfile.TemporaryDirectory() as directory:
        for shape in (3500, 8, 2), (300, 100, 3):
            list(job(*make_table(*shape), Path(directory)))


def _format_range(values, at_least: bool = False) -> str:
    ends = dict.fromkeys(f"{float(f'{end(values):.2g}'):,g}" for end in (min, max) if len(values))
    return "-".join(ends) + "+" * (at_least and bool(ends))


def _measure_size(n_rows: int, job, peer_name: str, peer, timeout: int) -> dict:
    """Return ranges over the four shapes. One is skipped if a smaller one has timed out."""
    shapes, results, timed_out = list(product([n_rows], COLUMNS, CLASSES)), {}, []
    for shape in shapes:
        if not any(np.less_equal(smaller, shape).all() for smaller in timed_out):
            results[shape] = _measure_job(job, shape, timeout if results else FIRST_TIMEOUT)
            if results[shape] is not None and not (results[shape][:1, 0] <= timeout).any():
                timed_out.append(shape)
    done = {shape: each for shape, each in results.items() if each is not None and len(each)}
    ratios, bounded = [[], [], []], False
    for shape, times in done.items():
        if peer is None or (peer_name.startswith("Tuned") and shape[2] > 2):
            continue
        peer_timeout = max(2.5 * times[0, 0], 2)
        peer_times = _measure_job(peer, shape, peer_timeout)[:, 0]
        bounded |= not len(peer_times)
        for part, seconds_taken, peer_seconds in zip(
            ratios, times[:, 0], peer_times if len(peer_times) else [peer_timeout], strict=False
        ):
            part.append(peer_seconds / seconds_taken)
    refused = sum(each is None for each in results.values())
    notes = {"refused": refused, f"over {timeout} s": len(shapes) - len(done) - refused}
    return {
        "rows": f"{n_rows:,}",
        "seconds": _format_range([each[0, 0] for each in done.values()]),
        "peer / ours": _format_range(ratios[0], bounded),
        "for a batch": _format_range(ratios[1]),
        "for one row": _format_range(ratios[2]),
        "peak MB": max((float(each[-1, 1]) for each in done.values()), default=np.nan),
        "shapes left out": ", ".join(f"{n} {why}" for why, n in notes.items() if n),
    }


def _measure_name(
    name: str, job, peer_name: str = "", peer=None, timeout: int = TIMEOUT
) -> pd.DataFrame:
    """Return a row per size: measured now, or from its last run if CASES leaves it out."""
    RESULT_DIRECTORY.mkdir(parents=True, exist_ok=True)
    paths = {n_rows: RESULT_DIRECTORY / f"{name} {n_rows}.json" for n_rows in ROWS}
    sizes = [n for n in ROWS if re.fullmatch(os.environ.get("CASES", ".*"), paths[n].stem)]
    if sizes:
        _warm_up(job)
    for n_rows in sizes:
        row = _measure_size(n_rows, job, peer_name, peer, timeout)
        print(name, *row.values(), sep=" | ", flush=True)
        paths[n_rows].write_text(json.dumps(row))
    rows = [json.loads(path.read_text()) for path in paths.values() if path.exists()]
    headings = [{"ours": f"`{name}`", "peer": peer_name}] + [{"ours": "", "peer": ""}] * 2
    return pd.DataFrame(map(dict.__or__, headings, rows, strict=False))


@contextmanager
def _pin_to_one_core():
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [max(cores)])
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        yield
    os.sched_setaffinity(0, cores)


@_pin_to_one_core()
def measure_estimators(data: Path) -> None:
    tables = []
    for model, peer in ESTIMATORS:
        name = (
            "ThresholdClassifier" if hasattr(model, "optimize") else repr(model).removesuffix("()")
        )
        jobs = partial(_time_estimator, model), peer, partial(_time_estimator, PEERS[peer])
        tables.append(_measure_name(name, *jobs))
    publish_table("everywhere-estimators", pd.concat(tables), 0)


@_pin_to_one_core()
def measure_functions(data: Path) -> None:
    graphs.count_edges_by_triple_loop(np.zeros((3, 3)))
    table = pd.concat(_measure_name(*function) for function in FUNCTIONS)
    publish_table("everywhere-functions", table.drop(columns=["for a batch", "for one row"]), 0)


@_pin_to_one_core()
def measure_commands(data: Path) -> None:
    table = pd.concat(
        _measure_name(f"marginkit {name}", partial(_time_command, line), timeout=5 * TIMEOUT)
        for name, line in COMMANDS.items()
    )
    columns = ["ours", "rows", "seconds", "peak MB", "shapes left out"]
    publish_table("everywhere-commands", table[columns], 0)


def run(data: Path) -> None:
    for part in (measure_estimators, measure_functions, measure_commands):
        part(data)
