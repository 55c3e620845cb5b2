import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import torch
from hypothesis import given
from hypothesis import strategies as st

import nlgcl_recbole as nl
from helpers import QUICK, clicks, loaded, write_atomic
from nlgcl_recbole.settings.schema import NegativeSampling
from nlgcl_recbole.training.sampler import Batches, UnseenItems


@given(st.integers(0, 2**31), st.floats(0.05, 0.95), st.sampled_from([None, 1.0, 0.5, -1.0]))
def test_negatives_are_unseen_and_follow_their_distribution(seed, density, alpha):
    rng = np.random.default_rng(seed)
    seen = rng.random((6, 12)) < density
    seen[:, 0], seen[0], seen[1, 1] = False, False, True
    count = seen.sum(0)
    weight = np.arange(12) > 0 if alpha is None else (count > 0) * count.clip(min=1.0) ** alpha
    args = NegativeSampling(
        distribution="uniform" if alpha is None else "popularity",
        sample_num=1,
        alpha=alpha or 1,
        dynamic=False,
        candidate_num=0,
    )
    unseen = UnseenItems(sp.csr_array(seen), args)
    for user, wanted in enumerate(weight * ~seen):
        assert bool(unseen.room[user]) == wanted.any()
        if wanted.any():
            drawn = np.bincount(unseen.draw(np.full(20_000, user), rng), minlength=12) / 20_000
            assert not drawn[wanted == 0].any()
            np.testing.assert_allclose(drawn, wanted / wanted.sum(), atol=0.02)


def one_epoch(**negatives):
    config, (train, _, _) = loaded(clicks(), train_batch_size=300, train_neg_sample_args=negatives)
    torch.manual_seed(0)
    model = nl.NLGCL(config, train)
    batches = Batches(model, model.interactions, config.source.training)
    return model, list(batches.epoch(0, 1))


@pytest.mark.parametrize("sample_num", [1, 3])
def test_an_epoch_holds_each_pair_once_for_each_negative(sample_num):
    model, batches = one_epoch(sample_num=sample_num)
    assert {len(batch) for batch in batches[:-1]} == {300}
    counts = np.zeros(model.seen.shape, int)
    for batch in batches:
        np.add.at(counts, (batch["user_id"], batch["item_id"]), 1)
    np.testing.assert_array_equal(counts, sample_num * model.seen.toarray())


def test_dynamic_sampling_keeps_the_hardest_candidate():
    ranks = []
    for negatives in ({}, {"dynamic": True, "candidate_num": 9}):
        model, (batch, *_) = one_epoch(**negatives)
        scores = model.full_sort_predict(batch).view(len(batch), -1)
        ranks.append((scores < scores.gather(1, batch["neg_item_id"][:, None])).float().mean())
    assert ranks[0] < 0.55 and ranks[1] > 0.75


def test_a_user_who_has_seen_every_item_does_not_hang_training():
    table = clicks(items=20, each=8).sample(frac=1, random_state=0)
    glutton = pd.DataFrame({"user_id": "all", "item_id": table["item_id"].unique()})
    write_atomic(pd.concat([glutton, table[200:]]), "s/s.train.inter")
    write_atomic(table[:100], "s/s.valid.inter")
    write_atomic(table[100:200], "s/s.test.inter")
    run = nl.train("s", **QUICK)
    assert run.result["epochs"] == 3 and run.recommend("all").empty
