"""Recommending: speed beside `implicit` and bare NumPy, and the accuracy of fold-in."""

from itertools import cycle
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse as sp
from threadpoolctl import threadpool_limits

import nlgcl_recbole as nl
from benchmarks.common import Bench, Figures, nlgcl, race


def serving(bench: Bench) -> Figures:
    """On pinterest. Our side includes building the table of ids; the peers return bare arrays."""
    from implicit.cpu.als import AlternatingLeastSquares

    folder, _ = bench.train(bench.splits / "pinterest", "--epochs=4", "--blend=false")
    run = nl.load(folder, threads=bench.threads)
    blended = nl.load(
        bench.train(bench.splits / "pinterest", "--epochs=4")[0], threads=bench.threads
    )
    users, items = run.user_vectors, run.item_vectors
    seen = sp.csr_matrix(run.recommender.masks["all"][1:, 1:], dtype=np.float32)
    with threadpool_limits(1, "blas"):
        peer = AlternatingLeastSquares(users.shape[1], num_threads=bench.threads)
    peer.user_factors, peer.item_factors = users, items

    def with_implicit(blas_threads: int) -> None:
        with threadpool_limits(blas_threads, "blas"):
            peer.recommend(np.arange(len(users)), seen, N=10)

    everyone = race(
        3,
        ours=run.recommend,
        blend=blended.recommend,
        serial=lambda: with_implicit(1),
        threaded=lambda: with_implicit(bench.threads),
        command=lambda: nlgcl("recommend", folder, "--out", folder / "top.csv"),
    )
    implicit = min(everyone["serial"], everyone["threaded"])
    rows, names = cycle(range(len(users))), cycle(run.users)
    one = race(
        3000,
        ours=lambda: run.recommend([next(names)]),
        blend=lambda: blended.recommend([next(names)]),
        numpy=lambda: np.argpartition(items @ users[next(rows)], -10)[-10:],
    )
    return {
        "all users": {
            "ours s": everyone["ours"],
            "with the blend s": everyone["blend"],
            "implicit s": implicit,
            "speed-up": implicit / everyone["ours"],
            "speed-up with the blend": implicit / everyone["blend"],
            "whole command s": everyone["command"],
        },
        "one user": {
            "ours µs": one["ours"] * 1e6,
            "with the blend µs": one["blend"] * 1e6,
            "NumPy µs": one["numpy"] * 1e6,
            "ours / NumPy": one["ours"] / one["numpy"],
        },
    }


def _ndcg_at_10(lists: pd.DataFrame, valid: pd.DataFrame, test: pd.DataFrame) -> float:
    """Validation items are taken out of the lists, as in RecBole's test protocol."""
    lists = lists.merge(valid, how="left", indicator=True).query("_merge == 'left_only'")
    lists = lists.assign(place=lists.groupby("user_id").cumcount()).query("place < 10")
    gain, wanted = 1 / np.log2(np.arange(10) + 2), test["user_id"].value_counts()
    hits = lists.merge(test)
    ideal = gain.cumsum()[wanted[hits["user_id"]].clip(upper=10) - 1]
    return float((gain[hits["place"]] / ideal).sum() / len(wanted))


def _fold_in(bench: Bench, name: str) -> Figures:
    columns, folder = ["user_id", "item_id"], Path(bench.scratch, f"without-{name}")
    parts = {
        part: pd.read_csv(file, sep="\t", dtype=str, header=0, names=columns)
        for part in ("train", "valid", "test")
        for file in (bench.splits / name).glob(f"*.{part}.inter")
    }
    newcomers = parts["test"]["user_id"].drop_duplicates().sample(frac=0.1, random_state=0)
    theirs = {part: table[table["user_id"].isin(newcomers)] for part, table in parts.items()}
    folder.mkdir()
    for part, table in parts.items():
        table.drop(theirs[part].index).to_csv(folder / f"{part}.inter", sep="\t", index=False)
    trained, without = (nl.load(bench.train(data)[0]) for data in (bench.splits / name, folder))

    k = 10 + int(theirs["valid"]["user_id"].value_counts().max())
    longest = k + int(theirs["train"]["user_id"].value_counts().max())
    popular = without.recommend(newcomers, longest, unknown="popular")
    assert popular is not None
    popular = popular.merge(theirs["train"], how="left", indicator="seen")
    lists = {
        "trained": trained.recommend(newcomers, k, exclude="train"),
        "fold-in": without.recommend(newcomers, k, history=theirs["train"], unknown="popular"),
        "popularity": popular.query("seen == 'left_only'"),
    }
    ndcg = {way: _ndcg_at_10(rows, theirs["valid"], theirs["test"]) for way, rows in lists.items()}
    return ndcg | {"fold-in / trained": ndcg["fold-in"] / ndcg["trained"]}


def fold_in(bench: Bench) -> Figures:
    """Test NDCG@10 of a tenth of the users: trained on, served from their history, or neither."""
    return {name: _fold_in(bench, name) for name in ("pinterest", "amazon-beauty", "ml-1m-r3")}
