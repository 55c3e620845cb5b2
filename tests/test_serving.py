import io
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal
from python_calamine import CalamineWorkbook

import nlgcl_recbole as nl
from helpers import QUICK, clicks, command, pairs_of, python
from nlgcl_recbole.serving import lists as listing

ITEMS = [f"i{n}" for n in range(90)]
some_items = st.none() | st.lists(st.sampled_from(ITEMS), min_size=1, max_size=40)


def sheet_table(path):
    sheet = CalamineWorkbook.from_path(path).get_sheet_by_index(0, load_merged_cells=False)
    header, *rows = sheet.to_python()
    return pd.DataFrame(rows, columns=header)


def text_table(source, **options):
    return pd.read_csv(source, dtype=str, keep_default_na=False, **options)


@given(st.integers(1, 120), st.sampled_from(["all", "train", "none"]), some_items, some_items)
def test_lists_are_the_best_items_that_are_not_excluded(unblended, k, exclude, allow, deny):
    hidden = {"all": pairs_of(unblended), "train": pairs_of(unblended, "train"), "none": set()}[
        exclude
    ]
    table = unblended.recommend(["u7", "u0", "u7"], k, exclude=exclude, allow=allow, deny=deny)
    wanted = []
    for user in ("u7", "u0"):
        scores = (
            unblended.item_vectors.astype(float)
            @ unblended.user_vectors[unblended.users.index(user)]
        )
        ranked = [(unblended.items[row], scores[row]) for row in np.argsort(-scores)]
        open_items = set(allow or ITEMS) - set(deny or ()) - {i for u, i in hidden if u == user}
        kept = [entry for entry in ranked if entry[0] in open_items][:k]
        wanted += [(user, item, rank, score) for rank, (item, score) in enumerate(kept, 1)]
    assert list(table.iloc[:, :3].itertuples(index=False)) == [row[:3] for row in wanted]
    np.testing.assert_allclose(table["score"], [row[3] for row in wanted], atol=1e-5)


def test_a_batch_equals_its_single_calls_whatever_the_block(shop, monkeypatch):
    whole = shop.recommend(k=7)
    singles = pd.concat([shop.recommend(user, k=7) for user in shop.users], ignore_index=True)
    assert_frame_equal(whole, singles, check_exact=True)
    monkeypatch.setattr(listing, "_ROWS_A_BLOCK", 50)
    assert_frame_equal(whole, shop.recommend(k=7), check_exact=True)


def test_one_users_table_is_its_own(shop):
    first, wanted = shop.recommend("u1"), shop.recommend(["u1", "u2"])[:10]
    first.loc[0] = ["x", "y", 9, 9.0]
    first.columns.name = first.index.name = "changed"
    assert_frame_equal(shop.recommend("u1"), wanted)


@pytest.mark.parametrize("suffix", ["csv", "tsv", "parquet", "xlsx", None])
def test_the_command_writes_ids_as_they_were_given(suffix):
    odd = ["007", "NA", "[PAD]", "1234567890123456789", "日本語", 'a,"b"', "=1+1", "x y"]
    table = clicks().replace({f"{side}{n}": name for side in "ui" for n, name in enumerate(odd)})
    table.to_csv("in.csv", index=False)
    run = nl.train("in.csv", out="run", **QUICK)
    done = command("recommend", "run", "-k", 90, *(["--out", f"o.{suffix}"] if suffix else []))
    written = {
        "csv": lambda: text_table("o.csv"),
        "tsv": lambda: text_table("o.tsv", sep="\t"),
        "parquet": lambda: pd.read_parquet("o.parquet"),
        "xlsx": lambda: sheet_table("o.xlsx"),
        None: lambda: text_table(io.StringIO(done.out)),
    }[suffix]()
    wanted = run.recommend(k=90)
    assert set(odd) <= set(wanted["user_id"]) & set(wanted["item_id"])
    assert_frame_equal(written.astype(wanted.dtypes), wanted)


def test_id_lists_come_from_the_command_line_or_a_file(shop):
    Path("users.txt").write_text("u3\nu1\n")
    Path("stock.csv").write_text("name,Item ID\nx,i1\ny,i2\nz,i3\n")
    words = "--users users.txt --allow stock.csv --deny i2,i50 --exclude none"
    table = text_table(io.StringIO(command("recommend", shop.path, *words.split()).out))
    assert table["user_id"].tolist() == ["u3", "u3", "u1", "u1"]
    assert set(table["item_id"]) == {"i1", "i3"}


