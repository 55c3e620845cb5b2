"""Lists of ids, in every form that the table reader takes."""

import gzip
import json
from pathlib import Path

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import nlgcl_recbole as nl
from nlgcl_recbole.data.id_map import IdMap
from nlgcl_recbole.serving.inputs import Inputs

IDS = ["thé-01", "book", "green tea", "tea, black", "a|b", "007", "7", "NA"]
KNOWN = IdMap([*IDS, "tea", "green"])
TABLE = pd.DataFrame({"name": "x", "item_id": IDS})
LINES = "\n".join(IDS) + "\n"


def read(content, name="ids.txt", **settings):
    if isinstance(content, str | bytes):
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
        content = Path(name)
    return Inputs({}, settings, has_pairs=False).ids(content, "items", KNOWN)


SAVED_AS = {
    "lines.txt": LINES,
    "lines.csv": LINES,
    "lines": "\r\n" + LINES.replace("\n", " \r\n\r\n").replace("\n7", "\n7.0"),
    "header.txt": "Item ID\n" + LINES,
    "utf-16.txt": LINES.encode("utf-16"),
    "lines.txt.gz": gzip.compress(LINES.encode()),
    "quoted.csv": TABLE["item_id"].to_csv(index=False, header=False),
    "table.txt": TABLE.to_csv(sep="\t"),
    "title.csv": "Out of stock\n\n" + TABLE.to_csv(sep=";"),
    "table.ndjson": TABLE.to_json(orient="records", lines=True),
    "array.json": json.dumps(IDS),
    "json": json.dumps(IDS),
    "parquet": TABLE.to_parquet(),
}


@pytest.mark.parametrize("name", SAVED_AS)
def test_a_file_gives_its_ids(name):
    assert read(SAVED_AS[name], name) == IDS


def test_sheets_and_tables_in_memory_give_their_ids():
    column = TABLE["item_id"]
    TABLE.to_excel("table.xlsx")
    column.to_excel("bare.xlsx", header=False, index=False, startcol=1)
    sources = [Path("table.xlsx"), Path("bare.xlsx"), TABLE, TABLE.set_index("item_id")]
    sources += [column, pd.Index(IDS), column.rename("code").rename_axis("row")]
    sources += [column.value_counts(sort=False), pl.Series(IDS), pa.array(IDS), pa.table(TABLE)]
    assert [read(source) for source in sources] == [IDS] * len(sources)


@pytest.mark.parametrize("text", ["book\nsong, blue\n7\n", "song, blue\nbook\n7\n"])
def test_a_line_that_names_a_column_is_still_an_id(text):
    assert set(read(text)) == {"book", "song, blue", "7"}


@pytest.mark.parametrize(
    "text",
    ["7\tA\n007\tB\n", "7;1\n007;2\n", "7,007\n", "7 gone\n007 gone\n", "code,why\n7,gone\n"],
)
def test_a_line_that_only_holds_an_id_needs_a_choice(text):
    with pytest.raises(nl.UserError, match=r"--columns item\..*--columns item,_"):
        read(text)
    assert "7" in read(text, columns="item,_")
    assert read(text, columns="item") == text.splitlines()


@pytest.mark.parametrize("text", ["book,gone\n7,gone\n", "a|b gone\n", "'tea, black'\n"])
def test_no_known_id_is_lost_as_a_header_or_in_a_longer_line(text):
    with pytest.raises(nl.UserError, match="holds one"):
        read(text)


def test_spaces_and_empty_cells_do_not_change_the_kind_of_list():
    assert read("old item 1\nold item 2\n") == ["old item 1", "old item 2"]
    assert read("item_id,why\n7,\n007,gone\n") == ["7", "007"]
    assert read("7,\n007,gone\n", columns="item,_") == ["7", "007"]


def test_sheet_needs_a_workbook_among_the_lists():
    TABLE.to_excel("table.xlsx", sheet_name="Stock")
    Path("ids.txt").write_text("7\n")
    inputs = Inputs({}, {"sheet": "Stock"}, has_pairs=False)
    inputs.ids(Path("ids.txt"), "deny", KNOWN)
    with pytest.raises(nl.UserError, match=r"--sheet 'Stock'.*workbook"):
        inputs.finish()
    assert inputs.ids(Path("table.xlsx"), "allow", KNOWN) == IDS
    inputs.finish()


def test_another_code_page_needs_its_name():
    with pytest.raises(nl.UserError, match=r"line 1.*--encoding"):
        read(LINES.encode("cp1252"))
    assert read(LINES.encode("cp1252"), encoding="cp1252") == IDS


def test_an_empty_list_has_no_ids():
    assert read("\n") == read("item_id\n") == read("item_id,name\n") == read("[]", "t.json") == []
