"""The id lists, tables and other arguments that a saved run takes."""

import io
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

import nlgcl_recbole as nl
from helpers import QUICK, ROOT, clicks, command
from nlgcl_recbole.ops.numba.runtime import Workers

THREE = ["i1", "i2", "i3"]


def printed(done):
    assert done.code == 0, done.err
    return pd.read_csv(io.StringIO(done.out), dtype=str, keep_default_na=False)


def denied(run, *words):
    """The items that the command leaves out, and what it says."""
    done = command(
        "recommend", run.path, "--users", run.users[0], "-k999", "--exclude=none", *words
    )
    return sorted(set(run.items) - set(printed(done)["item_id"])), done.err


def denied_by(run, deny):
    left = run.recommend(run.users[0], 999, exclude="none", deny=deny)["item_id"]
    return sorted(set(run.items) - set(left))


def renamed(run, users=None, items=None):
    """A run that holds these ids verbatim."""
    users, items = users or run.users, items or run.items
    return nl.Run(replace(run.model, users=users, items=items), run.result, None)


@pytest.fixture(scope="module")
def numbered(shop):
    return renamed(shop, [name[1:] for name in shop.users], [name[1:] for name in shop.items])


@pytest.mark.parametrize(
    "texts",
    [
        ["i1", "i2,i3"],
        ["i1\ni2\r\ni3\n"],
        ["i1 , i2,\n\n i3 "],
        ["one.txt", "i2", "rest.ndjson"],
        ["one.txt,rest.ndjson"],
        ["part-*.csv"],
    ],
)
def test_every_use_of_a_flag_and_every_line_counts(shop, texts):
    Path("one.txt").write_text("i1 \n")
    Path("rest.ndjson").write_text('{"item_id": "i2", "why": "x"}\n{"item_id": "i3", "why": "y"}\n')
    for name in THREE:
        Path(f"part-{name}.csv").write_text(f"item_id,name\n{name},x\n")

    def each(flag):
        return [word for text in texts for word in (flag, text)]

    assert denied(shop, *each("--deny"))[0] == THREE
    assert sorted(set(shop.items) - set(denied(shop, *each("--allow"))[0])) == THREE
    assert (
        printed(command("similar", shop.path, "-k1", *each("--items")))["item_id"]
        .sort_values()
        .tolist()
        == THREE
    )


def test_users_keep_the_order_in_which_they_are_given(shop):
    Path("users.txt").write_text("u3\nu1\n")
    done = command(
        "recommend", shop.path, "-k1", "--users=u9", "--users=users.txt", "--users=u2,u3"
    )
    assert printed(done)["user_id"].tolist() == ["u9", "u3", "u1", "u2"]


def test_a_pipe_and_standard_input_are_lists_too(shop, monkeypatch):
    reader, writer = os.pipe()
    os.write(writer, b"i1\ni2\n")
    os.close(writer)
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"i3\n")))
    assert denied(shop, "--deny", f"/dev/fd/{reader}", "--deny", "-")[0] == THREE
    os.close(reader)
    for again in ("-", "/dev/stdin"):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"i3\n")))
        assert "only once" in command("recommend", shop.path, "--allow=-", "--deny", again).err


def test_the_command_says_how_many_ids_matched(shop):
    Path("gone.txt").write_text("x\ny\n")
    Path("empty.txt").touch()
    items, said = denied(shop, "--deny=i1,i2,z", "--deny=gone.txt", "--deny=empty.txt")
    assert items == ["i1", "i2"]
    for words in ("--users: 1 of 1", "--deny: 2 of 3", "gone.txt: 0 of 2", "empty.txt: 0 of 0"):
        assert f"{words} ids matched" in said


def test_python_says_so_too_except_for_plain_users(shop, capsys):
    shop.recommend(["u1", "nobody"], unknown="popular"), shop.recommend("u1"), shop.similar(["i1"])
    assert not capsys.readouterr().err
    shop.recommend(["u1"], deny=["i1", "x"])
    assert capsys.readouterr().err == "--deny: 1 of 2 ids matched. Unknown: 'x'\n"


@pytest.mark.parametrize("flag", ["--deny", "--allow", "--users"])
@pytest.mark.parametrize(
    "text",
    [
        "absent.ods",
        "deny.tx",
        "lists/deny",
        "i1,absent.txt",
        "*.csv",
        " ",
        "i1 i2 u1 u2",
        "[i1,u1]",
        '"i1,i2,u1,u2',
    ],
)
def test_what_is_neither_a_file_nor_ids_is_refused(shop, flag, text):
    done = command("recommend", shop.path, "--unknown=popular", flag, text)
    assert done.code == 2 and flag in done.err and not done.out


