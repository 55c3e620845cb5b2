"""Files as people save them."""

import bz2
import csv
import gzip
import io
import json
import lzma
import uuid
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nlgcl_recbole as nl
from nlgcl_recbole.data.interactions import Account, Request, read_interactions
from nlgcl_recbole.host.schema import TableSettings

PAIRS = [
    ("007", "7"),
    ("7", "007"),
    ("NA", "null"),
    ("[PAD]", "9223372036854775808"),
    ("Zoë Müller", "café crème"),
    ("1e3", "1.50"),
]
FRAME = pd.DataFrame(PAIRS, columns=["user_id", "item_id"])
CLEAN = FRAME.to_csv(index=False, lineterminator="\n")


def read(content, name="t.csv", request=None, **settings):
    if not isinstance(content, pd.DataFrame | Path):
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
        content = Path(name)
    return read_interactions(content, TableSettings(**settings), Account(), request)


def pairs(*arguments, **settings):
    table = read(*arguments, **settings)
    return list(zip(table["user"], table["item"], strict=True))


def with_header(header):
    return CLEAN.replace("user_id,item_id", header)


SAVED_AS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "spaces after commas": CLEAN.replace(",", ", "),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "windows code page": CLEAN.encode("cp1252"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "quoted": FRAME.to_csv(index=False, quoting=csv.QUOTE_ALL),
    "empty rows": "\n" + CLEAN.replace("\nNA", "\n\n,\n  \nNA") + ",\n\n",
    "title": "Clicks, March 2026, all shops\n\n" + CLEAN,
    "excel's separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "a title that names columns": "Group by:,User,Item\n" + FRAME.assign(n=1).to_csv(index=False),
    "a comma in the header": FRAME.assign(**{"Price, EUR": "1,5"}).to_csv(index=False, sep=";"),
    "a wrapped header": FRAME.assign(**{"Unit\nprice": 1}).to_csv(index=False),
    "a long review": FRAME.assign(review="a, " * 70_000).to_csv(index=False),
    "spaces and quotes": "".join(
        f'{row.replace(",", ", ")}, "x, y"\n' for row in CLEAN.split("\n")[:-1]
    ),
    "quotes as text in tsv": FRAME.assign(title=['"Best', "a", '27"', "b", "c", "d"]).to_csv(
        index=False, sep="\t", quoting=csv.QUOTE_NONE
    ),
    "quoted tsv": FRAME.assign(note="a\tb\nc").to_csv(index=False, sep="\t", quoting=csv.QUOTE_ALL),
    "another header": with_header(" User ID ,ITEM-ID"),
    "repeated header": CLEAN.replace("\nNA", "\nuser_id,item_id\nNA"),
    "extra columns": FRAME.assign(note='a, "b"\nc').iloc[:, ::-1].to_csv(),
    "atomic": with_header("user_id:token,item_id:token").replace(",", "\t"),
    "movielens": FRAME.set_axis(["userId", "movieId"], axis=1)
    .assign(rating=0.5, timestamp=9)
    .to_csv(index=False),
    "yelp": FRAME.rename(columns={"item_id": "business_id"})
    .assign(review_id="r", stars=1, useful=0, date="2020-01-01")
    .to_csv(index=False),
}


@pytest.mark.parametrize("how", SAVED_AS)
def test_text_gives_the_clean_files_pairs(how):
    assert pairs(SAVED_AS[how]) == PAIRS


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_compressed_text(suffix, module):
    packed = module.compress(CLEAN.encode())
    assert pairs(packed, f"t.csv.{suffix}") == PAIRS
    with pytest.raises(nl.UserError, match="Cannot read"):
        read(packed[:-12], f"t.csv.{suffix}")


def test_other_formats():
    FRAME.to_parquet("t.parquet")
    FRAME.to_json("t.jsonl", orient="records", lines=True)
    with pd.ExcelWriter("t.xlsx", engine="xlsxwriter") as book:
        pd.DataFrame({"notes": ["none"]}).to_excel(book, sheet_name="about")
        FRAME.to_excel(book, sheet_name="data", startrow=2, index=False)
    with ZipFile("t.zip", "w") as zipped:
        zipped.mkdir("export")
        zipped.writestr("export/t.csv", CLEAN)
    for source in (*map(Path, ("t.parquet", "t.jsonl", "t.xlsx", "t.zip")), FRAME):
        assert pairs(source) == PAIRS
    assert pairs(FRAME.astype("category")) == PAIRS


def test_numbers_as_ids_keep_every_digit():
    table = pd.DataFrame({"user": [2**63 - 1, 2**63 - 2], "item": [7.0, 8.0]})
    wanted = [(str(2**63 - 1), "7"), (str(2**63 - 2), "8")]
    table.to_parquet("t.parquet")
    lines = "\n".join(json.dumps({"user": int(u), "item": int(i)}) for u, i in wanted)
    assert pairs(table) == pairs(Path("t.parquet")) == pairs(lines, "t.jsonl") == wanted
    rounded = ("9.22337E+18", "9,22337E+18", "1E+18", "1.23E+08", "9.223372036854776e+18")
    for spoilt in (table.astype(float), *(f"user;item\n{n};7\n" for n in rounded)):
        with pytest.raises(nl.UserError, match="Save ids as text"):
            read(spoilt)


ids = st.text(st.characters(exclude_categories=["Cc", "Cs"]), min_size=1, max_size=8).filter(
    lambda text: text.strip() and text not in ("user_id", "item_id")
)


