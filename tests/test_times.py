"""Times as people write them, in one column or two."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nlgcl_recbole as nl
from helpers import clicks, loaded
from nlgcl_recbole.data.readers.rows import LoadReport, Request, read_interactions
from nlgcl_recbole.settings.schema import TableSettings

MOMENTS = pd.Series(
    pd.to_datetime(["2026-01-31 13:05", "2025-12-02 00:20", "2026-01-31 09:40", "2026-05-01 12:59"])
).dt.as_unit("ns")
SECONDS = MOMENTS.astype("int64") // 10**9
DAYS = MOMENTS.dt.normalize()


def spelt(form):
    return MOMENTS.dt.strftime(form)


def read(columns, account=None, **settings):
    """The times that a table gives, which must be the same by path and in memory."""
    table = pd.DataFrame(columns).assign(user="u", item="i")
    table.to_csv("t.csv", index=False)
    by_path, in_memory = (
        read_interactions(
            data, TableSettings(**settings), account or LoadReport(), Request(time=True)
        )
        for data in ("t.csv", table)
    )
    assert by_path["time"].tolist() == in_memory["time"].tolist()
    return by_path["time"].tolist()


FORMS = [
    "%Y-%m-%d %H:%M:%S",
    "%Y-%m-%d %H:%M:%S.%f UTC",
    "%Y-%m-%dT%H:%M:%SZ",
    "%Y-%m-%d %H:%M:%S+00",
    "%Y/%m/%d %H:%M",
    "%d.%m.%Y, %H:%M",
    "%m/%d/%Y %I:%M:%S %p",
    "%m/%d/%Y %H:%M UTC",
    "%a %b %d %H:%M:%S +0000 %Y",
    "%B %d, %Y %I:%M %p",
    "%d-%b-%Y %H:%M",
    "%Y%m%d%H%M%S",
    "%Y%m%d%H%M",
    "%d%m%Y%H%M",
    "%Y%m%dT%H%M%S",
    "%Y%m%d %H:%M:%S",
]
COLUMNS = {form: {"timestamp": spelt(form)} for form in FORMS} | {
    "typed": {"time": MOMENTS},
    "zoned": {"time": MOMENTS.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")},
    "seconds": {"time": SECONDS},
    "float seconds": {"time": SECONDS * 1.0},
    "mixed units": {"time": SECONDS * [1, 10**3, 10**6, 10**9]},
    "date and clock": {"date": spelt("%Y-%m-%d"), "time": spelt("%H:%M:%S")},
    "date and am or pm": {"date": spelt("%d/%m/%Y"), "time": spelt("%I:%M %p")},
    "typed date and clock": {"date": MOMENTS.dt.date, "time": MOMENTS.dt.time},
    "date and digits": {"date": spelt("%Y%m%d"), "time": spelt("%H%M%S")},
    "date and a number": {"date": spelt("%d%m%Y").astype(int), "time": spelt("%H%M").astype(int)},
    "a spreadsheet's days": {"date": SECONDS / 86_400 + 25_569},
    "a spreadsheet's time stamps": {"timestamp": SECONDS / 86_400 + 25_569},
    "twins": {"OrderDate": DAYS, "OrderTime": spelt("%H:%M"), "watch_time": "00:03:20"},
    "an unknown precise name": {
        "date": DAYS,
        "when": MOMENTS,
        "ship_time": MOMENTS + pd.Timedelta("2D"),
    },
    "a precise time under any name": {"date": DAYS, "logged": MOMENTS, "phone": SECONDS * 2},
    "a Unix time under any name": {"date": DAYS, "t": SECONDS, "length": "3:45"},
    "a column for each part": {
        part: getattr(MOMENTS.dt, part) for part in ("day", "month", "year", "hour", "minute")
    },
    "date, hour and minute": {"date": DAYS, "Hour": spelt("%H"), "Minute": MOMENTS.dt.minute * 1.0},
    "a precise date": {"created_at": DAYS, "date": MOMENTS},
    "a duration beside a precise date": {"time": [70, 3, 999, 5], "date": MOMENTS},
    "one time twice": {"timestamp": SECONDS, "datetime": MOMENTS},
}


@pytest.mark.parametrize("how", COLUMNS)
def test_each_spelling_gives_the_same_moments(how):
    account = LoadReport()
    assert read(COLUMNS[how], account) == MOMENTS.astype("int64").tolist()
    assert "Times run from 2025-12-02 00:20:00 to 2026-05-01 12:59:00" in account.lines()


@pytest.mark.parametrize(
    ("columns", "message", "settings"),
    [
        ({"time": spelt("%y/%m/%d %H:%M")}, "--time_format", {"time_format": "%y/%m/%d %H:%M"}),
        ({"time": spelt("%d-%b-%y %H:%M")}, "--time_format", {"time_format": "%d-%b-%y %H:%M"}),
        (
            {"date": spelt("%y%m%d"), "time": spelt("%H%M%S")},
            "--time_format",
            {"time_format": "%y%m%d"},
        ),
        (
            {"date": spelt("%d.%m.%y"), "time": spelt("%H:%M")},
            "--time_format",
            {"time_format": "%d.%m.%y %H:%M"},
        ),
        (
            {"date": DAYS, "time": SECONDS % 86_400},
            "duration.*--time_col 'date,time'",
            {"time_col": "date,time"},
        ),
        ({"date": DAYS, "click_time": spelt("%H:%M")}, "duration", {"time_col": "date,click_time"}),
        ({"date": DAYS, "tod": spelt("%H:%M")}, "duration", {"time_col": "date,tod"}),
        (
            {"Tag": DAYS, "hour": MOMENTS.dt.hour, "minute": MOMENTS.dt.minute},
            "--time_col DATE,TIME",
            {"time_col": "Tag,hour,minute"},
        ),
        ({"day": DAYS, "time": spelt("%H:%M")}, "has no date", {"time_col": "day,time"}),
        ({"day": DAYS, "time": spelt("%H%M%S")}, "has no date", {"time_col": "day,time"}),
        ({"when": MOMENTS, "time": [70, 3, 999, 5]}, "duration", {"time_col": "when"}),
        (
            {"timestamp": MOMENTS, "created_at": MOMENTS[::-1].array},
            "more than one",
            {"time_col": "timestamp"},
        ),
    ],
)
def test_a_doubt_names_the_flag_that_settles_it(columns, message, settings):
    with pytest.raises(nl.UserError, match=message):
        read(columns)
    assert read(columns, **settings) == MOMENTS.astype("int64").tolist()


@pytest.mark.parametrize(
    ("times", "settings"),
    [
        (["9", "10", "11"], {}),
        (["1700000000.0001", "1700000000.0002", "1700000001"], {}),
        (["2024-01-31", "2024-02-01 08:00:00.000000001", "2024-02-01T08:00:00.000000002"], {}),
        (["2024-01-01T12:00+05:00", "2024-01-01T08:00Z", "2024-01-01T04:00-05:00"], {}),
        (["02/01/2024", "31/01/2024", "01/02/2024"], {}),
        (["1/2/2024 9:00", "1/31/2024 10:00", "2/1/2024 8:00"], {}),
        (["12/31/99", "1/2/00", "12/30/05"], {}),
        (["31122025", "01012026", "02022026"], {}),
        (["09 13, 2009", "01 2, 2010"], {}),
        (["02/01/2024", "01/02/2024", "01/03/2024"], {"time_format": "%d/%m/%Y"}),
        (["2012024", "1022024", "1112024"], {"time_format": "%d%m%Y"}),
        (["0", *(str(1_700_000_000 + n) for n in range(20)), "1700000020001", "1700000021"], {}),
    ],
)
def test_times_keep_their_order(times, settings):
    assert (np.diff(read({"time": times}, **settings)) > 0).all()


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (["01/02/2024", "02/01/2024"], "line 2.*day first"),
        (["01022024", "02012024"], "line 2.*--time_format"),
        (["2024-02-01", "13/01/2024"], "line 3.*no date"),
        (["1", ""], "line 3.*missing"),
        (["1.76723E+12", "1.7673E+12"], "line 2.*rounded"),
        (["23:00:00"], "has no date"),
    ],
)
def test_a_doubtful_time_is_refused(times, message):
    with pytest.raises(nl.UserError, match=message):
        read({"time": times})


@given(
    st.lists(st.datetimes(datetime(1990, 1, 1), datetime(2060, 1, 1)), min_size=1, max_size=5),
    st.sampled_from(["%d/%m/%y", "%y-%m-%d", "%m/%d/%Y", "%d%m%Y", "%Y%m%d", "%y%m%d", "%d %b %Y"]),
)
def test_a_date_is_read_right_or_not_at_all(moments, form):
    columns = {"date": [moment.strftime(form) for moment in moments]}
    try:
        times = read(columns)
    except nl.UserError as error:
        assert "--time_format" in str(error)
        times = read(columns, time_format=form)
    first = datetime(1970, 1, 1, tzinfo=UTC)
    assert [(first + timedelta(seconds=t // 10**9)).date() for t in times] == [
        moment.date() for moment in moments
    ]


def test_a_count_beside_a_date_needs_a_choice():
    columns = {"date": DAYS, "timestamp": SECONDS - SECONDS.min()}
    with pytest.raises(nl.UserError, match="--time_col 'timestamp'"):
        read(columns)
    assert read(columns, time_col="timestamp") == columns["timestamp"].tolist()


def test_short_times_beside_a_date_may_be_durations():
    columns = {"date": DAYS, "time": ["00:03:20", "00:41:00", "01:02:03", "00:00:09"]}
    with pytest.raises(nl.UserError, match="duration"):
        read(columns)
    assert read(columns, time_col="date") == DAYS.astype("int64").tolist()


@pytest.mark.parametrize("form", ["%d%m%y%H%M", "%d%m%y%H%M%S"])
def test_digits_with_a_short_year_are_no_unix_time(form):
    moments = pd.Series(pd.date_range("2025-11-20", periods=40, freq="53h", unit="ns"))
    columns = {"timestamp": moments.dt.strftime(form)}
    with pytest.raises(nl.UserError, match="--time_format"):
        read(columns)
    assert read(columns, time_format=form) == moments.astype("int64").tolist()


def test_files_with_different_units_fall_into_one_order():
    table = pd.DataFrame({"user": "u", "item": "i", "time": MOMENTS})
    table[:2].assign(time=SECONDS[:2] * 1000).to_csv("a.csv")
    table[2:].to_parquet("b.parquet")
    asked = TableSettings(), LoadReport(), Request(time=True)
    times = read_interactions(["a.csv", "b.parquet"], *asked)["time"]
    assert times.tolist() == MOMENTS.astype("int64").tolist()
    Path("a.csv").write_text("user,item,time\nu,i,5\n")
    with pytest.raises(nl.UserError, match="plain numbers"):
        read_interactions(["a.csv", "b.parquet"], *asked)


def test_an_interval_of_times_is_in_the_tables_own_numbers():
    table = clicks().assign(timestamp=lambda t: 1_700_000_000 + np.arange(len(t)))
    parts = loaded(table, split="time", val_interval={"timestamp": "[1700000280,inf)"})[1]
    assert sum(map(len, parts)) == len(table) - 280
