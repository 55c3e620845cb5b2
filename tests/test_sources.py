"""What may be given as data: several files, folders, pipes, splits and tables in memory."""

import io
import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp

import nlgcl_recbole as nl
from helpers import QUICK, clicks, command, pairs_of
from nlgcl_recbole.cli import main
from nlgcl_recbole.data.readers.rows import LoadReport, read_interactions
from nlgcl_recbole.settings.schema import TableSettings
from test_cases import split

TABLE = clicks(20, 25, 10).map(lambda name: name[1:]).sample(frac=1, random_state=0)
TRAIN, VALID, TEST = TABLE[:160], TABLE[160:180], TABLE[180:]


def rows(table):
    return set(table.iloc[:, :2].itertuples(index=False))


def read(data, **settings):
    return rows(read_interactions(data, TableSettings(**settings), LoadReport()))


def write(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            Path(name).write_text(content)
        elif name.endswith(".parquet"):
            content.to_parquet(name, index=False)
        else:
            content.to_csv(name, index=False, sep="\t" if name.endswith(".tsv") else ",")


def pipe_in(monkeypatch, content):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))


def test_several_files_a_glob_and_a_folder():
    write(
        {
            "log/01.csv": TRAIN,
            "log/log.csv": TRAIN[:1],
            "log/02.csv.gz": VALID,
            "log/03.csv": "",
            "log/_SUCCESS": "",
        }
    )
    write({"log/march/04.parquet": TEST.astype(int).assign(note=1), "log/README.txt": "Notes"})
    listed = ["log/01.csv", Path("log/02.csv.gz"), "log/march"]
    for data in ("log", "log/*", "log/**/0*", listed, [TRAIN, "log/0[23]*", TEST]):
        assert read(data) == rows(TABLE)
    write({"log/05.csv": 'user_id,item_id\n1,2\n3,"4\n5"\n'})
    with pytest.raises(nl.UserError, match=r"05\.csv, line 3"):
        read("log/0*")
    with pytest.raises(nl.UserError, match=r"no file or folder log/\*\.tsv"):
        read("log/*.tsv")


def test_a_folder_of_different_logs_is_refused():
    write({"ml/ratings.csv": TRAIN.assign(rating=5), "ml/tags.csv": TEST.assign(tag="x")})
    with pytest.raises(nl.UserError, match=r"tags\.csv.*ratings\.csv.*--data"):
        read("ml")


def test_a_log_with_fewer_columns_is_another_log_unless_the_files_are_numbered():
    write({"b1/ratings.csv": TRAIN.assign(rating=5), "b1/to_read.csv": TEST})
    with pytest.raises(nl.UserError, match=r"to_read\.csv.*ratings\.csv.*--data"):
        read("b1")
    assert read("b1/*.csv") == rows(TRAIN) | rows(TEST)


def test_a_partition_is_a_column():
    pd.concat([TRAIN.assign(click=1), TEST.assign(click=0)]).to_parquet(
        "p", partition_cols=["click"]
    )
    write({"c/click=1/a.csv": TRAIN, "c/click=0/a.csv": TEST})
    assert read("p") == read("c") == rows(TRAIN)


@pytest.mark.parametrize("form", ["csv", "json", "parquet"])
def test_standard_input_and_a_pipe(monkeypatch, form):
    content = {
        "csv": TABLE.to_csv().encode(),
        "json": TABLE.to_json(orient="records", indent=1).encode(),
        "parquet": TABLE.to_parquet(),
    }[form]
    pipe_in(monkeypatch, content)
    assert read("-") == rows(TABLE)
    with pytest.raises(nl.UserError, match="only once"):
        read("-")
    out, into = os.pipe()
    with open(out), open(into, "wb") as file:  # noqa: PTH123
        file.write(content)
        file.close()
        assert read(f"/dev/fd/{out}") == rows(TABLE)


def lines(table, form):
    if form == "lightgcn":
        return "".join(f"{u} {' '.join(i)}\n" for u, i in table.groupby("user_id")["item_id"])
    return "".join(f"{user} {item} 1\n" for user, item in table.itertuples(index=False))


