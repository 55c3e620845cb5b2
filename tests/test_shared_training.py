"""Several processes give what one gives. The others import this module to run its functions."""

from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose

import nlgcl_recbole as nl
from helpers import QUICK, ROOT, clicks, cut_short, log, prepared
from nlgcl_recbole import memory
from nlgcl_recbole.group import ALONE, Group, current_group
from nlgcl_recbole.models.registry import our_models, requested
from nlgcl_recbole.ops.columns import Columns
from nlgcl_recbole.pipeline import sharing
from nlgcl_recbole.pipeline.factory import build_trainer
from nlgcl_recbole.pipeline.fit import attempt
from nlgcl_recbole.scoring import links
from nlgcl_recbole.scoring.past import Past
from nlgcl_recbole.training.isolation import isolated
from nlgcl_recbole.training.memory import require_room, training_bytes
from nlgcl_recbole.training.replay import backward
from nlgcl_recbole.training.sampler import Batches
from nlgcl_recbole.workers.launch import local_group

SHAREABLE = ["BPR", "LightGCN", "SGL", "SimGCL", "XSimGCL", "NLGCL"]
FORMS = [
    {"nl_form": form, "nl_scope": scope}
    for form in ("sampled", "exact", "official")
    for scope in ("heterogeneous", "entire")
]
MODELS = [
    *FORMS,
    {"nl_anchors_per_draw": 7, "nl_candidates": 5, "train_batch_size": 4000},
    {"nl_form": "official", "train_batch_size": 2, "require_pow": False},
    *({"model": name} for name in SHAREABLE[:-1]),
]
ONE_THREAD = QUICK | {"threads": 1, "device": "cpu"}


@pytest.fixture(scope="module", params=[2, 3])
def group(request):
    with local_group(request.param) as group:
        yield group


def some_group(size):
    return type("Some", (Group,), {"size": size})()


def loss_and_gradients(config, train):
    # Rounds of a few rows, as a large graph has.
    with isolated(config), patch.object(Columns, "rows_a_round", lambda *_: 30):
        model = build_trainer(config, train).model.train()
        parts = backward(model, next(Batches(model, train, config.training).epoch(0, 1)))
        return parts, [model.ops.columns.whole(table.grad) for table in model.tables]


@pytest.mark.parametrize(("backend", "width"), [("numba", 43), ("torch", 7)])
@pytest.mark.parametrize("settings", MODELS, ids=str)
def test_the_loss_and_every_gradient_equal_one_processs(group, settings, backend, width):
    config, split = prepared(
        clicks(), **ONE_THREAD | {"embedding_size": width, "backend": backend} | settings
    )
    (wanted, wanted_grads), (found, grads) = (
        sharing.together(some, loss_and_gradients, config, split.train) for some in (ALONE, group)
    )
    assert_allclose(found, wanted, rtol=1e-5)
    for grad, wanted_grad in zip(grads, wanted_grads, strict=True):
        assert grad.shape[1] == width and wanted_grad.any()
        assert_allclose(grad, wanted_grad, atol=1e-5 * wanted_grad.abs().max())


def assert_same_run(found, wanted):
    losses = [[epoch["loss"] for epoch in run.result["history"]] for run in (found, wanted)]
    assert_allclose(*losses, rtol=1e-4)
    assert found.result["test"] == pytest.approx(wanted.result["test"], abs=0.003)
    assert found.model.weights.keys() == wanted.model.weights.keys()
    for name, weight in wanted.model.weights.items():
        assert_allclose(found.model.weights[name], weight, atol=0.01)


@pytest.mark.parametrize(
    ("table", "settings"),
    [
        (clicks, {"clip_grad_norm": {"max_norm": 0.01}, "learner": "sgd", "learning_rate": 5}),
        (clicks, {"train_neg_sample_args": {"dynamic": True, "candidate_num": 2}, "epochs": 1}),
        (clicks, {"auto": True, "epochs": 1, "time_limit": 900}),
        (log, {"split": None, "repeats": True}),
    ],
    ids=["clipped", "hard negatives", "auto", "a log with its refit"],
)
def test_a_shared_run_is_an_ordinary_one(group, table, settings):
    alone = nl.train(table(), **ONE_THREAD | settings)
    nl.train(table(), out="r", nproc=group, **ONE_THREAD | settings)
    run = nl.load("r")
    assert_same_run(run, alone)
    assert len(run.result["peaks_mib"]) == group.size
    assert nl.evaluate("r") == pytest.approx(run.result["test"])
    new = clicks(20).assign(user_id=lambda rows: "new" + rows.user_id)
    lists = [one.recommend(history=new)[["user_id", "item_id"]] for one in (run, alone)]
    assert len(pd.merge(*lists)) > 0.9 * len(lists[0])


def test_a_run_goes_on_with_another_number_of_processes(group, monkeypatch):
    clicks().to_csv("c.csv")
    cut_short(monkeypatch, 1, threads=2)
    resumed = nl.train(out="r", resume=True, nproc=group, threads=1)
    assert_same_run(resumed, nl.train("c.csv", **ONE_THREAD))


def three_kinds_of_links(_, past, vectors):
    with patch.object(links, "_EXACT_RIDGE_ITEMS", 0):
        return (
            links.by_cooccurrence(past, 1),
            links.by_cosine(vectors, 3, 1),
            links.by_ridge(past, 1),
        )


