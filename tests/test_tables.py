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

import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nlgcl_recbole as nl
from nlgcl_recbole.data.ids import as_id
from nlgcl_recbole.data.readers.rows import LoadReport, read_interactions
from nlgcl_recbole.settings.schema import TableSettings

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


def read(content, name="t.csv", **settings):
    if isinstance(content, str | bytes):
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
        content = Path(name)
    return read_interactions(content, TableSettings(**settings), LoadReport())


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
    "utf-32": CLEAN.encode("utf-32"),
    "double colons": CLEAN.replace(",", "::"),
    "spaces around cells": CLEAN.replace(",", " ,\t").replace("\n", "\xa0\n"),
    "a bad byte in an unused column": FRAME.assign(note="@")
    .to_csv()
    .encode()
    .replace(b"@", b"\x92"),
    "a bad byte in an unused name": FRAME.assign(**{"@": 1})
    .to_csv()
    .encode()
    .replace(b"@", b"\xe9"),
    "quotes behind backslashes": FRAME.assign(note='a "b", c').to_csv(
        doublequote=False, escapechar="\\"
    ),
    "a path that ends in a backslash": FRAME.assign(note="C:\\").to_csv(quoting=csv.QUOTE_ALL),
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
    lambda text: as_id(text) == text and text not in ("user_id", "item_id")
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
    assert pairs(text.getvalue().encode(encoding), missing_ids="keep") == rows


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,2\n3,4\n", r"'1', '2'.*--user_col.*--columns"),
        ("who,what\na,b\n", r"'who', 'what'.*--user_col"),
        ("user_id,customer_id,item_id\na,b,c\n", r"'user_id', 'customer_id'.*--user_col"),
        ("title\n\nuser,item\na,b\n\nc,d,e\n", "line 6: 3 fields"),
        ("user,item,x\na,b,c\nd\n", "line 3: 1 field"),
        ('user,item\na,b\nc,"d\ne,f\n', "line 3: a quote"),
        ('user,item\na,"b\nc,d"\n', "line 2.*stray quote"),
        ('user,item\na,"Weird Al" live\n', "line 2: a quote"),
        ('user,item,"note\na,b,c\n', "quote in the header"),
        ("user,item,rating\na,b,0\nc,d,5\n", "--min_rating"),
        ("user,item,rating\na,b,-1\nc,d,5\n", "--min_rating"),
        ("user,item,liked\na,b,1\nc,d,2\n", "1 or 2.*--label_col none"),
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
    account = LoadReport()
    assert len(read_interactions(Path("t.csv"), TableSettings(min_rating=3), account)) == 1
    assert account.rows == 5
    assert account.dropped == {"no user or no item id": 1, "no rating": 1, "rating below 3": 2}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16-le", "cp1250"])
def test_a_stated_encoding_is_used(encoding):
    mark = "\ufeff" * (encoding == "utf-16-le")
    content = f"{mark}user,item\nŁukasz,Dvořák\n".encode(encoding)
    assert pairs(content, encoding=encoding) == [("Łukasz", "Dvořák")]


@pytest.mark.parametrize("name", ["t.csv", "t.jsonl"])
@pytest.mark.parametrize("encoding", [None, "ascii"])
def test_no_code_page_is_guessed(name, encoding):
    text = (
        CLEAN if name == "t.csv" else FRAME.to_json(orient="records", lines=True, force_ascii=False)
    )
    with pytest.raises(nl.UserError, match=rf"line {6 if name == 't.csv' else 5}.*--encoding"):
        read(text.encode("cp1252"), name, encoding=encoding)
    assert pairs(text.encode("cp1252"), name, encoding="cp1252") == PAIRS


def test_an_archive_of_two_tables_is_not_half_read():
    with ZipFile("t.zip", "w") as zipped:
        zipped.writestr("jan.csv", CLEAN)
        zipped.writestr("feb.csv", CLEAN)
    with pytest.raises(nl.UserError, match=r"'jan\.csv', 'feb\.csv'"):
        read(Path("t.zip"))


def test_uuids_in_parquet():
    if not hasattr(pa, "uuid"):
        pytest.skip("Arrow has UUIDs from version 18")
    name = uuid.UUID(int=7)
    users = pa.ExtensionArray.from_storage(pa.uuid(), pa.array([name.bytes], pa.binary(16)))
    pyarrow.parquet.write_table(pa.table({"user": users, "item": ["a"]}), "t.parquet")
    assert pairs(Path("t.parquet")) == [(str(name), "a")]


