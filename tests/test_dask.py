"""Work sent through joblib to a real cluster of worker processes on this machine."""

import json
import os
import signal
import time

import dask
import distributed
import joblib
import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from sklearn.datasets import make_classification
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.tree import ExtraTreeClassifier

from marginkit import KnowledgeBase, compare, gabriel_graph
from marginkit.cli import main
from marginkit.runtime.parallel import parallel_map

TABLES = {f"t{seed}": make_classification(200, 5, random_state=seed) for seed in range(4)}


@pytest.fixture(scope="module")
def cluster_client():
    on_loopback = {"host": "127.0.0.1", "dashboard_address": None}
    on_loopback["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        # By default, the cluster gives up on a killed worker that takes 15 s to restart.
        dask.config.set({"distributed.deploy.lost-worker-timeout": "120s"}),
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **on_loopback) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


@pytest.fixture
def client(cluster_client):
    cluster_client.wait_for_workers(2, timeout=60)  # with one, joblib would keep the work here
    return cluster_client


def make_model_with_side_effect(action):
    return make_pipeline(FunctionTransformer(lambda X: (action(), X)[1]), GaussianNB())


def make_worker_killer(directory):
    """Return a function that kills the first worker to call it."""

    def kill_once():
        try:
            (directory / "killed").touch(exist_ok=False)
        except FileExistsError:
            return
        assert os.getpid() != test_pid
        os.kill(os.getpid(), signal.SIGKILL)

    test_pid = os.getpid()
    return kill_once


def test_a_comparison_survives_a_killed_worker(client, tmp_path):
    local = compare({"tree": ExtraTreeClassifier(), "bayes": GaussianNB()}, TABLES)
    with joblib.parallel_config(backend="dask"):
        models = {
            "tree": ExtraTreeClassifier(),
            "bayes": make_model_with_side_effect(make_worker_killer(tmp_path)),
        }
        remote = compare(models, TABLES, checkpoint=tmp_path / "trials")
    assert (tmp_path / "killed").exists()
    assert_frame_equal(remote.scores, local.scores)
    assert len(list((tmp_path / "trials").iterdir())) == 8


def test_a_hanging_model_is_killed_on_a_worker(client):
    models = {"hangs": make_model_with_side_effect(lambda: time.sleep(600)), "bayes": GaussianNB()}
    with joblib.parallel_config(backend="dask"):
        result = compare(models, TABLES["t0"], timeout=2)
    assert list(result.failures.reason) == ["timed out after 2 s"]
    assert result.scores.bayes.item() > 0.9


@pytest.mark.parametrize("shape", [(1600, 6), (20_000, 2)], ids=["pairwise", "walk"])
def test_the_blocks_of_a_graph_go_to_the_workers(client, shape):
    X = np.random.default_rng(0).normal(size=shape)
    local = gabriel_graph(X, mode="distance")
    with distributed.get_task_stream(client) as stream, joblib.parallel_config(backend="dask"):
        remote = gabriel_graph(X, mode="distance")
    assert stream.data
    assert local.nnz > len(X)
    assert (remote != local).nnz == 0


def test_a_graph_survives_a_killed_worker(client, tmp_path):
    class KillerPlugin(distributed.WorkerPlugin):
        def transition(self, key, start, finish, **_):
            if finish == "executing":
                kill_once()

    kill_once = make_worker_killer(tmp_path)
    X = np.random.default_rng(1).normal(size=(1600, 6))
    client.register_plugin(KillerPlugin(), name="killer")
    with joblib.parallel_config(backend="dask"):
        remote = gabriel_graph(X)
    client.unregister_worker_plugin("killer")
    assert (tmp_path / "killed").exists()
    assert (remote != gabriel_graph(X)).nnz == 0


def test_a_fit_on_a_worker_sends_no_tasks_back(client):
    def run_nested_map(_):
        return sum(parallel_map(abs, range(20)))

    with distributed.get_task_stream(client) as stream, joblib.parallel_config(backend="dask"):
        totals = joblib.Parallel(batch_size=1)(map(joblib.delayed(run_nested_map), range(3)))
    assert totals == [190] * 3
    assert len(stream.data) == 3


def test_a_knowledge_base_is_the_same_from_a_cluster(client):
    local = KnowledgeBase.from_tables(TABLES, models=["knn", "forest"])
    with distributed.get_task_stream(client) as stream, joblib.parallel_config(backend="dask"):
        remote = KnowledgeBase.from_tables(TABLES, models=["knn", "forest"])
    assert len(stream.data) == 8  # the models' own parallel work stays on their workers
    assert_frame_equal(remote.scores, local.scores)


def test_the_commands_take_a_scheduler(client, tmp_path, capsys):
    X, y = TABLES["t0"]
    pd.DataFrame(X).add_prefix("x").assign(y=y).to_csv(tmp_path / "a.csv", index=False)
    common_arguments = ["--target", "y", "--models", "knn,naive-bayes", "--json"]
    remote = ["--scheduler", client.scheduler.address]

    def run_command(*arguments):
        assert main([*map(str, arguments), *common_arguments]) == 0
        return json.loads(capsys.readouterr().out)

    local = run_command("compare", tmp_path / "a.csv")
    with distributed.get_task_stream(client) as stream:
        assert run_command("compare", tmp_path / "a.csv", *remote)["scores"] == local["scores"]
        assert run_command("knowledge", tmp_path, "-o", tmp_path / "knowledge", *remote)[
            "added"
        ] == ["a.csv"]
    assert len(stream.data) == 4