@pytest.mark.parametrize(
    "entry", ["- i1", "'i1',", '="i1"', "\u201ci1\u201d", "i1\uff0ci2", "0\ti1\tgreen", "x i1 i2"]
)
def test_a_filter_is_refused_wherever_an_unknown_entry_holds_an_id(shop, entry):
    Path("lines.txt").write_text(f"i3\n{entry}\n", "utf-8")
    (table := pd.DataFrame({"item_id": ["i3", entry], "why": "x"})).to_parquet("cells.parquet")
    for ids in (f"i3\n{entry}", "lines.txt", "cells.parquet", ["i3", entry], table):
        for flag in ("allow", "deny"):
            with pytest.raises(nl.UserError, match="holds one"):
                shop.recommend("u1", **{flag: ids})
    left = shop.recommend("u1", 99, exclude="none", deny="lines.txt", columns="item")["item_id"]
    assert set(shop.items) - set(left) == {"i3"}


def test_unknown_ids_that_only_resemble_known_ones_are_passed_over(shop, numbered):
    assert denied_by(numbered, ["sku-1", "old item 2", "3.5", "11"]) == ["11"]
    films = renamed(shop, items=["Up", "Alien", "Heat, The", *shop.items[3:]])
    assert denied_by(films, ["Alien 3", "Up, Up and Away", "Up"]) == ["Up"]


def test_a_mask_or_a_list_for_each_user_is_no_filter(shop):
    mask = pd.Series([True, False], pd.Index(["i1", "i2"], name="item_id"))
    for deny in (True, mask, mask.to_numpy(), pa.array([True, False]), {"u1": ["i1"]}):
        with pytest.raises(nl.UserError, match=r"mask|for everyone"):
            denied_by(shop, deny)
    assert denied_by(shop, {"i1": ["recalled", "old"]}) == ["i1"]


@pytest.mark.parametrize("text", ["recalled", "recalled.tx", "lists/recalled"])
def test_a_name_that_is_nearly_a_file_is_refused_whatever_the_ids_look_like(shop, text):
    run = renamed(shop, items=["AC/DC", "shop.com", *shop.items[2:]])
    assert denied_by(run, text) == []
    Path("recalled.txt").touch()
    Path("lists").mkdir()
    with pytest.raises(nl.UserError, match="no file"):
        denied_by(run, text)


def test_ids_that_look_like_files_stay_ids(shop):
    run = renamed(shop, items=["a.txt", "docs/b", "c,d", *shop.items[3:]])
    Path("a.txt").write_text(shop.items[5])
    assert denied_by(run, "a.txt\nc,d\ndocs/b,docs/gone") == ["a.txt", "c,d", "docs/b"]
    assert denied_by(run, [Path("a.txt"), "c,d"]) == ["c,d", shop.items[5]]
    with pytest.raises(nl.UserError, match="Path"):
        denied_by(shop, ["a.txt"])


@pytest.mark.parametrize("content", ["x\ny\n", "", "item_id\n"])
def test_an_allow_list_that_matches_nothing_leaves_the_earlier_output(shop, content):
    shop.recommend(out="top.csv")
    before = Path("top.csv").read_bytes()
    Path("stock.txt").write_text(content)
    done = command("recommend", shop.path, "--allow=stock.txt", "--out=top.csv")
    assert done.code == 2 and "none of the allowed" in done.err
    assert Path("top.csv").read_bytes() == before


def test_a_deny_table_in_a_text_file_and_one_in_another_code_page():
    table = pd.read_csv(ROOT / "tests/cases/time-iso.csv").replace("tea-04", "thé-01")
    run = nl.train(table, out="r", **QUICK)
    assert denied(run, "--deny", ROOT / "tests/cases/deny-table.txt")[0] == [
        "tea-01",
        "tea-02",
        "tea-03",
    ]
    words = "--deny", ROOT / "tests/cases/deny-cp1252.txt"
    for verb in ("recommend", "similar"):
        done = command(verb, "r", *words)
        assert done.code == 2 and "--encoding" in done.err and not done.out
    assert denied(run, *words, "--encoding=cp1252")[0] == ["thé-01", "toy-03"]
    neighbours = printed(command("similar", "r", "-k99", *words, "--encoding=cp1252"))
    assert set(run.items) - set(neighbours["similar_item_id"]) == {"thé-01", "toy-03"}


