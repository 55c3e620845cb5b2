"""Our datasets against stock RecBole's, and the faults that stock RecBole has."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from recbole.config import Config
from recbole.data.dataset import Dataset

import nlgcl_recbole as nl
from helpers import QUICK, clicks, loaded, pairs_of, write_atomic
from nlgcl_recbole.data.dataset import PairDataset


def rated():
    table = clicks().sample(frac=0.55, random_state=1)
    rng = np.random.default_rng(0)
    return table.assign(
        rating=rng.integers(1, 6, len(table)), timestamp=rng.permutation(len(table))
    )


def content(parts):
    fields = parts[0].uid_field, parts[0].iid_field
    ids = [parts[0].field2id_token[field].tolist() for field in fields]
    return ids, [[part.inter_feat[field].tolist() for field in fields] for part in parts]


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"seed": 7, "eval_args": {"split": {"RS": [6, 3, 1]}}},
        {"user_inter_num_interval": "[5,inf)", "item_inter_num_interval": "[6,14]"},
        {"val_interval": {"rating": "[3,inf)"}, "user_inter_num_interval": "(3,inf)"},
        {"eval_args": {"order": "TO"}},
        {"eval_args": {"order": "TO", "split": {"LS": "valid_and_test"}}},
        {"eval_args": {"group_by": "none"}},
    ],
    ids=str,
)
def test_ids_and_splits_are_stock_recboles(settings):
    nl.register()
    path = write_atomic(rated(), "shop/shop.inter")
    settings = settings | {"load_col": {"inter": ["user_id", "item_id", "rating", "timestamp"]}}
    built = []
    for dataset in (Dataset, PairDataset):
        config = Config("NLGCL", "shop", config_dict=settings | {"data_path": "."})
        torch.manual_seed(config["seed"])
        built.append(content(dataset(config).build()))
    assert built[0] == built[1] == content(loaded(path, **settings)[1])


def test_repeats_are_dropped_before_the_split_and_the_k_core():
    table = clicks()
    once = pd.DataFrame({"user_id": "rare", "item_id": ["i1"] * 9})
    run = nl.train(pd.concat([table, table[::2], once]), min_interactions=2, **QUICK)
    assert sum(part.nnz for part in run.model.pairs.values()) == len(pairs_of(run)) == len(table)
    assert run.result["data"]["dropped"]["a repeated pair"] == len(table) // 2 + 8


@pytest.mark.parametrize("files", [("train", "test"), ("train", "valid", "test")])
def test_a_given_split_is_kept(files):
    table = clicks().sample(frac=1, random_state=0)
    given = {"train": table[300:], "valid": table[:150], "test": table[150:300]}
    for name in files:
        write_atomic(given[name], f"dataset/shop/shop.{name}.inter")
    wanted = {name: set(given[name].itertuples(index=False)) for name in files}
    for source in (
        {"data": "dataset/shop"},
        {"dataset": "shop", "benchmark_filename": list(files)},
    ):
        run = nl.train(**source, **QUICK)
        assert pairs_of(run, "test") == wanted["test"]
        assert pairs_of(run, "train", "valid") == wanted["train"] | wanted.get("valid", set())
        assert pairs_of(run, "valid") == wanted.get("valid", pairs_of(run, "valid")) != set()


def test_a_test_pair_that_the_training_file_holds_is_not_tested():
    table = clicks().sample(frac=1, random_state=0)
    write_atomic(table[100:], "s/s.train.inter")
    write_atomic(table[:130], "s/s.test.inter")
    assert pairs_of(nl.train("s", **QUICK), "test") == set(table[:100].itertuples(index=False))


def test_atomic_ids_survive_whatever_they_look_like():
    odd = ["NA", "null", "nan", "[PAD]", "007", "7", '12" single', '"open', "None"]
    table = clicks().replace({f"{side}{n}": name for side in "ui" for n, name in enumerate(odd)})
    write_atomic(table, "s/s.inter")
    run = nl.train(dataset="s", data_path=".", **QUICK)
    assert pairs_of(run) == set(table.itertuples(index=False))


@pytest.mark.parametrize("start", [1_700_000_000, 1_700_000_000_000_000_000])
def test_a_split_by_time_keeps_full_precision(start):
    table = clicks(each=10)
    table["timestamp"] = start + np.arange(len(table))
    run = nl.train(
        write_atomic(table.sample(frac=1, random_state=0), "s.inter"), **QUICK | {"split": "time"}
    )
    assert pairs_of(run, "test") == set(table.iloc[9::10, :2].itertuples(index=False))
    assert pairs_of(run, "valid") == set(table.iloc[8::10, :2].itertuples(index=False))


def test_a_changed_file_is_read_again_and_data_path_holds_for_ml_100k():
    for users in (50, 60):
        write_atomic(clicks(users), "here/ml-100k/ml-100k.inter")
        run = nl.train(dataset="ml-100k", data_path="here", save_dataset=True, **QUICK)
        assert len(run.users) == users


def test_an_item_file_filters_when_load_col_asks_for_it():
    write_atomic(clicks(), "dataset/s/s.inter")
    items = pd.DataFrame({"item_id": [f"i{n}" for n in range(80)], "price": range(80)})
    write_atomic(items, "dataset/s/s.item")
    columns = {"inter": ["user_id", "item_id"], "item": ["item_id", "price"]}
    run = nl.train(dataset="s", load_col=columns, val_interval={"price": "[10,inf)"}, **QUICK)
    assert set(run.items) == set(items["item_id"][10:])


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        ("", {}, "is empty"),
        ("user_id,item_id\n", {}, "no rows"),
        ("user_id,item_id\na,b\nc,d\n", {}, "too small to split"),
        ("user_id,item_id\na,b\nc,d\n", {"min_interactions": 5}, "filters leave nothing"),
        ("user_id,item_id\na,b\n", {"split": "time"}, "--time_col"),
    ],
)
def test_unusable_data_says_why(text, settings, message):
    Path("t.csv").write_text(text)
    with pytest.raises(nl.UserError, match=message):
        nl.train("t.csv", out="run", **settings)
    assert not Path("run").exists()


def test_a_job_that_cannot_fit_is_refused_with_the_figure():
    with pytest.raises(nl.UserError, match=r"needs about [\d,.]+ GiB"):
        nl.train(clicks(), embedding_size=10**9)