@pytest.mark.parametrize(
    "files",
    [
        {"train.csv": TRAIN, "valid.csv": VALID, "test.csv": TEST, "items.csv": "item_id\n1\n"},
        {"ab-test.train.tsv": TRAIN, "ab-test.dev.tsv": VALID, "ab-test.test.tsv": TEST},
        {"trainset.csv": TRAIN, "eval.csv": VALID, "testData.csv": TEST},
        {"trn.csv": TRAIN, "vali.csv": VALID, "tst.csv": TEST},
        {"train_data.csv.gz": TRAIN, "val_data.parquet": VALID, "test_data.csv": TEST},
        {
            "train/a.csv": TRAIN[:9],
            "train/b.csv": TRAIN[9:],
            "dev/a.csv": VALID,
            "test/a.csv": TEST,
        },
        {f"train-0000{n}-of-00002.parquet": TRAIN[n::2] for n in (0, 1)}
        | {"validation.parquet": VALID, "test.parquet": TEST},
        *(
            {
                f"{n}.txt": lines(t, form)
                for n, t in (("train", TRAIN), ("valid", VALID), ("test", TEST))
            }
            for form in ("lightgcn", "selfrec")
        ),
    ],
)
def test_a_given_split_in_any_format(files):
    write({f"s/{name}": content for name, content in files.items()})
    assert split(Path("s")) == [rows(TRAIN), rows(VALID), rows(TEST)]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"train.csv": TRAIN, "valid.csv": VALID}, "no file for test"),
        ({"train.csv": TRAIN, "held-out.csv": TEST}, "no file for test"),
        ({"train.csv": TRAIN, "test.csv": TEST, "test_negative.csv": VALID}, "keep one"),
        ({f"u{n}.{part}.csv": TABLE for n in (1, 2) for part in ("train", "test")}, "keep one"),
        ({f"{part}_{n}.csv": TABLE for n in (1, 2) for part in ("train", "test")}, "folds"),
        ({"train.txt": "0 1 2\n1 2 3\n", "test.txt": "0 3\n"}, "--columns user,items"),
        ({"train.txt": "0 1 1\n0 2\n1 2 1\n", "test.txt": "0 3 1\n"}, "--columns user,items"),
    ],
)
def test_a_doubtful_split_is_refused(files, message):
    write({f"s/{name}": content for name, content in files.items()})
    with pytest.raises(nl.UserError, match=message):
        split(Path("s"))


def test_a_tuple_is_a_given_split():
    assert split((TRAIN, pl.from_pandas(VALID), pa.table(TEST))) == list(
        map(rows, (TRAIN, VALID, TEST))
    )
    write({"jan.csv": TRAIN, "feb.csv": TEST})
    with pytest.raises(nl.UserError, match="give a list"):
        split(("jan.csv", "feb.csv"))


def test_tables_in_memory():
    polars, numbers = pl.from_pandas(TABLE), TABLE.astype(int)
    matrix = sp.coo_array(([1] * 200 + [0], [np.append(numbers[c], 30) for c in numbers]))
    by_user = TABLE.groupby("user_id")["item_id"].agg(list).to_dict()
    tables = [polars, polars.lazy(), polars.cast(pl.Categorical), pa.table(TABLE)]
    tables += [pa.table(TABLE).to_reader(), pa.record_batch(numbers), matrix, sp.dok_matrix(matrix)]
    tables += [TABLE.set_index("user_id"), TABLE.set_index(["user_id", "item_id"])]
    tables += [TABLE.groupby(["user_id", "item_id"]).size(), TABLE.set_index("user_id")["item_id"]]
    tables += [by_user, {user: dict.fromkeys(items, 5) for user, items in by_user.items()}]
    tables += [
        TABLE.to_dict(),
        TABLE.to_dict("list"),
        numbers.astype("Int64"),
        numbers.astype("float32"),
    ]
    tables += [numbers.astype("category"), TABLE.astype(object).astype("category")]
    assert [read(table) for table in tables] == [rows(TABLE)] * len(tables)


@pytest.mark.parametrize(
    "data",
    [
        *(7, b"t.csv", "", [], (), (TABLE,), [(1, 2)], {1, 2}, np.eye(3), object(), pd.DataFrame),
        *({"train": TRAIN, "test": TEST}, {"u": [["a"]]}, {"user": [1, 2], "item": [1]}, {}),
        *(pl.Series([1]), pd.DataFrame(), pd.DataFrame({"user": [1], "item": [["a", "b"]]})),
    ],
    ids=lambda data: type(data).__name__,
)
def test_anything_else_is_a_user_error(data):
    with pytest.raises(nl.UserError):
        nl.train(data, **QUICK)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="no device that is always full")
def test_a_full_disk_under_the_printed_metrics_is_one_line(shop, monkeypatch, capsys):
    with open("/dev/full", "wb", buffering=0) as full, pytest.raises(SystemExit, match="2"):  # noqa: PTH123
        monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(full))
        main(["evaluate", str(shop.path)])
    assert "Error: Cannot write the output" in capsys.readouterr().err


def test_a_run_remembers_its_files_and_asks_again_for_a_pipe(monkeypatch):
    write({"day1.csv": TRAIN, "day2.csv": VALID, "extra.csv": TEST})
    words = "train", "--epochs=1", "--out"
    assert command(*words, "r", "--data", "day*.csv", "--data", "extra.csv").code == 0
    assert pairs_of(nl.load("r")) == rows(TABLE)
    write({"day3.csv": clicks()})
    assert "finished already" in command(*words, "r", "--resume").err

    pipe_in(monkeypatch, TABLE.to_csv().encode())
    assert command(*words, "piped", "--data", "-").code == 0
    assert "pass it again" in command(*words, "piped", "--resume").err
    pipe_in(monkeypatch, TABLE.to_csv().encode())
    assert "finished already" in command(*words, "piped", "--resume", "--data", "-").err
