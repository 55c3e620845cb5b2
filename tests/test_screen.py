"""Rough scores in bytes stay within their bound, so lists are those of the true scores."""

import numba
import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from nlgcl_recbole.ops.numba import screen, vectors
from nlgcl_recbole.ops.numba.pairs import Pairs, dots
from nlgcl_recbole.ops.numba.sparse import Csr
from nlgcl_recbole.ops.numba.topk import Ranker

seeds, widths = st.integers(0, 2**31), st.sampled_from([1, 2, 9, 64, 131, 700])


def awkward(rng, rows, width):
    """With columns and rows of any scale, a large mean, ties and zeros, each now and then."""
    x = rng.normal(size=(rows, width))
    changes = [
        lambda x: x * 10 ** rng.uniform(-4, 4, width),
        lambda x: x * rng.lognormal(0, 2, (rows, 1)),
        lambda x: x + 1000,
        np.sign,
        lambda x: x[rng.integers(rows, size=rows) // 9],
        lambda x: x * (rng.random((rows, 1)) < 0.7),
        lambda x: x * np.where(rng.random((rows, 1)) < 0.005, 30, 1),
        lambda x: x * 1e-9,
    ]
    for change in changes:
        x = change(x) if rng.random() < 0.25 else x
    return x.astype("f")


def rough_scores(queries, items, multiply):
    rounded, whole = screen.Rounded.of(items), np.zeros((4, (items.shape[1] + 3) // 2), np.int32)
    worth = [screen.round_query(q, rounded, out) for q, out in zip(queries, whole, strict=True)]
    rough = np.empty((4, 128), np.int16)
    multiply(rough, whole, rounded.panels)
    return rough[:, : len(items)], *np.transpose(worth)[..., None]


@pytest.mark.parametrize("is_portable", [False, True])
def test_a_rough_score_is_within_its_error_on_any_cpu(is_portable, monkeypatch):
    if is_portable:
        monkeypatch.setattr(vectors, "cpu_has", lambda *_: False)
    multiply = numba.njit(lambda *arrays: screen.rough_scores(arrays[0], arrays[1], arrays[2]))
    for seed in range(200):
        rng = np.random.default_rng(seed)
        items = awkward(rng, 100, width := rng.choice([1, 2, 9, 64, 131]))
        # A query that points at an item has the largest products.
        queries = np.r_[awkward(rng, 2, width), items[:1], -items[1:2]]
        rough, unit, error = rough_scores(queries, items, multiply)
        true = queries.astype(float) @ (items - items.mean(0)).T
        assert (abs(unit * rough - true) <= error).all()
    queries, items = rng.normal(size=(4, 64)).astype("f"), rng.normal(size=(100, 64)).astype("f")
    assert rough_scores(queries, items, multiply)[2].max() < 0.4 * (queries @ items.T).std()


def test_a_few_long_vectors_do_not_loosen_the_bound_of_the_rest():
    rng = np.random.default_rng(0)
    queries, items = rng.normal(size=(4, 64)).astype("f"), rng.normal(size=(1000, 64)).astype("f")
    stretched = items * np.where(np.arange(1000) % 200, 1, 20)[:, None].astype("f")
    usual, rounded = screen.Rounded.of(items), screen.Rounded.of(stretched)
    assert (usual.outliers.tolist(), rounded.outliers.tolist()) == ([], [0, 200, 400, 600, 800])
    for query in queries:
        errors = [screen.round_query(query, r, np.zeros(33, np.int32))[1] for r in (usual, rounded)]
        assert errors[1] < 1.2 * errors[0]


@settings(max_examples=150)
@given(seeds, widths, st.sampled_from([3, 200, 3000]), st.sampled_from([1, 10, 100]))
def test_lists_and_scores_are_exactly_those_of_scoring_every_item(seed, width, n_items, k):
    rng = np.random.default_rng(seed)
    n = rng.choice([1, 5, 26])
    queries, items = awkward(rng, n, width), awkward(rng, n_items, width)
    queries = queries[[0] * n] if rng.random() < 0.3 else queries
    scores = dots(queries, items, Pairs.of_rows(np.tile(np.arange(n_items), (n, 1)))).reshape(n, -1)
    masked, is_linked = (rng.random(scores.shape) < rng.choice([0, 0.1, 0.99]) for _ in range(2))
    added = is_linked * rng.normal(size=scores.shape) * 10 ** rng.uniform(-2, 7) * scores.std()
    bonus = sp.csr_array(added, dtype="f")
    allowed = rng.random(n_items) < rng.choice([1, 0.5, 0.01])

    scores = np.where(masked | ~allowed, -np.inf, scores + bonus.toarray())
    scores = np.pad(scores, ((0, 0), (0, k)), constant_values=-np.inf)
    order = np.argsort(-scores, axis=1, kind="stable")[:, :k]
    wanted = np.take_along_axis(scores, order, 1)
    extra = Csr(bonus.indptr.astype(np.int64), bonus.indices, bonus.data)
    ranker, mask = Ranker(items, allowed, 1), sp.csr_array(masked)
    ids, best = ranker.top_k(queries, mask, np.arange(n), k, bonus=extra)
    assert_array_equal(best, wanted)
    assert_array_equal(ids, np.where(np.isinf(wanted), 0, order))
