"""Named data sets, from a local server with archives of the real shape."""

import io
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import pandas as pd
import pytest

import nlgcl_recbole as nl
from helpers import QUICK, clicks, command, pairs_of, write_atomic
from nlgcl_recbole.settings import properties


@pytest.fixture
def server(monkeypatch):
    """Stands in for the host of RecBole's list. `cut` ends a reply early."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            httpd.asked.append(self.path)
            self.send_response(200 if httpd.body else 404)
            self.send_header("Content-Length", str(len(httpd.body)))
            self.end_headers()
            self.wfile.write(httpd.body[: httpd.cut])

        def log_message(self, *_):
            pass

    httpd = HTTPServer(("127.0.0.1", 0), Handler)
    httpd.asked, httpd.body, httpd.cut = [], b"", None
    stock = properties.recboles
    local = {
        name: f"http://127.0.0.1:{httpd.server_port}/{url.split('/', 3)[3]}"
        for name, url in stock("dataset/url").items()
    }
    monkeypatch.setattr(properties, "recboles", lambda n: local if n == "dataset/url" else stock(n))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
    yield httpd
    httpd.shutdown()
    httpd.server_close()


def archive(files):
    with ZipFile(content := io.BytesIO(), "w", ZIP_DEFLATED) as zipped:
        for name, table in files.items():
            zipped.writestr(name, write_atomic(table, "member").read_bytes())
    Path("member").unlink()
    return content.getvalue()


def yelp():
    """Reviews, and the pairs that the paper's filter keeps."""
    core = clicks(users=150, items=60, each=18)
    low = pd.DataFrame({"user_id": "sour", "item_id": core["item_id"].unique(), "stars": 2})
    rare = core[:14].assign(user_id="rare", stars=5)
    table = pd.concat([core.assign(stars=3), low, rare]).rename(columns={"item_id": "business_id"})
    table.insert(0, "review_id", [f"r{n}" for n in range(len(table))])
    return table.assign(useful=0, funny=0, cool=0, date=1.5e9), set(core.itertuples(index=False))


def test_yelp_is_downloaded_once_filtered_and_counted_beside_the_paper(server):
    table, kept = yelp()
    shops = table[["business_id"]].drop_duplicates()
    server.body = archive({"yelp/yelp.inter": table, "yelp/yelp.item": shops})
    for out in ("first", "second"):
        done = command("train", "--dataset", "yelp", "--epochs=2", "--out", out)
        assert done.code == 0 and "ndcg@10" in done.out
        assert "150 users, 60 items, 2,700 pairs" in done.err and "45,477 users" in done.err
        assert pairs_of(nl.load(out)) == kept
    assert len(server.asked) == 1 and server.asked[0].endswith("/yelp.zip")
    assert sorted(path.name for path in Path("dataset").rglob("*")) == [
        "yelp",
        "yelp.inter",
        "yelp.item",
    ]


def test_yelp_with_recboles_column_names_gives_the_same_pairs(server):
    table, kept = yelp()
    names = {"business_id": "item_id", "stars": "rating", "date": "timestamp"}
    write_atomic(table.rename(columns=names), "dataset/yelp/yelp.inter")
    assert pairs_of(nl.train(dataset="yelp", **QUICK)) == kept and not server.asked


@pytest.mark.parametrize(
    ("name", "member"),
    [
        ("pinterest", "pinterest.inter"),
        ("alibaba-ifashion", "Alibaba-iFashion/Alibaba-iFashion.inter"),
        ("amazon-beauty", "Amazon_Beauty.inter"),
        ("ml-1m", "../../ml-1m.inter"),
    ],
)
def test_other_sets_land_under_their_own_name(server, name, member):
    server.body = archive({member: clicks()})
    assert len(nl.train(dataset=name, **QUICK).users) == 120
    assert name in server.asked[0].lower().replace("_", "-")
    assert list(Path().rglob("*.inter")) == [Path(f"dataset/{name}/{name}.inter")]


@pytest.mark.parametrize("fault", ["missing", "cut", "no archive", "no interactions"])
def test_a_failed_download_leaves_nothing_and_says_where_the_file_goes(server, fault):
    whole = archive({"pinterest.item" if fault == "no interactions" else "p.inter": clicks()})
    server.body = {"missing": b"", "no archive": b"<html>"}.get(fault, whole)
    server.cut = 1000 if fault == "cut" else None
    done = command("train", "--dataset", "pinterest", "--out", "run")
    assert done.code == 2 and "by hand" in done.err
    assert str(Path("dataset/pinterest/pinterest.inter")) in done.err
    assert list(Path().rglob("*")) == [Path("dataset")]


def test_qb_video_says_where_to_get_it_and_then_reads_it(server):
    with pytest.raises(nl.UserError, match=r"Tenrec.*dataset.qb-video.QB-video\.csv"):
        nl.train(dataset="qb-video")
    Path("dataset/qb-video").mkdir(parents=True)
    table = pd.concat([clicks().assign(click=1), clicks(seed=1).assign(click=0)])
    table.to_csv("dataset/qb-video/QB-video.csv", index=False)
    assert pairs_of(nl.train(dataset="qb-video", **QUICK)) == set(clicks().itertuples(index=False))
    assert not server.asked


def test_alibaba_is_placed_by_hand_and_is_never_the_whole_ifashion_set(server):
    write_atomic(clicks(seed=1), "dataset/alibaba-ifashion/alibaba-ifashion.inter")
    with pytest.raises(nl.UserError, match=r"alibaba\.zip.*NCL.*dataset.alibaba.alibaba\.inter"):
        nl.train(dataset="alibaba")
    write_atomic(clicks(), "dataset/alibaba/alibaba.inter")
    assert pairs_of(nl.train(dataset="alibaba", **QUICK)) == set(clicks().itertuples(index=False))
    assert not server.asked


@pytest.mark.parametrize(("name", "message"), [("yelpp", "mean yelp"), ("criteo", "click-rate")])
def test_a_set_that_cannot_serve_is_refused_without_a_download(server, name, message):
    with pytest.raises(nl.UserError, match=message):
        nl.train(dataset=name)
    assert not server.asked


def test_a_named_set_given_as_a_split_records_that_its_k_core_is_off(server):
    table = clicks().sample(frac=1, random_state=0).assign(rating=5)
    write_atomic(table[200:], "dataset/yelp/yelp.train.inter")
    write_atomic(table[:200], "dataset/yelp/yelp.test.inter")
    assert nl.train(dataset="yelp", **QUICK).result["config"]["user_inter_num_interval"] is None