def test_a_stranger_is_an_error_or_gets_popular_items_marked_as_such(shop):
    done = command("recommend", shop.path, "--users", "u1,nobody", "--out", "o.csv")
    assert done.code == 2 and "'nobody'" in done.err and not list(Path().iterdir())
    table = shop.recommend(["u1", "nobody"], k=5, unknown="popular")
    assert table["source"].tolist() == ["model"] * 5 + ["popular"] * 5
    counts = pd.Series([item for _, item in pairs_of(shop, "train")]).value_counts()
    assert counts[table["item_id"][5:]].tolist() == counts.tolist()[:5]
    assert_frame_equal(table.iloc[:5, :4], shop.recommend("u1", k=5))


def test_a_new_user_gets_their_communitys_items_from_a_history(shop):
    own = ITEMS[1:25:3]
    history = pd.DataFrame({"user_id": "new", "item_id": [*own, "never seen"]})
    history.to_csv("history.csv", index=False)
    table = shop.recommend(history=history)
    assert set(table["user_id"]) == {"new"} and len(table) == 10
    assert set(table["item_id"]) <= set(ITEMS[1::3]) - set(own)
    written = command("recommend", shop.path, "--history", "history.csv").out
    assert text_table(io.StringIO(written))["item_id"].tolist() == table["item_id"].tolist()
    with pytest.raises(nl.UserError, match="'new'"):
        shop.recommend(history=history[-1:])


def test_a_known_users_history_adds_to_what_the_model_knows(shop):
    trained = pd.DataFrame(sorted(pairs_of(shop, "train")), columns=["user_id", "item_id"])
    assert_frame_equal(shop.recommend("u0", history=trained), shop.recommend("u0"))
    best = shop.recommend("u0")["item_id"][0]
    turned = pd.DataFrame({"user_id": "u0", "item_id": [best, *ITEMS[1:75:3]]})
    items = set(shop.recommend(history=turned)["item_id"])
    assert best not in items and items & set(ITEMS[1::3])


def test_similar_items_are_the_nearest_by_cosine(unblended):
    unit = unblended.item_vectors / np.linalg.norm(unblended.item_vectors, axis=1, keepdims=True)
    cosines = unit @ unit[unblended.items.index("i4")]
    table = text_table(
        io.StringIO(command("similar", unblended.path, "--items", "i4", "-k", 5).out)
    )
    assert table["similar_item_id"].tolist() == [
        unblended.items[r] for r in np.argsort(-cosines)[1:6]
    ]
    np.testing.assert_allclose(table["score"].astype(float), np.sort(cosines)[-2:-7:-1], atol=1e-6)
    with pytest.raises(nl.UserError, match="'nothing'"):
        unblended.similar("nothing")


def test_evaluate_repeats_the_runs_figures_and_gives_each_users(shop):
    assert nl.evaluate(shop.path, per_user="each.csv") == pytest.approx(shop.result["test"])
    each = pd.read_csv("each.csv", index_col="user_id")
    assert each.mean().to_dict() == pytest.approx(shop.result["test"])
    hits = pairs_of(shop, "test") & {
        row[:2] for row in shop.recommend(exclude="train", k=9).itertuples(index=False)
    }
    assert hits and (each["recall@10"][[user for user, _ in hits]] > 0).all()


def test_evaluate_on_a_new_file(shop):
    top = shop.recommend(["u1", "u2"], k=3)
    seen = next(iter(pairs_of(shop, "train")))
    rows = [top.iloc[0, :2].tolist(), top.iloc[5, :2].tolist(), ("new", "i1"), ("u1", "new"), seen]
    pd.DataFrame(rows, columns=["user", "item"]).to_csv("new.csv", index=False)
    done = command("evaluate", shop.path, "--data", "new.csv", "--metrics=NDCG", "--topk=3")
    assert done.out.splitlines()[1].split()[:2] == ["ndcg@3", "0.7500"]
    assert done.err.count("Dropped 1 rows") == 3


def test_export_gives_vectors_that_score_as_the_model_does(unblended):
    assert command("export", unblended.path, "--out", "v").code == 0
    best = unblended.recommend("u5", k=1, exclude="none").iloc[0]
    vectors = {}
    for side in ("user", "item"):
        table = pd.read_parquet(f"v/{side}s.parquet")
        np.testing.assert_array_equal(np.stack(table["vector"]), np.load(f"v/{side}_vectors.npy"))
        assert table[f"{side}_id"].tolist() == np.load(f"v/{side}_ids.npy").tolist()
        vectors[side] = table.set_index(f"{side}_id")["vector"][best[f"{side}_id"]]
    assert vectors["user"] @ vectors["item"] == pytest.approx(best["score"], rel=1e-5)


