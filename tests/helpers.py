import io
import re
import subprocess
import sys
import time
from contextlib import redirect_stderr, redirect_stdout, suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import psutil
import pytest
import torch

ROOT = Path(__file__).parent.parent
FIXTURES = Path(__file__).parent / "fixtures"
CASES = Path(__file__).parent / "cases"
# A named split keeps the model that was tested.
QUICK = {"epochs": 3, "embedding_size": 16, "show_progress": False, "split": "random"}
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
needs_gnn = pytest.mark.skipif(not find_spec("recbole_gnn"), reason="no RecBole-GNN checkout")


def clicks(users=120, items=90, each=14, seed=0):
    """Three communities; a user mostly clicks within their own."""
    return _clicks(users, items, each, seed).copy()


@cache
def _clicks(users, items, each, seed):
    rng = np.random.default_rng(seed)
    rows = []
    for user in range(users):
        taste = np.where(np.arange(items) % 3 == user % 3, 30.0, 1.0)
        chosen = rng.choice(items, each, replace=False, p=taste / taste.sum())
        rows += [(f"u{user}", f"i{item}") for item in chosen]
    return pd.DataFrame(rows, columns=["user_id", "item_id"])


def write_atomic(frame, path):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    kinds = ("float" if pd.api.types.is_numeric_dtype(frame[c]) else "token" for c in frame)
    header = "\t".join(f"{name}:{kind}" for name, kind in zip(frame, kinds, strict=True))
    rows = ("\t".join(map(str, row)) for row in frame.itertuples(index=False))
    path.write_text("\n".join([header, *rows]) + "\n", encoding="utf-8")
    return path


def pairs_of(run, *parts):
    """The (user, item) ids in these parts of a run's split, or in all of them."""
    matrices = [run.model.pairs[part] for part in parts or run.model.pairs]
    return {
        (run.users[user - 1], run.items[item - 1])
        for matrix in matrices
        for user, item in zip(*matrix.nonzero(), strict=True)
    }


def same_weights(a, b):
    return all(np.array_equal(a.model.weights[k], b.model.weights[k]) for k in a.model.weights)


def command(*words):
    """Run `nlgcl` in this process."""
    from nlgcl_recbole.cli import main

    out, err = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True), io.StringIO()
    try:
        with redirect_stdout(out), redirect_stderr(err):
            main([str(word) for word in words])
    except SystemExit as stop:
        return SimpleNamespace(
            code=stop.code, out=out.buffer.getvalue().decode(), err=err.getvalue()
        )


def python(code, *arguments):
    """Run code in a new process, and return what it printed."""
    done = subprocess.run(
        [sys.executable, "-c", code, *map(str, arguments)],
        capture_output=True,
        text=True,
        stdin=subprocess.DEVNULL,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def kill(process):
    with suppress(psutil.NoSuchProcess):
        for member in [process, *process.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                member.kill()


def wait_for(condition):
    deadline = time.monotonic() + 240
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def examples(page, heading):
    """The language and the code of each block under a heading."""
    section = (ROOT / page).read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return re.findall(r"```(sh|python)\n(.*?)```", section, re.DOTALL)


def prepared(data, **settings):
    """The settled settings and the split of a DataFrame or a path."""
    from nlgcl_recbole.models.registry import resolve
    from nlgcl_recbole.pipeline.factory import on_this_machine
    from nlgcl_recbole.pipeline.preflight import locate
    from nlgcl_recbole.pipeline.prepare import prepare

    source, config = locate(data, resolve({"device": "cpu", "show_progress": False} | settings))
    split = prepare(source, config).split
    return on_this_machine(config).settled(split.train.statistics), split


def loaded(data, **settings):
    """The same as RecBole's config and its train, valid and test datasets."""
    from nlgcl_recbole.data.dataset import InteractionsDataset
    from nlgcl_recbole.settings.recbole_config import RecBoleConfig

    config, split = prepared(data, **settings)
    recboles = RecBoleConfig(config, config.spec.load())
    return recboles, [InteractionsDataset(recboles, part) for part in split]


def cut_short(monkeypatch, saves, **settings):
    """Train into `r`, saving after every epoch, until that many saves are done."""
    import nlgcl_recbole as nl
    from nlgcl_recbole.pipeline import checkpointing
    from nlgcl_recbole.store.run_folder import RunFolder

    write, done = RunFolder.write_progress, []

    def write_then_stop(folder, progress):
        done.append(write(folder, progress))
        if len(done) == saves:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(checkpointing, "_WORK_A_SAVE", 0)
        patch.setattr(RunFolder, "write_progress", write_then_stop)
        nl.train("c.csv", out="r", **QUICK | settings)


def log(n_events=9000, users=400, items=300, seed=0):
    """Three communities, in a shop whose best sellers change every few days. Pairs repeat."""
    rng = np.random.default_rng(seed)
    days, who = np.sort(rng.uniform(0, 100, n_events)), rng.integers(users, size=n_events)
    in_season = np.exp(-abs(np.arange(items) * 100 / items - days[:, None]) / 2)
    odds = (np.arange(items) % 3 == who[:, None] % 3) * (0.03 + in_season) + 0.002
    what = (rng.random(odds.shape) ** (1 / odds)).argmax(1)
    times = pd.Timestamp("2026-01-01") + pd.to_timedelta((days * 86_400).round(), "s")
    names = {"user_id": [f"u{n}" for n in who], "item_id": [f"i{n}" for n in what]}
    return pd.DataFrame(names | {"timestamp": times})
