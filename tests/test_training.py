import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import nlgcl_recbole as nl
from helpers import QUICK, ROOT, clicks, pairs_of, python, same_weights, write_atomic
from nlgcl_recbole.data.interactions import Interactions
from nlgcl_recbole.models.registry import resolve
from nlgcl_recbole.settings.rules import Statistics
from nlgcl_recbole.settings.schema import TrainingSettings
from nlgcl_recbole.training.stopping import EarlyStopping


def test_the_defaults_land_between_a_floor_and_a_ceiling_on_ml_100k():
    result = nl.train(show_progress=False).result
    assert 0.29 < result["test"]["ndcg@10"] < 0.36
    assert result["data"].items() >= {"users": 943, "items": 1682, "pairs": 100_000}.items()


def test_the_defaults_beat_popularity_clearly_on_a_small_catalogue():
    from nlgcl_recbole.settings.properties import recbole_folder

    table = pd.read_csv(recbole_folder() / "dataset_example/ml-100k/ml-100k.inter", sep="\t")
    items = table["item_id:token"]
    run = nl.train(table[items.isin(items.value_counts().index[:100])], show_progress=False)
    pairs = {part: matrix.toarray() for part, matrix in run.model.pairs.items()}
    scores = pairs["train"].sum(0) * ~(pairs["train"] | pairs["valid"])
    hits = np.take_along_axis(pairs["test"], np.argsort(-scores)[:, :10], 1).sum(1)
    wanted = pairs["test"].sum(1)
    assert run.result["test"]["recall@10"] > 1.3 * (hits[wanted > 0] / wanted[wanted > 0]).mean()


@pytest.mark.parametrize("backend", ["numba", "torch"])
@pytest.mark.parametrize("preset", ["fast", "paper", "official"])
def test_it_learns_a_checkerboard_with_the_diagonal_withheld(backend, preset):
    board = [(f"u{u}", f"i{i}") for u in range(40) for i in range(40) if (u + i) % 2 == 0]
    table = pd.DataFrame(board, columns=["user_id", "item_id"])
    diagonal = table["user_id"].str[1:] == table["item_id"].str[1:]
    write_atomic(table[~diagonal], "board/board.train.inter")
    write_atomic(table[diagonal], "board/board.test.inter")
    slow = {} if preset == "fast" else {"learning_rate": 0.05, "cl_reg": 1e-6}
    run = nl.train("board", preset=preset, backend=backend, eval_step=0, epochs=25, topk=1, **slow)
    assert run.result["test"]["recall@1"] == 1


def test_test_pairs_have_no_effect_on_the_weights():
    table = clicks().sample(frac=1, random_state=0)
    runs = []
    for name, test in (
        ("a", table[1500:]),
        ("b", table[1500:].assign(item_id=table["item_id"][1500:].to_numpy()[::-1])[::-1]),
    ):
        write_atomic(table[:1500], f"{name}/x.train.inter")
        write_atomic(test, f"{name}/x.test.inter")
        runs.append(nl.train(name, **QUICK | {"epochs": 30}))
    assert pairs_of(runs[0], "test") != pairs_of(runs[1], "test")
    assert runs[0].result["test"] != runs[1].result["test"]
    assert same_weights(*runs)


def test_the_test_split_is_scored_once_by_each_scorer(monkeypatch):
    from nlgcl_recbole.scoring.evaluator import Evaluator

    targets, run = [], Evaluator.evaluate
    monkeypatch.setattr(
        Evaluator, "evaluate", lambda e, *a, **k: targets.append(e.target) or run(e, *a, **k)
    )
    test = nl.train(clicks(), **QUICK).model.pairs["test"]
    is_test = [np.array_equal(target.indices, test.indices) for target in targets]
    # The model alone; then, once the blend is fitted, the blend and the two references.
    assert sum(is_test) == 4 and all(is_test[-3:])


@pytest.mark.parametrize("backend", ["numba", "torch"])
@pytest.mark.usefixtures("blas_threads")
def test_a_seed_fixes_the_result_and_leaves_the_callers_state_alone(backend):
    table = clicks(users=1500, items=300)
    torch.manual_seed(5)
    before = torch.get_rng_state(), torch.get_num_threads()
    a, b, c = (nl.train(table, seed=s, threads=3, backend=backend, **QUICK) for s in (1, 1, 2))
    assert same_weights(a, b) and a.result["test"] == b.result["test"]
    assert not same_weights(a, c)
    assert torch.equal(before[0], torch.get_rng_state()) and before[1] == torch.get_num_threads()


def test_the_saved_model_is_the_best_epochs():
    result = nl.train(
        clicks(), **QUICK | {"epochs": 100, "stopping_step": 4, "blend": False}
    ).result
    scores = [row["valid"] for row in result["history"]]
    assert result["best_epoch"] == 1 + np.argmax(scores) < result["epochs"] < 100
    assert result["valid"]["ndcg@10"] == pytest.approx(max(scores), abs=1e-12)


@pytest.mark.parametrize(
    ("scores", "settings", "best", "last"),
    [
        ([0.1] * 20, {}, 1, 4),
        ([0.1, 0.10001, 0.10002] + [0.1] * 20, {}, 3, 6),
        ([0.3] + [0.1] * 20, {"warm_up_step": 5}, 1, 8),
        ([0.3, 0.1, 0.1, 0.1, 0.1, 0.1, 0.4] + [0.1] * 20, {"warm_up_step": 5}, 7, 10),
        ([0.1, 0.2, 0.201, 0.202, 0.203, 0.3], {"min_progress": 0.02}, 5, 5),
        ([0.1, 0.2, 0.203, 0.206] + [0.1] * 20, {"min_progress": 0.02}, 4, 7),
        (list(np.arange(20) / 20), {"epochs": 9}, 9, 9),
    ],
)
def test_patience_is_exact_and_a_tie_is_no_progress(scores, settings, best, last):
    values = resolve(
        {"stopping_step": 3, "warm_up_step": 0, "min_progress": 0} | settings
    ).recorded()
    stopping, epoch = EarlyStopping(TrainingSettings.check(values)), 0
    while epoch < stopping.last_epoch:
        epoch += 1
        stopping.improves(epoch, scores[epoch - 1])
    assert (stopping.best_epoch, epoch) == (best, last)


