"""`score`, candidates, `audience` and similar users, each against the lists of `recommend`."""

import io
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

import nlgcl_recbole as nl
from helpers import FIXTURES, QUICK, clicks, command, log, pairs_of, python
from nlgcl_recbole.ops.numba import links
from nlgcl_recbole.ops.numba.pairs import Pairs, best_of, dots
from nlgcl_recbole.scoring import batches
from nlgcl_recbole.serving import audience, lists
from test_blend import N_ITEMS, N_USERS, random_blend, seeds
from test_serving import sheet_table, some_items, text_table
from test_serving_outputs import SUFFIXES, contents, save
from test_serving_untrained import run as late  # noqa: F401

IDS = ["user_id", "item_id"]


@pytest.fixture(scope="module")
def repeats():
    """Every third event is the user's first item again."""
    events = log(3000, 100, 90)
    events.loc[::3, "item_id"] = events.groupby("user_id").item_id.transform("first")
    return nl.train(events, repeats=True, epochs=2, show_progress=False)


@pytest.fixture(scope="module")
def first_format():
    return nl.load(FIXTURES / "release-0.1/run")


@pytest.fixture(params=["shop", "unblended", "repeats", "late", "first_format"])
def run(request):
    return request.getfixturevalue(request.param)


def reranked(table, owner, k):
    table = table.assign(rank=table.groupby(owner).cumcount() + 1)
    return table[table["rank"] <= k].reset_index(drop=True)


def read_back(suffix, done):
    """What a command wrote to `o.SUFFIX`, or else printed. An empty cell is empty text."""
    if suffix == "parquet":
        return pd.read_parquet("o.parquet").astype(object).fillna("")
    if suffix == "xlsx":
        return sheet_table("o.xlsx")
    source = f"o.{suffix}" if suffix else io.StringIO(done.out)
    return text_table(source, sep="\t" if suffix == "tsv" else ",")


def random_pairs(rng, n_users, n_items):
    """Rows of any length, in any order, with repeats."""
    indptr = np.append(0, rng.integers(0, 11, n_users).cumsum())
    return Pairs(indptr, rng.integers(1, n_items, indptr[-1], np.int32))


@given(seeds, st.integers(1, 12))
def test_the_kernels_on_pairs_equal_their_naive_twins(seed, k):
    rng = np.random.default_rng(seed)
    pairs, others = random_pairs(rng, 9, 15), random_pairs(rng, 9, 15)
    queries, table = (rng.normal(size=(n, k)).astype("f") for n in (9, 15))
    wanted = (queries @ table.T)[pairs.owners, pairs.items]
    assert_allclose(dots(queries, table, pairs), wanted, atol=1e-5)

    held = list(zip(pairs.owners, pairs.items, strict=True))
    for place, pair in zip(
        pairs.find(others), zip(others.owners, others.items, strict=True), strict=True
    ):
        assert held[place - 1] == pair if place else pair not in held

    values = rng.integers(-2, 3, len(pairs.items)).astype("f")
    for user, (items, best) in enumerate(zip(*best_of(pairs, values, k), strict=True)):
        is_own = pairs.owners == user
        ranked = sorted(zip(-values[is_own], pairs.items[is_own], strict=True))
        assert list(zip(-best, items, strict=True)) == (ranked + [(np.inf, 0)] * k)[:k]


@given(seeds, st.booleans(), st.booleans())
def test_a_pairs_score_has_the_bits_of_its_list_under_any_weights(seed, is_timed, repeats):
    rng, blend = np.random.default_rng(seed), random_blend(seed % 4, is_timed, repeats)
    users = rng.permutation(np.flatnonzero(blend.has_user))
    recent = sp.csr_array(rng.random((len(users), N_ITEMS)) < 0.01 * (seed % 2))
    nothing = sp.csr_array((N_USERS, N_ITEMS), dtype=bool)
    items, listed = blend.top_k(users, nothing, 100, recent=recent)
    places = random_pairs(rng, len(users), 100)
    cells = places.owners, places.items
    with patch.object(batches, "_LOAD_A_BATCH", 500):
        found = blend.pair_scores(users, Pairs(places.indptr, items[cells]), recent, 2)
    assert_array_equal(found, listed[cells])


def test_scores_are_those_of_recommend_in_the_order_given(run, monkeypatch):
    wanted = run.recommend(k=999, exclude="none").drop(columns="rank")
    wanted = wanted.sample(2000, replace=True, random_state=0, ignore_index=True)
    monkeypatch.setattr(lists, "_ROWS_A_BLOCK", 300)
    # Nothing may score a whole row of items.
    monkeypatch.delattr(links, "sparse_terms")
    assert_frame_equal(run.score(wanted[IDS]), wanted, check_exact=True)


