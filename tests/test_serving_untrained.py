"""Users and items that only the validation or the test part holds."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import nlgcl_recbole as nl
from helpers import QUICK, ROOT, clicks, command, pairs_of, write_atomic

# `late` has validation pairs, `later` has a test pair alone, and `lost` has only an untrained item.
LATE = ["i1", "i4", "i7", "i10"]
VALID = [*(("late", item) for item in LATE), ("u0", "fresh"), ("late", "fresh")]
TEST = [("late", "i13"), ("late", "i16"), ("later", "i2"), ("lost", "fresh"), ("u1", "fresh")]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder, table = tmp_path_factory.mktemp("late"), clicks()
    place = table.groupby("user_id").cumcount()
    write_atomic(table[place > 1], folder / "s" / "s.train.inter")
    for number, (part, more) in enumerate({"valid": VALID, "test": TEST}.items()):
        rows = pd.concat([table[place == number], pd.DataFrame(more, columns=table.columns)])
        write_atomic(rows, folder / "s" / f"s.{part}.inter")
    nl.train(folder / "s", out=folder / "run", **QUICK)
    return nl.load(folder / "run")


def test_nothing_that_is_served_depends_on_an_untrained_vector(run):
    users, items = run.model.scorer.user_vectors.copy(), run.model.scorer.item_vectors.copy()
    users[[run.users.index(name) + 1 for name in ("late", "later", "lost")]] = 9
    items[run.items.index("fresh") + 1] = 9
    scorer = replace(run.model.scorer, user_vectors=users, item_vectors=items)
    other = nl.Run(replace(run.model, scorer=scorer), run.result, None)
    history = pd.DataFrame(
        {"user": ["late", "lost", "new", "new"], "item": ["i3", "i3", "i3", "fresh"]}
    )
    for ask in (
        lambda r: r.recommend(k=99, exclude="none"),
        lambda r: r.recommend(k=99, unknown="popular"),
        lambda r: r.recommend(k=99, history=history, allow=["fresh", "i5", "i6"]),
        lambda r: r.similar(k=99),
    ):
        assert_frame_equal(ask(run), lists := ask(other))
        assert len(lists) and "fresh" not in lists.to_numpy()
    np.testing.assert_array_equal(run.user_vectors, other.user_vectors)
    np.testing.assert_array_equal(run.item_vectors, other.item_vectors)
    assert nl.evaluate(other, metrics="NDCG,GAUC") == nl.evaluate(run, metrics="NDCG,GAUC")


def test_an_untrained_user_is_served_as_a_newcomer_with_the_same_items(run):
    for more in ([], ["i3"]):
        newcomer = run.recommend(history={"x": [*LATE, "i13", "i16", *more]}, unknown="popular")
        late = run.recommend("late", history={"late": more} if more else None, unknown="popular")
        assert_frame_equal(late.iloc[:, 1:], newcomer.iloc[:, 1:])
        assert set(late["source"]) == {"history"}
    assert_frame_equal(run.recommend("late"), run.recommend("late", unknown="popular").iloc[:, :4])


def test_a_user_with_no_trained_item_is_a_stranger_who_stops_nobody_else(run):
    with pytest.raises(nl.UserError, match="'lost'"):
        run.recommend("lost")
    assert set(run.recommend("lost", unknown="popular")["source"]) == {"popular"}
    done = command("recommend", run.path, "--out", "top.csv")
    assert set(run.users) - set(pd.read_csv("top.csv")["user_id"]) == {"lost"}
    assert "Left out 1 users" in done.err
    with pytest.raises(nl.UserError, match="none of the allowed"):
        run.recommend("u1", allow="fresh")


def test_an_export_holds_the_served_vectors_and_no_others(run):
    run.export("v")
    users, items = (
        pd.read_parquet(f"v/{side}s.parquet").set_index(f"{side}_id")["vector"]
        for side in ("user", "item")
    )
    assert set(run.users) - set(users.index) == {"lost"}
    assert set(run.items) - set(items.index) == {"fresh"}
    blend = run.model.scorer
    dense = replace(blend, weights=blend.weights._replace(links=0 * blend.weights.links))
    best = nl.Run(replace(run.model, scorer=dense), {}, None).recommend("later", k=1).iloc[0]
    assert users["later"] @ items[best["item_id"]] == pytest.approx(best["score"], rel=1e-5)


def test_the_test_metrics_are_those_of_the_lists_served_without_the_test_pairs(run):
    assert nl.evaluate(run, per_user="each.csv") == pytest.approx(run.result["test"])
    pairs = run.model.pairs | {"test": run.model.pairs["test"] > run.model.pairs["test"]}
    lists = nl.Run(replace(run.model, pairs=pairs), {}, None).recommend(k=20, unknown="popular")
    test = pd.DataFrame(pairs_of(run, "test"), columns=["user_id", "item_id"])
    test["hit"] = test.merge(lists, how="left")["rank"].notna()
    recalls = test.groupby("user_id")["hit"].mean().to_dict()
    assert pd.read_csv("each.csv", index_col=0)["recall@20"].to_dict() == pytest.approx(recalls)
    assert recalls["late"] > 0


def test_a_test_only_user_is_served_from_the_pair_that_the_run_knows():
    run = nl.train(ROOT / "tests/cases/test-only-user", out="r", eval_step=0, **QUICK)
    command("recommend", "r", "--users", "77", "--unknown", "popular", "--out", "top.csv")
    served = pd.read_csv(Path("top.csv"), dtype=str)
    assert set(served["source"]) == {"history"}
    assert served["item_id"].tolist() == run.recommend(history={"x": ["1"]})["item_id"].tolist()