def test_the_defaults_get_through_the_dip_that_a_giant_user_causes():
    result = nl.train(ROOT / "tests/cases/one-giant-user.csv", show_progress=False).result
    scores = [row["valid"] for row in result["history"]]
    assert max(scores[1:8]) < scores[0]
    assert 0.28 < result["test"]["ndcg@10"] < 0.32


@pytest.mark.parametrize(
    ("degrees", "settings", "warm_up"),
    [
        ([10] * 1000 + [150], {}, 2),
        ([10] * 1000 + [10_000], {}, 30),
        ([10] * 1000 + [500] * 5, {"model": "SGL"}, 12),
        ([10] * 1000 + [10_000], {"warm_up_step": 2}, 2),
        ([10] * 1000 + [10_000], {"preset": "paper"}, 0),
        ([10] * 1000, {"n_layers": 3}, 3),
        ([10] * 1000, {"n_layers": 4}, 13),
        ([10] * 1000, {"nl_groups": 4}, 13),
        ([10] * 1000, {"n_layers": 5}, 30),
        # Its own default is four layers here.
        ([10] * 1000, {"model": "IMPGCN"}, 3),
    ],
)
def test_the_warm_up_grows_with_giants_and_with_depth(degrees, settings, warm_up):
    users = np.arange(len(degrees)).repeat(degrees)
    train = Interactions([], [], users, np.arange(len(users)) % 10_000)
    assert resolve(settings).settled(train.statistics).training.grace == warm_up


def test_the_defaults_outlast_a_stall_of_four_layers():
    # Validation NDCG@10 on amazon-beauty, at four layers with no fitted mix.
    scores = [482, 504, 511, 514, 514, 513, 509, 507, 507, 507, 510, 514, 516, 519, 522, 527]
    config = resolve({"n_layers": 4}).settled(Statistics(148_766, 22_363, 12_096))
    stopping = EarlyStopping(config.training)
    for epoch, score in enumerate(scores, 1):
        assert epoch <= stopping.last_epoch
        stopping.improves(epoch, score)
    assert stopping.best_epoch == len(scores)


def test_max_steps_ends_training_within_an_epoch():
    result = nl.train(clicks(), max_steps=7, train_batch_size=300, **QUICK).result
    assert (result["steps"], result["epochs"]) == (7, 2)


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"learning_rate": 1e3}, "learning_rate"),
        ({"learning_rate": 1e30, "preset": "official"}, "learning_rate"),
        ({"learning_rate": 1e39, "max_steps": 1}, "learning_rate"),
        ({"cl_temp": 1e-45}, "cl_temp"),
        ({"reg_weight": 1e45}, "reg_weight"),
    ],
)
def test_divergence_names_the_likely_setting(settings, named):
    with pytest.raises(nl.UserError, match=f"diverged.*{named}"):
        nl.train(clicks(), **QUICK | settings)


@pytest.mark.parametrize(
    "settings",
    [
        {"learner": "sgd"},
        {"learner": "RMSprop"},
        {"weight_decay": 0.01},
        {"adam_beta1": 0.9},
        {"clip_grad_norm": {"max_norm": 1e-7}},
        {"shuffle": False},
        {"average_decay": 0},
        {"smooth_start": 0},
        {"train_neg_sample_args": {"sample_num": 2}},
    ],
    ids=str,
)
def test_a_training_setting_has_an_effect(settings):
    assert not same_weights(nl.train(clicks(), **QUICK), nl.train(clicks(), **QUICK | settings))


def test_the_fast_rule_follows_statistics_and_yields_to_the_user():
    small = resolve().settled(Statistics(80_000, 900, 1700)).recorded()
    large = resolve().settled(Statistics(10_000_000, 400_000, 90_000)).recorded()
    assert small["train_batch_size"] < 20_000 < 500_000 < large["train_batch_size"]
    assert small["learning_rate"] < large["learning_rate"]
    config = nl.train(clicks(), learning_rate=0.066, n_layers=2, **QUICK).result["config"]
    assert (config["learning_rate"], config["n_layers"]) == (0.066, 2)
    assert not resolve({"preset": "paper"}).rules


def test_off_a_terminal_progress_is_plain_lines(capsys):
    nl.train(clicks(), epochs=2)
    out, err = capsys.readouterr()
    assert not out and "\x1b" not in err and "\r" not in err
    assert re.search(r"epoch +1  loss [\d.]+  valid NDCG@10 [\d.]+ .* left", err)
    assert "preset fast" in err


def test_on_a_terminal_there_is_a_bar():
    pytest.importorskip("pty")
    Path("c.csv").write_text(clicks().to_csv(index=False))
    shown = python(
        "import os, pty, sys; os.environ['TERM'] = 'xterm'; "
        "pty.spawn([sys.executable, *'-m nlgcl_recbole train --data c.csv --epochs 3'.split()])"
    )
    assert re.search(r"━.*loss [\d.]+  valid NDCG@10 [\d.]+ .*\d:\d\d", shown)