@pytest.mark.parametrize(
    "cell", ["a" * 10**7, '"' + "a,\n" * (10**7 // 3) + '"'], ids=["bare", "quoted"]
)
def test_a_cell_of_ten_megabytes(cell):
    assert pairs(f"user,item,review\na,b,c\nd,e,{cell}\nf,g,h\n") == [
        *zip("adf", "beg", strict=True)
    ]


NUMBERS = [("1", "2"), ("3", "4"), ("5", "1")]


@pytest.mark.parametrize("separator", [",", ";", "\t", "|", "::", " ", "   "])
@pytest.mark.parametrize(
    "top", ["", "\n# Nodes: 5 Edges: 3\n", "who,x,what\n", "user_id,x,item_id\n", "Export\n"]
)
def test_columns_names_those_of_a_file_with_no_header(separator, top):
    text = (top + "1,9,2\n3,9,4\n5,9,1\n").replace(",", separator)
    assert pairs(text, columns="user,_,item") == NUMBERS


@pytest.mark.parametrize("text", ["1\ta b\t\n", '1,a b,"x;y"\n', "1::a b::x,y|z\n", '1 "a b" x\n'])
def test_the_separator_of_a_file_with_no_header_is_not_one_in_its_cells(text):
    assert pairs(text, columns="user,item" + ",_" * ("x" in text)) == [("1", "a b")]


def test_words_in_a_cell_are_no_header():
    text = "1,2,the customer liked this product\n3,4,it is a good one\n5,1,no\n"
    assert pairs(text, columns="user,item,_") == NUMBERS


def test_an_id_that_begins_with_a_hash_is_no_comment():
    assert pairs("#1,a\nb,c\n", columns="user,item") == [("#1", "a"), ("b", "c")]


def test_a_header_may_hold_a_number():
    assert pairs("user,item,2026\nann,tea,5\n") == [("ann", "tea")]


def test_columns_also_names_a_sheets_or_a_frames():
    table = pd.DataFrame(NUMBERS).astype(int)
    table.to_excel("t.xlsx", header=False, index=False, startrow=1, startcol=2)
    for source in (Path("t.xlsx"), table):
        assert pairs(source, columns="user,item") == NUMBERS
        with pytest.raises(nl.UserError, match="--columns names 3 columns"):
            read(source, columns="user,item,rating")
    assert pairs("[[1,2],[3,4],[5,1]]", "t.json", columns="user,item") == NUMBERS
    assert (
        pairs(table.assign(**{"2": 1}).to_csv(index=False), user_col="0", item_col="1") == NUMBERS
    )


@pytest.mark.parametrize(
    ("text", "settings"),
    [
        ("1,2\n3,4\n5,1\n", {"user_col": "1", "item_col": "2"}),
        ("7,8\n1,2\n3,4\n", {"user_col": "1", "item_col": "2"}),
        ("u1,i1\nu1,i2\n", {"user_col": "u1", "item_col": "i1"}),
        ("u1,i1\nuser,item\nu2,i2\n", {}),
        ("ann,tea\nclient,book\nbob,tea\n", {}),
        ("1;2;4,5\n3;4;2,5\n", {"columns": "user,item"}),
        ("1,2,3\n4,5,6\n", {"columns": "user,item"}),
        ("1,2\n3,4,5\n6,7,8\n", {"columns": "user,item,_"}),
    ],
)
def test_a_row_of_data_is_never_taken_for_a_title_or_a_header(text, settings):
    with pytest.raises(nl.UserError, match="--columns"):
        read(text, **settings)


@pytest.mark.parametrize(
    "mark", ["NA", "null", "\\N", "None", "nan", "(not set)", "guest", "Total"]
)
def test_a_missing_word_among_numbers_needs_a_choice(mark):
    text = f"user,item\n1,a\n{mark},b\n2.0,{mark}\n"
    with pytest.raises(nl.UserError, match=r"line 3.*--missing_ids drop.*--missing_ids keep"):
        read(text)
    assert pairs(text, missing_ids="drop") == [("1", "a"), ("2", mark)]
    assert pairs(text, missing_ids="keep") == [("1", "a"), (mark, "b"), ("2", mark)]


def test_a_whole_float_is_its_integer_and_other_decimals_stay():
    written = ["12001.0", "12001", " 7 ", "8.00", "007.0", "v1.0", "-3.0"]
    table = read("user,item\n" + "".join(f"{user},1.10\n" for user in written))
    assert table["user"].tolist() == ["12001", "12001", "7", "8", "007.0", "v1.0", "-3"]
    assert set(table["item"]) == {"1.10"}
    with pytest.raises(nl.UserError, match="other decimals"):
        read("user,item\na,250.0\na,250.00\na,250.1\n")


cell_values = st.one_of(ids, st.integers(0, 99), st.integers(0, 99).map(float), st.just(" 7 "))


@given(st.lists(st.tuples(cell_values, cell_values), min_size=1, max_size=6))
def test_a_table_gives_the_same_ids_by_path_and_in_memory(rows):
    table = pd.DataFrame(rows, columns=["user_id", "item_id"], dtype=object)
    wanted = [(as_id(user), as_id(item)) for user, item in rows]
    saved = {"t.csv": table.to_csv(), "t.json": table.to_json(orient="records")}
    assert pairs(table, missing_ids="keep") == wanted
    assert all(pairs(text, name, missing_ids="keep") == wanted for name, text in saved.items())


def test_a_session_is_the_user_only_where_no_column_could_be_a_person():
    assert pairs("session_id,timestamp,item_id,category\ns,1,i,c\n") == [("s", "i")]
    text = "session_id,guest,item_id\ns,g,i\n"
    with pytest.raises(nl.UserError, match=r"'guest'.*--user_col.*--user_col 'session_id'"):
        read(text)
    assert pairs(text, user_col="guest") == [("g", "i")]
    assert pairs(text, user_col="session_id") == [("s", "i")]


@pytest.mark.parametrize(
    ("column", "no", "yes"),
    [
        ("is_recommended", "False", "True"),
        ("voted_up", "false", "true"),
        ("recommend", "Not Recommended", "Recommended"),
        ("was_converted", "N", "Y"),
        ("target", "0", "1"),
        ("purchase", "0", "1"),
        ("Recommended IND", "0", "1"),
        ("label", "dislike", "like"),
        ("play_count", "0", "2"),
        ("rating", "1", "5"),
        *(("Qty", no, "0") for no in ("-2", '"-1,000"', "(2)", "2-", "\N{MINUS SIGN}0.5")),
    ],
)
def test_a_row_that_says_no_is_dropped_counted_and_remembered(column, no, yes):
    Path("t.csv").write_text(f"user,item,{column},note\na,b,{no},x\nc,d,{yes},x\n", "utf-8")
    account, settings = LoadReport(), TableSettings(min_rating=3 if column == "rating" else None)
    assert read_interactions("t.csv", settings, account).to_numpy().tolist() == [["c", "d"]]
    assert account.filtered[0].to_numpy().tolist() == [["a", "b"]]
    assert account.dropped.total() == 1 and "Columns not used: 'note'" in account.lines()


@pytest.mark.parametrize("name", ["y", "reward", "label_click", "nonclk", "isCancelled", "skipped"])
def test_a_column_that_may_be_an_outcome_needs_a_choice(name):
    text = f"user,item,{name}\na,b,1\nc,d,0\n"
    with pytest.raises(nl.UserError, match=f"--label_col '{name}'.*'not:{name}'.*--label_col none"):
        read(text)
    assert pairs(text, label_col=name) == [("a", "b")]
    assert pairs(text, label_col=f"not:{name}") == [("c", "d")]
    assert len(read(text, label_col="none")) == 2


@pytest.mark.parametrize("name", ["purchased", "purchase", "is_recommended", "skipped"])
def test_a_second_outcome_needs_a_choice(name):
    text = f"user,item,click,{name}\na,b,1,1\nc,d,1,0\ne,f,0,0\n"
    with pytest.raises(nl.UserError, match=f"--label_col 'click'.*--label_col '{name}'"):
        read(text)
    assert pairs(text, label_col="click") == [("a", "b"), ("c", "d")]
    assert pairs(text, label_col=name) == [("a", "b")]


def test_a_like_or_a_column_that_agrees_with_the_click_needs_no_choice():
    text = "user,item,click,like,nonclk,viewed\na,b,1,1,0,1\nc,d,1,0,0,1\ne,f,0,0,1,0\n"
    assert pairs(text) == [("a", "b"), ("c", "d")]


def test_a_label_of_categories_hides_no_outcome():
    with pytest.raises(nl.UserError, match="--label_col 'purchased'"):
        read("user,item,label,purchased\na,b,3,1\nc,d,5,0\n")


def test_unused_cells_of_several_frames_may_hold_anything():
    table = FRAME.assign(reward=1)
    table.insert(0, "vector", [pd.NA, *[pd.Series([1, 2])] * 5])
    assert pairs([table[:1], table[1:]]) == pairs([table[:0], table]) == PAIRS


@pytest.mark.parametrize("name", ["Amount", "item_cnt_day", "Menge"])
def test_a_column_that_may_be_a_quantity_needs_a_choice(name):
    text = f"user,item,{name}\na,b,2\nc,d,-1\n"
    with pytest.raises(nl.UserError, match=f"--quantity_col '{name}'.*--quantity_col none"):
        read(text)
    assert pairs(text, quantity_col=name) == [("a", "b")]
    assert len(read(text, quantity_col="none")) == 2


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        *((name, b"1 0 1") for name in (b"verified_purchase", b"is_weekend", b"reordered")),
        *((name, b"ok caf\xe9 no") for name in (b"response", b"feedback", b"amount")),
        (b"rating", b"bon tr\xe8s bon"),
        (b"watch_time", b"0 1 35"),
        (b"skipped", b"0 0 0"),
        (b"amount", b"-5 -3 -1"),
    ],
)
def test_a_column_that_says_no_to_nothing_is_passed_over(name, cells):
    rows = (b"u,%d,%s\n" % row for row in enumerate(cells.split()))
    assert len(read(b"user,item,%s\n%s" % (name, b"".join(rows)))) == 3