def test_pairs_come_as_any_table(shop):
    rows = [("u1", "i2"), ("u1", "i2"), ("u0", "i5")]
    wanted = shop.score(table := pd.DataFrame(rows, columns=IDS))
    table[:2].to_csv("a.csv")
    table[2:].to_parquet("b.parquet")
    by_user = {"u1": ["i2", "i2"], "u0": "i5"}
    table.to_json("c.jsonl", orient="records", lines=True)
    save(table, Path("d.xlsx"))
    table.to_parquet("e", partition_cols=["user_id"])
    files = ["a.csv", "b.parquet"], "c.jsonl", "d.xlsx", ["e/user_id=u1", "e/user_id=u0"]
    for pairs in (rows, by_user, pl.from_pandas(table), *files):
        assert_frame_equal(shop.score(pairs), wanted)
    Path("bare.txt").write_text("i2 u1\ni2 u1\ni5 u0\n")
    assert_frame_equal(shop.score("bare.txt", columns="item,user"), wanted)
    for pairs in ([], table[:0]):
        assert_frame_equal(shop.score(pairs), wanted[:0])
        assert shop.recommend(candidates=pairs, explain=True).empty


@pytest.mark.parametrize("times", [1, 400])
def test_short_and_long_lists_of_ids_are_read_alike_and_beside_a_file(shop, times):
    rows = [(" u1", "i2"), (7.0, None), ("", 7), (float("nan"), "i2\u200b")]
    wanted = [["u1", "i2"], ["7", ""], ["", "7"], ["", "i2"]]
    found = shop.score(rows * times, unknown="blank")
    assert found[IDS].fillna("").to_numpy().tolist() == wanted * times
    clicks()[:1].to_csv("a.csv")
    assert len(shop.score([{"u1": ["i2"] * 3 * times}, "a.csv"])) == 3 * times + 1


def test_no_filter_drops_a_given_pair():
    run = nl.train(clicks().assign(rating=5), min_rating=4, **QUICK)
    refusals = {"rating": [0, 1, None], "clicked": [0, 0, 1], "quantity": [-1, 0, 1], "weight": 0}
    table = clicks()[:3].assign(**refusals, timestamp="soon")
    assert_frame_equal(run.score(table)[IDS], table[IDS])
    assert len(run.recommend(candidates=table, exclude="none")) == 3
    for call in (run.score, lambda pairs, **options: run.recommend(candidates=pairs, **options)):
        with pytest.raises(nl.UserError, match="no given pair is dropped"):
            call(table, min_rating=4)


@pytest.mark.parametrize("suffix", [*SUFFIXES, None])
def test_a_pair_that_cannot_be_scored_is_named_or_left_blank(late, suffix):  # noqa: F811
    rows = ["u1,i2", "=1+1,i2", "u1,007", ",i2", "u1,", "lost,i2", "u1,fresh", "late,i2"]
    Path("p.csv").write_text("\n".join(["user_id,item_id", *rows]))
    words = "score", late.path, "--pairs=p.csv", *([f"--out=o.{suffix}"] if suffix else [])
    done = command(*words)
    assert done.code == 2 and not done.out and not list(Path().glob("o.*"))
    for said in ("users: '=1+1', 'lost'.", "items: '007', 'fresh'.", "in pair 4.", "in pair 5."):
        assert said in done.err
    done = command(*words, "--unknown=blank")
    written = read_back(suffix, done)
    assert (written.user_id + "," + written.item_id).tolist() == rows
    assert (written.score == "").tolist() == [False, *[True] * 6, False]
    assert command(*words, "--unknown=blank").code == 0


def test_each_runs_candidates_are_its_full_lists_filtered(run, monkeypatch):
    full = run.recommend(k=999)
    wanted = run.recommend(k=999, exclude="none").sample(frac=0.3, random_state=0)[IDS]
    monkeypatch.setattr(lists, "_ROWS_A_BLOCK", 100)
    found = run.recommend(full.user_id.unique(), 5, candidates=wanted)
    assert_frame_equal(found, reranked(full.merge(wanted), "user_id", 5), check_exact=True)


@given(seeds, st.integers(1, 99), st.sampled_from(["all", "train", "none"]), some_items, some_items)
def test_candidates_combine_with_every_option(shop, seed, k, exclude, allow, deny):
    rng, users = np.random.default_rng(seed), ["u7", "new", "stranger", "u0", "u3"]
    candidates = {user: [f"i{n}" for n in rng.integers(95, size=30)] for user in users}
    options = {"exclude": exclude, "allow": allow, "deny": deny, "unknown": "popular"}
    options |= {"history": {"new": ["i1", "i4"], "u0": ["i5"], "other": ["i2"]}, "explain": True}
    wanted = pd.DataFrame(candidates).melt(var_name="user_id", value_name="item_id")
    full = shop.recommend(users, 99, **options).merge(wanted.drop_duplicates())
    found = shop.recommend(k=k, candidates=candidates, **options)
    assert_frame_equal(found, reranked(full, "user_id", k), check_exact=True)