def test_links_that_are_found_in_shares_are_the_same(group):
    config, split = prepared(clicks(900, 300, 30), **ONE_THREAD)
    given = Past.of_pairs(split.train.matrix), np.random.default_rng(0).normal(size=(301, 8))
    wanted, found = (
        sharing.together(some, three_kinds_of_links, config, given[0], given[1].astype("f"))
        for some in (ALONE, group)
    )
    assert all(weights.any() for _, weights in wanted)
    np.testing.assert_equal(found, wanted)


def refusal(config):
    """Each process catches it, so that the group lives on."""
    try:
        sharing._compare_shared_with_whole(config)
    except nl.UserError as error:
        return str(error)


def test_models_that_read_whole_rows_are_refused_by_name(group):
    for name in [*our_models(), f"{ROOT}/examples/my_model.py:Aligned"]:
        config, _ = prepared(clicks(), model=requested(name), **ONE_THREAD | {"epochs": 500})
        said = sharing.together(group, refusal, config)
        if name in SHAREABLE:
            assert said is None
        else:
            assert said.startswith(f"{name.rpartition(':')[2]} cannot be trained by several")


def test_an_own_model_over_the_operations_is_shared(group):
    Path("mine.py").write_text(
        "import nlgcl_recbole as nl\n"
        "class Pulled(nl.NLGCL):\n"
        "    defaults = {'pull': 0.1}\n"
        "    def setup(self):\n"
        "        self.register_buffer('lowest', self.tables[0].new_tensor([float('inf')]))\n"
        "    def calculate_loss(self, interaction):\n"
        "        liked, _ = self.scores(self.readout(), self.batch(interaction, compact=False))\n"
        "        return *super().calculate_loss(interaction), -self.settings.pull * liked.mean()\n"
    )
    settings = ONE_THREAD | {"model": "mine.py:Pulled", "pull": 0.3}
    assert_same_run(nl.train(clicks(), nproc=group, **settings), nl.train(clicks(), **settings))


def test_even_a_faint_term_over_whole_rows_is_refused(group):
    Path("faint.py").write_text(
        "import nlgcl_recbole as nl\n"
        "class Faint(nl.NLGCL):\n"
        "    def calculate_loss(self, interaction):\n"
        "        first, *rest = super().calculate_loss(interaction)\n"
        "        return first + 1e-8 * self.item_embedding.weight.norm(dim=1).sum(), *rest\n"
    )
    config, _ = prepared(clicks(), model=requested("faint.py:Faint"), **ONE_THREAD)
    assert "reads whole rows" in sharing.together(group, refusal, config)


def test_a_saved_buffer_with_a_share_of_the_columns_is_refused(group):
    Path("kept.py").write_text(
        "import nlgcl_recbole as nl\n"
        "class Kept(nl.NLGCL):\n"
        "    def setup(self):\n"
        "        self.register_buffer('start', self.item_embedding.weight.detach().clone())\n"
    )
    config, _ = prepared(clicks(), model=requested("kept.py:Kept"), **ONE_THREAD)
    assert "saves a buffer" in sharing.together(group, refusal, config)


def test_a_trial_that_runs_out_of_memory_in_one_process_does_not_pass_for_failed(monkeypatch):
    def exhausted(*_):
        raise MemoryError

    config, split = prepared(clicks(), **ONE_THREAD)
    monkeypatch.setattr(memory, "address_space_limit", lambda: 1 << 40)
    assert "run out" in attempt(config, split, exhausted).error
    with some_group(2).at_work(), pytest.raises(MemoryError):
        attempt(config, split, exhausted)


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"model": "EASE"}, "EASE cannot be trained by several"),
        ({"model": "recbole:BPR"}, "recbole:BPR cannot be trained by several"),
        ({"embedding_size": 1}, "cannot share an embedding_size of 1"),
    ],
)
def test_what_cannot_be_shared_is_refused_before_the_data_is_read(group, settings, said):
    with pytest.raises(nl.UserError, match=said):
        nl.train(pd.DataFrame({"nothing": []}), nproc=group, **settings)


def room_refusal(config, free):
    """Only the last process is short of memory."""
    group = current_group()
    free = free if group.rank == group.size - 1 else 1 << 60
    with patch.object(memory, "available_bytes", lambda: free):
        try:
            require_room(config, (10**7, 10**6), 10**7)
        except nl.UserError as error:
            return str(error)


def test_the_memory_check_counts_each_processs_share(group):
    config, _ = prepared(clicks(), **ONE_THREAD | {"embedding_size": 256, "blend": False})
    whole, each = (training_bytes(config, 10**7, 10**6, 10**7, n) for n in (1, group.size))
    assert whole / group.size < each < 0.6 * whole
    # The processes of one machine divide its memory.
    assert sharing.together(group, room_refusal, config, 1.01 * each * group.size) is None
    said = sharing.together(group, room_refusal, config, 0.99 * each * group.size)
    assert f"in each of {group.size} processes" in said


def test_the_shares_of_any_width_cover_it_and_none_is_empty():
    for size in range(1, 10):
        for width in range(size, 140):
            columns = Columns(width, some_group(size))
            covered = torch.cat([torch.arange(width)[share] for share in columns.shares])
            assert covered.tolist() == list(range(width))
            assert 0 < min(columns.widths) <= max(columns.widths) <= width / size + 8