@pytest.mark.parametrize(("title", "header"), [("Returns", True), ("test", True), ("More", False)])
def test_a_second_sheet_is_neither_joined_nor_lost_in_doubt(title, header):
    table = pd.DataFrame(NUMBERS, columns=["user", "item"])
    with pd.ExcelWriter("t.xlsx", engine="xlsxwriter") as book:
        table[:1].to_excel(book, sheet_name="First", index=False)
        table[1:].to_excel(book, sheet_name=title, index=False, header=header)
    with pytest.raises(nl.UserError, match=f"'{title}'.*--sheet"):
        read(Path("t.xlsx"))
    assert pairs(Path("t.xlsx"), sheet=f"First,{title}", columns="user,item") == NUMBERS


def test_sheets_with_other_columns_are_not_joined_unasked():
    with pd.ExcelWriter("t.xlsx", engine="xlsxwriter") as book:
        FRAME[:5].to_excel(book, sheet_name="Orders", index=False)
        FRAME[5:].assign(reason="x").to_excel(book, sheet_name="Returns", index=False)
    with pytest.raises(nl.UserError, match=r"'Orders', 'Returns'.*--sheet"):
        read(Path("t.xlsx"))
    assert pairs(Path("t.xlsx"), sheet="Orders,Returns") == PAIRS
    with pytest.raises(nl.UserError, match="no sheet 'Order'"):
        read(Path("t.xlsx"), sheet="Order")


def test_sheet_needs_a_workbook_among_the_inputs():
    FRAME[:5].to_excel("t.xlsx", sheet_name="Orders", index=False)
    FRAME[5:].to_csv("t.csv", index=False)
    with pytest.raises(nl.UserError, match=r"--sheet 'Orders'.*workbook"):
        read(Path("t.csv"), sheet="Orders")
    assert pairs(["t.xlsx", "t.csv"], sheet="Orders") == PAIRS
    remembered = TableSettings().remembering({"sheet": "Orders"})
    assert len(read_interactions("t.csv", remembered, LoadReport())) == 1


def test_json_keys_may_first_appear_late_and_unused_ones_may_nest():
    lines = ['{"item": "a", "tags": [1], "response": {}, "text": "\\ud83d"}'] * 9000 + [
        '{"user": 7, "item": "b"}'
    ]
    assert pairs("\n".join(lines), "t.jsonl") == [("7", "b")]
    with pytest.raises(nl.UserError, match=r"line 1: tags .* must be a single value"):
        read(Path("t.jsonl"), item_col="tags")
