"""What keeps the commands quick to start and to end."""

import gc
import math
import os
import subprocess
import sys
from contextlib import closing
from xml.etree import ElementTree

import pytest

from helpers import clicks, python
from nlgcl_recbole.compat.startup import collector_paused
from nlgcl_recbole.pipeline import precompiling
from nlgcl_recbole.reports import charts
from nlgcl_recbole.workers.pool import Shared, Task
from nlgcl_recbole.workers.processes import Processes


def test_evaluate_and_train_leave_out_the_libraries_that_they_have_no_use_for(shop):
    clicks().to_csv("c.csv")
    code = """
import sys
from nlgcl_recbole import evaluate, train
evaluate(sys.argv[1], metrics="MAP,GiniIndex")
assert not {"torch", "recbole"} & sys.modules.keys()
train("c.csv", epochs=1, refit=False, out="r")
print({"matplotlib", "sklearn", "tensorboard"} & sys.modules.keys())
"""
    assert python(code, shop.path).splitlines()[-1] == "set()"


@pytest.mark.parametrize(("is_cold", "threads"), [(True, 2), (True, 1), (False, 2)])
def test_a_second_process_compiles_only_into_an_empty_cache(is_cold, threads, monkeypatch):
    def popen(*arguments, **options):
        started.append(original(*arguments, **options))
        return started[-1]

    started, original = [], subprocess.Popen
    monkeypatch.setattr(subprocess, "Popen", popen)
    precompiling.rank_a_toy()
    if is_cold:
        monkeypatch.setattr(precompiling, "awaits_cache", lambda _: True)
    with precompiling.precompiling(threads):
        codes = [process.wait() for process in started]
    assert codes == ([0] if is_cold and threads > 1 else [])


@pytest.mark.parametrize("executable", [sys.executable, "./absent", None])
def test_an_odd_interpreter_does_not_stop_a_run(executable, tmp_path, monkeypatch):
    monkeypatch.setattr(precompiling, "awaits_cache", lambda _: True)
    monkeypatch.setattr(sys, "path", [*sys.path, tmp_path])
    monkeypatch.setattr(sys, "executable", executable)
    with pytest.raises(OSError, match="the run's own"), precompiling.precompiling(2):
        raise OSError("the run's own")


@pytest.mark.parametrize("switch", [gc.disable, gc.enable])
def test_the_collector_is_left_as_it_was(switch):
    switch()
    before = gc.isenabled(), gc.get_freeze_count() > 0
    with pytest.raises(ImportError), collector_paused():
        assert not gc.isenabled()
        raise ImportError
    after = gc.isenabled(), gc.get_freeze_count() > 0
    gc.enable()
    assert after == before


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere each group has a new process")
def test_a_worker_serves_another_group_only_with_a_peak_of_its_own():
    def take(_, mib, leaks):
        from nlgcl_recbole import memory

        block = b"x" * (mib << 20)
        if leaks:
            memory.leaked = block
        return os.getpid(), memory.peak_mib()

    asked = [(200, False), (0, False), (200, True), (0, False)]
    tasks = [Task(take, arguments, str(group)) for group, arguments in enumerate(asked)]
    with closing(Processes(1, 1)) as pool:
        found = dict(pool.run(tasks, Shared(None)))
    ids, peaks = zip(*map(found.get, range(4)), strict=True)
    assert ids[0] == ids[1] == ids[2] != ids[3]
    assert max(peaks[1], peaks[3]) + 150 < min(peaks[0], peaks[2])


def test_a_worker_that_holds_much_data_is_not_restarted():
    def hold(_):
        from loky import process_executor

        from nlgcl_recbole import memory

        process_executor._MEMORY_LEAK_CHECK_DELAY, memory.held = 0, b"x" * (400 << 20)
        return os.getpid()

    with closing(Processes(1, 1)) as pool:
        assert len({pid for _, pid in pool.run([Task(hold, ())] * 3, Shared(None))}) == 1


def shapes(chart, kind):
    return ElementTree.fromstring(chart.svg).findall(f".//{{*}}{kind}")


def test_a_curves_points_stand_level_with_their_ticks():
    history = [{"epoch": n, "loss": 5.0 - n, "valid": None} for n in (1, 2, 3)]
    chart = charts.learning_curves(history, "NDCG@10")
    places = {text.text: text.get("transform") for text in shapes(chart, "text")}
    points = shapes(chart, "circle")
    assert "valid NDCG@10" in places and float(points[0].get("cy")) < float(points[1].get("cy"))
    for point, tick in zip(points, ("4.0", "3.0", "2.0"), strict=True):
        assert f" {point.get('cy')})" in places[tick]


@pytest.mark.parametrize("value", [0.0, 1e-9, 812.5, math.nan])
def test_the_charts_take_any_value_and_any_name(value):
    chart = charts.bars("Title", "test", {"<a> & b": value})
    assert {"<a> & b", f"{value:.4f}"} <= {text.text for text in shapes(chart, "text")}
    chart = charts.learning_curves([{"epoch": 1, "loss": value, "valid": 0.5}], "NDCG@10")
    assert len(shapes(chart, "circle")) == 1 + math.isfinite(value)