@given(
    st.lists(st.tuples(ids, ids), min_size=1, max_size=8),
    st.sampled_from(",;\t"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_any_ids_come_back_exactly(rows, separator, encoding, quoting):
    writer = csv.writer(text := io.StringIO(), delimiter=separator, quoting=quoting)
    writer.writerows([("user_id", "item_id"), *rows])
    assert pairs(text.getvalue().encode(encoding)) == rows


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,2\n3,4\n", r"'1', '2'.*--user_col.*no header"),
        ("who,what\na,b\n", r"'who', 'what'.*--user_col"),
        ("user_id,customer_id,item_id\na,b,c\n", r"'user_id', 'customer_id'.*--user_col"),
        ("title\n\nuser,item\na,b\n\nc,d,e\n", "line 6: 3 fields"),
        ("user,item,x\na,b,c\nd\n", "line 3: 1 field"),
        ('user,item\na,b\nc,"d\ne,f\n', "line 3: a quote"),
        ('user,item\na,"b\nc,d"\n', "line 2.*stray quote"),
        ("user,item,rating\na,b,0\nc,d,5\n", "--min_rating"),
        ("user,item,rating\na,b,-1\nc,d,5\n", "--min_rating"),
        ("user,item,click\na,b,1\nc,d,maybe\n", "line 3.*not a number"),
        ("user,item,clicked\na,b,WAHR\nc,d,FALSCH\n", "line 2.*--label_col none"),
        ("user,item,label\na,b,good\nc,d,bad\n", "line 2.*--label_col none"),
        ("user,item\na,b\n".encode("utf-16-le"), "--encoding utf-16-le"),
    ],
)
def test_a_doubtful_file_gets_a_message_that_names_the_cause(text, message):
    with pytest.raises(nl.UserError, match=message):
        read(text)


@pytest.mark.parametrize("name", ["t.parquet", "t.xlsx", "t.jsonl", "t.csv.gz", "t.zip"])
def test_a_file_that_is_not_what_its_name_says(name):
    with pytest.raises(nl.UserError, match=name):
        read(CLEAN, name)


def test_flags_settle_the_columns():
    text = "who,what,user_id,grade\na,b,x,2\nc,d,y,4\n"
    chosen = {"user_col": "WHO", "item_col": "what", "rating_col": "grade", "min_rating": 3}
    assert pairs(text, **chosen) == [("c", "d")]


@pytest.mark.parametrize("values", [("0", "1"), ("False", "True"), ("0.0", "3"), ("no", "yes")])
@pytest.mark.parametrize("column", ["click", "Clicked"])
def test_a_zero_is_no_click(column, values):
    assert pairs(f"user,item,{column}\na,b,{values[0]}\nc,d,{values[1]}\n") == [("c", "d")]


def test_every_dropped_row_is_accounted_for():
    Path("t.csv").write_text("user;item;rating\na;b;4,5\n;b;5\nc;d;2\ne;f;\ng;h;0\n")
    account = Account()
    assert len(read_interactions(Path("t.csv"), TableSettings(min_rating=3), account)) == 1
    assert account.rows == 5
    assert account.dropped == {"no user or no item id": 1, "no rating": 1, "rating below 3": 2}


@pytest.mark.parametrize(
    ("times", "settings"),
    [
        (["9", "10", "11"], {}),
        (["1700000000.0001", "1700000000.0002", "1700000001"], {}),
        (["2024-01-31", "2024-02-01 08:00:00.000000001", "2024-02-01T08:00:00.000000002"], {}),
        (["2024-01-01T12:00+05:00", "2024-01-01T08:00Z", "2024-01-01T04:00-05:00"], {}),
        (["02/01/2024", "31/01/2024", "01/02/2024"], {}),
        (["1/2/2024 9:00", "1/31/2024 10:00", "2/1/2024 8:00"], {}),
        (["02/01/2024", "01/02/2024", "01/03/2024"], {"time_format": "%d/%m/%Y"}),
    ],
)
def test_times_keep_their_order(times, settings):
    text = "user,item,time\n" + "".join(f"a,b,{time}\n" for time in times)
    assert (np.diff(read(text, request=Request(time=True), **settings)["time"]) > 0).all()


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (["01/02/2024", "02/01/2024"], "line 2.*day first"),
        (["1", ""], "line 3.*missing"),
        (["23:00:00"], "has no date"),
    ],
)
def test_a_doubtful_time_is_refused(times, message):
    with pytest.raises(nl.UserError, match=message):
        read("user,item,time\n" + "".join(f"a,b,{t}\n" for t in times), request=Request(time=True))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16-le", "cp1250"])
def test_a_stated_encoding_is_used(encoding):
    mark = "\ufeff" * (encoding == "utf-16-le")
    content = f"{mark}user,item\nŁukasz,Dvořák\n".encode(encoding)
    assert pairs(content, encoding=encoding) == [("Łukasz", "Dvořák")]
    with pytest.raises(nl.UserError, match="Cannot read"):
        read(content, encoding="ascii")


def test_an_archive_of_two_tables_is_not_half_read():
    with ZipFile("t.zip", "w") as zipped:
        zipped.writestr("jan.csv", CLEAN)
        zipped.writestr("feb.csv", CLEAN)
    with pytest.raises(nl.UserError, match=r"'jan\.csv', 'feb\.csv'"):
        read(Path("t.zip"))


def test_uuids_in_parquet():
    name = uuid.UUID(int=7)
    users = pa.ExtensionArray.from_storage(pa.uuid(), pa.array([name.bytes], pa.binary(16)))
    pyarrow.parquet.write_table(pa.table({"user": users, "item": ["a"]}), "t.parquet")
    assert pairs(Path("t.parquet")) == [(str(name), "a")]