def test_candidates_that_cannot_be_ranked_are_counted(late):  # noqa: F811
    Path("c.csv").write_text("user,item\nu2,i1\nu2,fresh\nu2,gone\nu2,\nu1,i1\nu1,i1\nu3,gone\n")
    words = "recommend", late.path, "--candidates=c.csv", "--exclude=none"
    done = command(*words)
    assert text_table(io.StringIO(done.out)).user_id.tolist() == ["u2", "u1"]
    assert "3 rows: the model was not trained" in done.err and "1 rows: the candidate" in done.err
    assert text_table(io.StringIO(command(*words, "--users=u9,u1").out)).user_id.tolist() == ["u1"]
    with pytest.raises(nl.UserError, match=r"'who'.*--unknown popular"):
        late.recommend(candidates={"u1": ["i1"], "who": ["i1"]})


def test_the_layout_describes_the_history_if_there_is_one_and_else_the_candidates(shop):
    Path("bare.csv").write_text("i3,x,u1\ni6,x,u1\n")
    pd.DataFrame({"user": "u1", "item": ["i9", "i3"]}).to_csv("named.csv", index=False)
    options = {"columns": "item,_,user", "exclude": "none"}
    assert set(shop.recommend(candidates="bare.csv", **options).item_id) == {"i3", "i6"}
    found = shop.recommend(candidates="named.csv", history="bare.csv", **options)
    assert set(found.item_id) == {"i3", "i9"}


@pytest.mark.parametrize("exclude", [None, "train", "none"])
def test_an_audience_is_the_full_lists_turned_over(run, exclude, monkeypatch):
    full = run.recommend(k=999, exclude=exclude)[["item_id", "user_id", "rank", "score"]]
    full["place"] = pd.Index(run.items).get_indexer(full.item_id)
    full = full.sort_values(["place", "score"], ascending=[True, False], kind="stable")
    monkeypatch.setattr(audience, "_PAIRS_A_BLOCK", 3000)
    for k in (4, 999):
        wanted = reranked(full.drop(columns="place"), "item_id", k)
        assert_frame_equal(run.audience(k=k, exclude=exclude), wanted, check_exact=True)


def test_an_audience_has_an_items_own_users_only_under_repeats(shop, repeats):
    for run, has_own in ((shop, False), (repeats, True)):
        found = run.audience("i3", 999)
        assert bool({(user, "i3") for user in found.user_id} & pairs_of(run)) == has_own
    assert shop.audience([]).empty
    with pytest.raises(nl.UserError, match="these items: 'gone'"):
        shop.audience("i3,gone")


def test_similar_users_are_the_nearest_by_cosine(unblended, late):  # noqa: F811
    vectors = unblended.user_vectors / np.linalg.norm(unblended.user_vectors, axis=1)[:, None]
    cosines = pd.Series(vectors @ vectors[unblended.users.index("u4")], unblended.users)
    wanted = cosines.drop("u4").nlargest(7)
    found = pd.read_csv(io.StringIO(command("similar", unblended.path, "--users=u4", "-k7").out))
    assert list(found) == ["user_id", "similar_user_id", "rank", "score"]
    assert found.similar_user_id.tolist() == wanted.index.tolist()
    assert_allclose(found.score, wanted, atol=1e-5)
    everyone = late.similar_users(k=999).to_numpy()
    assert "late" in everyone and "lost" not in everyone
    for flag in ("--items=i1", "--allow=i1", "--deny=i1", "--users=who"):
        assert command("similar", unblended.path, "--users=u4", flag).code == 2


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_each_new_output_replaces_only_its_own_kind(shop, suffix):
    clicks().to_csv("pairs.csv")
    save(clicks().assign(score=0.5), path := Path(f"mine.{suffix}"))
    for verb, flag in (
        ("score", "--pairs=pairs.csv"),
        ("audience", "--items=i1"),
        ("recommend", "--explain"),
        ("similar", "--users=u1"),
        ("similar", "--items=i1"),
    ):
        words, before = (verb, shop.path, flag, "--out", path), contents()
        assert "--overwrite" in command(*words).err and contents() == before
        assert command(*words, "--overwrite").code == 0 and contents() != before
        assert command(*words).code == 0


def test_scores_that_this_run_did_not_give_and_inputs_are_kept(shop, unblended):
    unblended.score(clicks(), out="other.csv")
    shop.score([("who", "i1")], unknown="blank", out="blank.csv")
    shop.score(clicks(), out="own.csv")
    shop.recommend(out="top.csv")
    before = contents()
    for out in ("other.csv", "blank.csv", "own.csv"):
        with pytest.raises(nl.UserError, match="--overwrite"):
            shop.score("own.csv", out=out)
    with pytest.raises(nl.UserError, match="is an input too"):
        shop.recommend(candidates="top.csv", out="top.csv")
    assert contents() == before


def test_none_of_these_imports_torch_or_recbole(shop):
    code = """
import sys, nlgcl_recbole as nl
run = nl.load(sys.argv[1])
run.score([("u1", "i1")]), run.audience("i1"), run.similar_users("u1")
run.recommend(candidates={"u1": run.items}, explain=True)
print({"torch", "recbole"} & set(sys.modules))
"""
    assert python(code, shop.path).strip() == "set()"