def test_refit_trains_on_every_pair_and_keeps_the_held_out_figures():
    clicks().to_csv("c.csv")
    held_out = nl.train("c.csv", epochs=4, refit=False)
    done = command("train", "--data", "c.csv", "--epochs=4", "--refit", "--out", "r")
    run = nl.load("r")
    assert "held-out run" in done.out and "held-out run" in run.result["metrics_from"]
    assert run.result["test"] == held_out.result["test"]
    assert pairs_of(run, "train") == pairs_of(held_out)
    assert not np.allclose(run.user_vectors, held_out.user_vectors)
    assert nl.evaluate(run) == pytest.approx(run.result["test"])
    # A run of format 1 has no held-out model.
    Path("r/held_out.safetensors").unlink()
    with pytest.raises(nl.UserError, match="refitted"):
        nl.evaluate(run)


@pytest.mark.parametrize("words", ["-k 0", "--exclude some", "--out o.doc", "--allow x", "--out ."])
def test_a_bad_request_is_one_clear_line(shop, words):
    done = command("recommend", shop.path, *words.split())
    assert done.code == 2 and done.err.count("\n") == 1 and not done.out


def test_a_moved_run_serves_without_torch_or_recbole(shop):
    shutil.copytree(shop.path, "moved")
    clicks().to_csv("history.csv")
    code = """
import sys, nlgcl_recbole as nl
run = nl.load("moved")
run.recommend(history="history.csv"), run.similar("i1"), run.export("v")
print(run.recommend("u1")["item_id"].tolist(), {"torch", "recbole"} & set(sys.modules))
"""
    assert python(code).strip() == f"{shop.recommend('u1')['item_id'].tolist()} set()"


def test_every_way_to_name_denied_items_denies_them():
    odd = ["book", "auth0|1", "a,b", "Łukasz", "43"]
    table = clicks().replace({f"i{n}": name for n, name in enumerate(odd)})
    table.to_csv("in.csv", encoding="cp1250")
    run = nl.train("in.csv", encoding="cp1250", **QUICK)
    Path("denied").write_text("\r\n".join(odd[::-1]), encoding="cp1250")
    Path("denied.txt").write_text("item_id\n" + " \n".join(odd), encoding="utf-8")
    pd.Series(odd[::-1]).to_csv("bare.csv", index=False, header=False)
    ways = [
        "denied",
        Path("denied.txt"),
        "bare.csv",
        'book,auth0|1,"a,b",Łukasz,43',
        [*odd[:4], 43.0],
    ]
    for deny in ways:
        left = run.recommend("u1", k=90, exclude="none", deny=deny)["item_id"]
        assert set(run.items) - set(left) == set(odd)
    with pytest.raises(nl.UserError, match=r"absent\.txt"):
        run.recommend("u1", deny="absent.txt")


@pytest.mark.parametrize("rule", [{"min_rating": 3}, {"val_interval": {"rating": "[3,inf)"}}])
def test_an_item_that_a_user_rated_low_is_not_recommended_to_them(rule):
    table = clicks().assign(rating=np.arange(1680) % 5 + 1)
    nl.train(table, out="r", **QUICK | rule)
    run = nl.load("r")
    assert run.recommend(k=90).merge(table).empty
    assert nl.evaluate(run) == pytest.approx(run.result["test"])

    history = pd.DataFrame(
        {"user": ["a", "a", "b"], "item": ["i1", "i4", "i2"], "rating": [5, 1, 1]}
    )
    with pytest.raises(nl.UserError, match="'b'"):
        run.recommend(history=history, min_rating=3)
    lists = run.recommend(history=history, min_rating=3, k=90, unknown="popular")
    assert lists.groupby(["user_id", "source"]).size().to_dict() == {
        ("a", "history"): 88,
        ("b", "popular"): 89,
    }


def test_every_verb_on_a_saved_run_works_in_a_fresh_process(shop):
    code = "import sys; from nlgcl_recbole.cli import main; main(sys.argv[1:])"
    shown = python(code, "evaluate", shop.path, "--metrics=NDCG,MAP,MRR,GAUC,GiniIndex")
    assert f"{shop.result['test']['ndcg@10']:.4f}" in shown
    assert "u1" in python(code, "recommend", shop.path, "--users=u1")
    assert "i1" in python(code, "similar", shop.path, "--items=i1")
    python(code, "export", shop.path, "--out=exported")
    assert any(Path("exported").iterdir())