def test_several_histories_and_several_test_files_are_read_as_one(shop):
    table = clicks(seed=1)[:40]
    table[::2].to_csv("a.csv", index=False)
    table[1::2].to_parquet("b.parquet")
    table.to_csv("all.tsv", sep="\t", index=False, header=False)
    for verb, flag in (("recommend", "--history"), ("evaluate", "--data")):
        parts = command(verb, shop.path, flag, "a.csv", flag, "b.parquet")
        whole = command(verb, shop.path, flag, "all.tsv", "--columns=user,item")
        assert parts.code == 0 and sorted(parts.out.split()) == sorted(whole.out.split())
        assert parts.out != command(verb, shop.path, flag, "b.parquet").out


def test_columns_describes_the_file_that_it_can_describe(shop):
    Path("h.txt").write_text("u0::i9\n")
    Path("deny.csv").write_text("name,item_id\nx,i1\n")
    words = "--history=h.txt --columns=user,item --field_separator=:: --deny=deny.csv"
    assert denied(shop, *words.split())[0] == ["i1"]
    Path("h.csv").write_text("user,item\nu0,i9\n")
    Path("users.txt").write_text(shop.users[0])
    Path("bare.csv").write_text("i1,x\ni2,y\n")
    words = ["--history=h.csv", "--users=users.txt", "--deny=bare.csv"]
    assert "--columns item,_" in command("recommend", shop.path, *words).err
    assert denied(shop, *words, "--columns=item,_")[0] == ["i1", "i2"]


@pytest.mark.parametrize(
    "make",
    [
        set,
        iter,
        np.array,
        lambda ids: np.array(ids, np.float32),
        lambda ids: [f" {i}.0" for i in ids],
        lambda ids: [*ids, None, np.nan],
        lambda ids: dict.fromkeys(ids, "why"),
        pd.Index,
        lambda ids: pd.Series([*ids, None]),
        lambda ids: pd.DataFrame({"price": 1.5, "item_id": ids}),
        lambda ids: pd.DataFrame({"price": 1.5, "item_id": ids}).set_index("item_id"),
        pa.array,
        lambda ids: pa.chunked_array([ids[:1], ids[1:]]),
        lambda ids: pa.table({"name": list("abc"), "item_id": ids}),
        lambda ids: pytest.importorskip("polars").Series(ids),
        lambda ids: pytest.importorskip("polars").DataFrame({"name": list("abc"), "item_id": ids}),
        lambda ids: sp.coo_array(([1, 1, 1], ([0, 0, 5], ids))),
    ],
)
def test_ids_come_in_any_column_or_table(numbered, make):
    assert denied_by(numbered, make([11, 22, 33])) == ["11", "22", "33"]


@pytest.mark.parametrize(
    "make",
    [
        pa.table,
        lambda t: t.set_index("user_id"),
        lambda t: t.astype(float),
        lambda t: [t[:9], t[9:]],
        lambda t: pytest.importorskip("polars").from_arrow(pa.table(t)),
        lambda t: sp.csr_matrix((np.ones(len(t)), (t["user_id"], t["item_id"]))),
        lambda t: t.groupby("user_id")["item_id"].agg(list).to_dict(),
    ],
)
def test_pairs_come_in_any_table(numbered, make):
    table = clicks(seed=1)[:42].map(lambda name: int(name[1:]))
    assert_frame_equal(numbered.recommend(history=make(table)), numbered.recommend(history=table))
    assert nl.evaluate(numbered, make(table)) == nl.evaluate(numbered, table)


JUNK = [object(), len, -1, 2.5, b"\xff", [[1]], [object()], {1: object()}, np.ones((2, 2)), "\0"]
JUNK += [np.array(0), pd.DataFrame(), pd.Series([[1]]), pa.array([[1]])]


@pytest.mark.parametrize(
    ("verb", "keys"),
    [
        ("recommend", "users k exclude history allow unknown out threads encoding nonsense"),
        ("similar", "items k allow out threads nonsense"),
        ("evaluate", "run data per_user metrics topk threads nonsense"),
        ("load", "path threads"),
        ("export", "overwrite"),
    ],
)
def test_anything_else_is_a_user_error(shop, verb, keys):
    call = getattr(shop, verb, None) or getattr(nl, verb)
    base = {"evaluate": {"run": shop}, "load": {"path": shop.path}, "export": {"out": "v"}}
    for key in keys.split():
        for value in JUNK:
            with pytest.raises(nl.UserError):
                call(**base.get(verb, {}) | {key: value})
    assert not list(Path().iterdir())


