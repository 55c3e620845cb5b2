"""What the verbs on a saved run may replace, and how they fail to write."""

import errno
import fcntl
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
import xlsxwriter

import nlgcl_recbole as nl
from helpers import QUICK, clicks, command, python
from nlgcl_recbole.serving import output
from nlgcl_recbole.serving.recommender import Recommender

VERBS = {"recommend": "--out", "similar": "--out", "evaluate": "--per_user"}
SUFFIXES = ["csv", "tsv", "parquet", "xlsx"]


def save(table, path):
    if path.suffix == ".parquet":
        table.to_parquet(path, index=False)
    elif path.suffix == ".xlsx":
        table.to_excel(path, index=False, engine="xlsxwriter")
    else:
        table.to_csv(path, index=False, sep="\t" if path.suffix == ".tsv" else ",")


def contents(folder="."):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_verb_replaces_only_its_own_kind_of_output(shop, suffix):
    save(clicks(), path := Path(f"clicks.{suffix}"))
    # Each verb meets the user's file, or else the output of the verb before.
    for verb, flag in VERBS.items():
        before, done = contents(), command(verb, shop.path, flag, path)
        assert done.code == 2 and "--overwrite" in done.err and contents() == before
        assert command(verb, shop.path, flag, path, "--overwrite").code == 0
        assert contents() != before
        assert command(verb, shop.path, flag, path).code == 0


def test_files_that_only_resemble_an_output_are_kept(shop):
    lists = shop.recommend(k=3)
    save(lists.assign(note="mine"), Path("annotated.csv"))
    save(lists[lists["rank"] != 2], Path("clicked.parquet"))
    save(pd.concat([lists[:6], lists[:6]]), Path("shown-twice.csv"))
    save(lists.assign(score=lists["rank"] % 2), Path("rated.tsv"))
    with pd.ExcelWriter("two.xlsx", engine="xlsxwriter") as book:
        for name in ("lists", "notes"):
            lists.to_excel(book, sheet_name=name, index=False)
    for suffix in SUFFIXES:
        Path(f"junk.{suffix}").write_bytes(b"\xff\x00" * 99)
    Path("link.csv").symlink_to("annotated.csv")
    before = contents()
    for path in before:
        with pytest.raises(nl.UserError, match="--overwrite"):
            shop.recommend(out=path)
    assert contents() == before


def test_an_empty_file_and_any_earlier_lists_are_replaced(shop):
    Path("top.csv").touch()
    for options in ({"users": []}, {"unknown": "popular"}, {"users": "u1"}):
        shop.recommend(out="top.csv", **options)
    assert len(pd.read_csv("top.csv")) == 10


def test_an_earlier_output_that_the_call_reads_is_kept(shop):
    shop.recommend("u1", out="lists/top.csv")
    before = contents()
    for options in ({"deny": "lists/top.csv"}, {"history": "lists", "min_rating": -9}):
        with pytest.raises(nl.UserError, match="is an input too"):
            shop.recommend(out="lists/top.csv", **options)
    assert contents() == before


def test_the_refusal_comes_before_the_work(shop, monkeypatch):
    clicks().to_csv("mine.csv")
    monkeypatch.delattr(Recommender, "recommend")
    for call in (
        lambda: shop.recommend(history="absent.csv", out="mine.csv"),
        lambda: nl.evaluate("absent", per_user="mine.csv"),
    ):
        with pytest.raises(nl.UserError, match="--overwrite"):
            call()


def own_embeddings(path):
    vectors = pa.FixedSizeListArray.from_arrays(np.ones(90 * 16, np.float32), 16)
    table = pa.table({"item_id": np.load("v/item_ids.npy"), "vector": vectors})
    pyarrow.parquet.write_table(table, path)


@pytest.mark.parametrize("is_alone", [True, False])
@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("items.parquet", lambda path: clicks().to_parquet(path)),
        ("items.parquet", own_embeddings),
        ("user_ids.npy", lambda path: np.save(path, np.arange(120))),
        ("item_vectors.npy", lambda path: np.save(path, np.ones((90, 16), np.float32))),
        ("item_ids.npy", lambda path: path.write_text("notes")),
    ],
)
def test_export_replaces_only_an_earlier_export(shop, name, write, is_alone):
    shop.export("v")
    shop.export("v")
    write(Path("v", name))
    for path in contents("v") if is_alone else ():
        if path.name != name:
            path.unlink()
    before, done = contents(), command("export", shop.path, "--out", "v")
    assert done.code == 2 and "--overwrite" in done.err and contents() == before
    assert command("export", shop.path, "--out", "v", "--overwrite").code == 0
    np.testing.assert_array_equal(np.load("v/item_vectors.npy"), shop.item_vectors)


def test_an_export_is_known_by_its_mark_or_by_its_arrays(shop):
    shop.export("unmarked")
    shutil.copytree("unmarked", "tables", ignore=shutil.ignore_patterns("*.npy"))
    for path in Path("unmarked").glob("*.parquet"):
        pyarrow.parquet.write_table(
            pyarrow.parquet.read_table(path).replace_schema_metadata(), path
        )
    shop.export("unmarked")
    shop.export("tables")
    assert list(contents("tables").values()) == list(contents("unmarked").values())


def test_a_full_disk_is_one_clear_line_and_loses_nothing(shop):
    """A limit on the size of files fails each write as a full disk does, early or late."""
    for suffix in SUFFIXES:
        shop.recommend("u1", out=f"top.{suffix}")
    shop.export("v")
    before = contents()
    code = """
import gc, os, resource, sys, nlgcl_recbole as nl
os.dup2(1, 2)
run = nl.load(sys.argv[1])
run.recommend()
calls = [lambda s=s: run.recommend(k=50, out="top." + s) for s in sys.argv[2:]]
calls += [lambda: run.recommend("u1", k=1, out="top.xlsx"), lambda: run.export("v")]
for size in (0, 3000):
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, -1))
    for call in calls:
        try:
            call()
        except nl.UserError as error:
            print(error)
        gc.collect()
"""
    lines = python(code, shop.path, *SUFFIXES).splitlines()
    assert len(lines) == 12 and all(line.startswith("Cannot write") for line in lines), lines
    assert contents() == before


def test_lists_too_long_for_a_sheet_are_refused_before_any_is_written(shop, monkeypatch):
    monkeypatch.setattr(output, "_SHEET_ROWS", 11)
    shop.recommend("u1", k=10, out="top.xlsx")
    monkeypatch.delattr(xlsxwriter, "Workbook")
    with pytest.raises(nl.UserError, match="CSV or Parquet"):
        shop.recommend("u1", k=11, out="top.xlsx")


def test_an_id_too_long_for_a_cell_is_not_cut_short(shop):
    with pytest.raises(nl.UserError, match="CSV or Parquet"):
        shop.recommend(["u1", "x" * 40_000], unknown="popular", out="top.xlsx")
    assert not list(Path().iterdir())


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP])
def test_a_file_system_without_locks_takes_a_run(shop, monkeypatch, code):
    def refuse(*_):
        raise OSError(code, os.strerror(code))

    shutil.copytree(shop.path, "r")
    monkeypatch.setattr(fcntl, "flock", refuse)
    for out in ("r", "new"):
        run = nl.train(clicks(30), out=out, overwrite=True, **QUICK | {"epochs": 1})
        assert nl.load(out).result == run.result
