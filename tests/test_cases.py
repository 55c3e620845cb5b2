"""Files in the shapes that people publish and export. "Whole" is 20 users, 25 items, 200 pairs."""

from functools import cache

import pandas as pd
import pytest
from python_calamine import CalamineWorkbook

import nlgcl_recbole as nl
from helpers import CASES, QUICK, command, loaded, pairs_of

WHOLE = 20, 25, 200


def split(case, **settings):
    """The ids of the train, valid and test pairs."""
    parts = loaded(CASES / case if isinstance(case, str) else case, **settings)[1]
    fields = parts[0].uid_field, parts[0].iid_field
    return [
        set(zip(*(part.id2token(f, part.inter_feat[f].numpy()) for f in fields), strict=True))
        for part in parts
    ]


def sheet(case, index):
    book = CalamineWorkbook.from_path(CASES / case)
    header, *rows = book.get_sheet_by_index(index, load_merged_cells=False).to_python()
    return pd.DataFrame(rows, columns=header)


def held(table, user, item):
    rows = table[[user, item]].itertuples(index=False)
    return {tuple(str(cell).removesuffix(".0") for cell in row) for row in rows if row[0]}


def counts(parts):
    pairs = set.union(*parts)
    return *(len(set(ids)) for ids in zip(*pairs, strict=True)), len(pairs)


@pytest.mark.parametrize(
    ("case", "settings", "wanted"),
    [
        ("anonymous-rows.csv", {"missing_ids": "drop"}, WHOLE),
        ("returns.xlsx", {}, (20, 25, 156)),
        ("is-recommended.csv", {"item_col": "app_id"}, (20, 25, 125)),
        ("clk.csv", {"item_col": "adgroup_id"}, (20, 25, 125)),
        ("stray-spaces.tsv", {}, WHOLE),
        ("latin-1-id.csv", {"min_rating": 0, "encoding": "latin-1"}, WHOLE),
        ("one-bad-byte.csv", {}, (150, 80, 1431)),
        ("u.data", {"columns": "user,item,rating,time"}, WHOLE),
        ("ratings.dat", {"columns": "user,item,rating,time", "split": "time"}, WHOLE),
        ("check-ins.txt", {"columns": "user,time,_,_,item", "split": "time"}, WHOLE),
        ("spark.parquet", {}, WHOLE),
        ("array.json", {}, WHOLE),
        ("frame.feather", {}, WHOLE),
        ("matrix.npz", {}, WHOLE),
        ("two-sheets.xlsx", {}, (20, 25, 156)),
        ("utc-suffix.csv", {"split": "time"}, WHOLE),
        ("parent-asin.csv", {}, WHOLE),
        ("backslash-quote.csv", {"min_rating": 0, "encoding": "latin-1"}, WHOLE),
    ],
)
def test_users_items_and_pairs(case, settings, wanted):
    assert counts(split(case, **settings)) == wanted


@pytest.mark.parametrize(
    ("words", "shown"),
    [
        ("u.data --user_col 1 --item_col 2", ["--columns"]),
        ("u.data", ["'5', '1', '1', '1614696811'", "--columns"]),
        ("ratings.dat", ["'5', '1', '1', '1614696811'", "--columns"]),
        ("anonymous-rows.csv", ["'NA'", "--missing_ids drop", "--missing_ids keep"]),
        ("backslash-quote.csv --min_rating 0", ["backslash", "--encoding"]),
        ("time-yy-mm-dd.csv --split time", ["--time_format"]),
        ("latin-1-id.csv --min_rating 0", ["line 43:", "--encoding"]),
    ],
)
def test_a_doubt_is_refused_with_its_flag(words, shown):
    case, *flags = words.split()
    done = command("train", "--data", CASES / case, *flags)
    assert done.code == 2 and [text for text in shown if text not in done.err] == []


@pytest.mark.parametrize(
    ("case", "settings", "item"),
    [
        ("one-bad-byte.csv", {}, "thé-05"),
        ("latin-1-id.csv", {"min_rating": 0, "encoding": "latin-1"}, "ç"),
    ],
)
def test_accents_stay(case, settings, item):
    assert any(item in name for _, name in split(case, **settings)[0])


@cache
def by_iso_time():
    return split("time-iso.csv", split="time")


@pytest.mark.parametrize(
    ("case", "settings"),
    [
        ("time-date-hhmmss.csv", {}),
        ("time-s-and-ms.csv", {}),
        ("time-yy-mm-dd.csv", {"time_format": "%y/%m/%d %H:%M"}),
    ],
)
def test_the_split_by_time_is_that_of_iso_times(case, settings):
    assert split(case, split="time", **settings) == by_iso_time()
    latest = pd.read_csv(CASES / "time-iso.csv").sort_values("timestamp").groupby("user_id").last()
    assert set(latest["item_id"].items()) <= by_iso_time()[2]


def test_given_splits():
    train, valid, test = split("lightgcn")
    assert (len(train | valid), len(test)) == (160, 38) and ("0", "8") in test
    assert list(map(len, split("split-csv"))) == [160, 20, 20]


def test_one_sheet():
    wanted = held(sheet("two-sheets.xlsx", 1), "Customer ID", "StockCode")
    assert set.union(*split("two-sheets.xlsx", sheet="Year 2")) == wanted


def test_both_spellings_of_a_float_id_find_the_user_by_either_way_in():
    path = CASES / "float-ids.csv"
    runs = nl.train(path, **QUICK), nl.train(pd.read_csv(path), **QUICK)
    assert pairs_of(runs[0]) == pairs_of(runs[1]) and "12001" in runs[0].users
    lists = [run.recommend(user, k=3) for run in runs for user in ("12001", "12001.0", 12001.0)]
    assert len({tuple(table["item_id"]) for table in lists}) == 1


@pytest.mark.parametrize(
    ("case", "user", "item"),
    [("clk.csv", "user", "adgroup_id"), ("returns.xlsx", "CustomerID", "StockCode")],
)
def test_no_pair_that_the_input_held_is_recommended(case, user, item):
    pairs = held(pd.read_csv(CASES / case) if case == "clk.csv" else sheet(case, 0), user, item)
    run = nl.train(CASES / case, item_col=item, **QUICK)
    listed = set(run.recommend(k=25)[["user_id", "item_id"]].itertuples(index=False))
    assert len(pairs) == 200 and listed and not listed & pairs