@pytest.mark.parametrize("verb", ["recommend", "similar", "evaluate"])
def test_threads_is_a_keyword(shop, verb, monkeypatch):
    used, run = set(), Workers._run
    monkeypatch.setattr(Workers, "_run", lambda w, *a: used.add(w.threads) or run(w, *a))
    for threads in (37, 1):
        used.clear()
        getattr(shop, verb, lambda **k: nl.evaluate(shop, **k))(threads=threads)
        # The blend's threads each rank their own users on one.
        assert max(used) == threads and used <= {1, threads}


def test_a_float_id_is_found_by_either_spelling_and_either_way_in():
    by_path = nl.train(ROOT / "tests/cases/float-ids.csv", out="r", **QUICK)
    by_frame = nl.train(pd.read_csv(ROOT / "tests/cases/float-ids.csv"), **QUICK)
    wanted = by_path.recommend("12001")
    assert set(wanted["user_id"]) == {"12001"}
    for user in ("12001.0", 12001, 12001.0, " 12001"):
        assert_frame_equal(by_path.recommend(user), wanted)
        assert_frame_equal(by_frame.recommend([user]), wanted)
    assert len(printed(command("recommend", "r", "--users=12001.0"))) == 10


SPELLINGS = st.sampled_from(["{}", "{}.0", " {}", "{}.0 "])


@given(SPELLINGS, SPELLINGS)
def test_a_run_that_holds_ids_verbatim_is_asked_in_any_spelling(numbered, stored, asked):
    run = renamed(
        numbered, *([stored.format(i) for i in ids] for ids in (numbered.users, numbered.items))
    )

    def lists(run, spell):
        history = pd.DataFrame({"user": [spell(7), spell(500)], "item": [spell(1), spell(2)]})
        return (
            run.recommend([spell(7)], deny=spell(4), k=90),
            run.recommend(history=history, k=90)[:50],
            run.similar(spell(3), allow=[spell(4), spell(5)]),
        )

    for found, wanted in zip(lists(run, asked.format), lists(numbered, str), strict=True):
        for column in wanted.columns[:2]:
            wanted[column] = wanted[column].map(stored.format)
        assert_frame_equal(found, wanted)


def test_a_denied_id_is_denied_in_each_spelling_that_the_run_holds(shop):
    run = renamed(shop, items=["7 ", "7", "7.0", "07", *shop.items[4:]])
    assert denied_by(run, "7") == denied_by(run, ["7 "]) == ["7", "7 ", "7.0"]


@pytest.mark.parametrize(("column", "no"), [("label", 0), ("quantity", -1)])
def test_exclude_all_leaves_out_the_rows_that_say_no(column, no):
    table = clicks().assign(**{column: np.where(np.arange(1680) % 4, 1, no)})
    nl.train(table, out="r", **QUICK)
    run = nl.load("r")
    assert run.recommend(k=90).merge(table).empty
    assert len(run.recommend(k=90, exclude="train").merge(table[table[column] == no])) == 420
    history = pd.DataFrame({"user": "new", "item": ["i1", "i4"], column: [1, no]})
    assert set(run.items) - set(run.recommend(history=history, k=90)["item_id"]) == {"i1", "i4"}


def test_exclude_all_covers_a_user_whom_the_k_core_removed():
    rare = pd.DataFrame({"user_id": ["x", "x", "x"], "item_id": ["i1", "i2", "new"]})
    table = pd.concat([rare, clicks(), clicks()[:20]])
    run = nl.train(table, min_interactions=3, **QUICK)
    lists = run.recommend(["x"], 99, unknown="popular")
    assert sorted(set(run.items) - set(lists["item_id"])) == ["i1", "i2"]
    assert "x" not in run.users and not run.model.ruled_out.pairs.nnz


def test_exclude_all_covers_a_user_whose_every_row_says_no():
    refusals = pd.DataFrame({"user_id": ["x", "x", "y", "z"], "item_id": ["i1", "i2", "i3", "new"]})
    nl.train(pd.concat([refusals.assign(label=0), clicks().assign(label=1)]), out="r", **QUICK)
    run = nl.load("r")

    def left_out(user, **options):
        lists = run.recommend([user], 99, unknown="popular", **options)
        return sorted(set(run.items) - set(lists["item_id"]))

    assert [left_out(user) for user in "xyzw"] == [["i1", "i2"], ["i3"], [], []]
    assert left_out("y", history={"y": ["i5"]}) == ["i3", "i5"]
    assert left_out("x", exclude="train") == [] and "x" not in run.users


def test_a_sheet_is_refused_where_no_list_is_a_workbook(shop):
    Path("deny.txt").write_text("i1\n")
    for verb in (shop.recommend, shop.similar):
        with pytest.raises(nl.UserError, match="sheet"):
            verb(deny=Path("deny.txt"), sheet="Recalled")
