"""A comparison's blend, its references and its unseen pairs."""

import json
from pathlib import Path

import pandas as pd
import pytest

import nlgcl_recbole as nl
from helpers import QUICK, clicks, command, log

BRIEF = QUICK | {"epochs": 2, "threads": 1, "topk": [10]}
FORMS = "results.md", "results.tex", "report.html"


def metrics(table, row, prefix=""):
    return {name: table.loc[row, prefix + name] for name in ("recall@10", "ndcg@10")}


@pytest.mark.parametrize("split", ["random", "future"])
def test_a_blended_row_and_the_references_are_those_of_train(split, trials_here):
    data, settings = log(3000, 150, 90), BRIEF | {"split": split}
    found = nl.compare(data, models="BPR,EASE", seeds=1, blend=True, **settings)
    run = nl.train(data, model="BPR", blend=True, refit=False, **settings).result
    assert run["test"] != run["test_model_alone"]
    assert metrics(found.results, 0) == pytest.approx(run["test"])
    assert metrics(found.results, 0, "valid_") == pytest.approx(run["valid"])
    assert metrics(found.results, 0, "alone_") == pytest.approx(run["test_model_alone"])
    by_user = found.entries[0].result.arrays
    assert {name: scores.mean() for name, scores in by_user.items()} == pytest.approx(run["test"])
    assert metrics(found.results, 1) == metrics(found.results, 1, "alone_")
    assert found.results["valid_ndcg@10"][1] > 0

    assert found.reference_results.set_index("reference").to_dict("index") == run["references"]
    shown = [row[-1] for row in found.tables[0].rows if row[1] == "reference"]
    assert shown == [f"{own['ndcg@10']:.4f}" for own in run["references"].values()]
    assert ("know the validation window" in str(found)) == (split == "future")


def test_the_flag_blends_only_the_tested_runs_and_every_caption_says_so(trials_here):
    clicks().to_csv("c.csv")
    words = "compare", "--data=c.csv", "--models=BPR,EASE", "--seeds=1", "--trials=1", "--epochs=2"
    assert "tested alone, with no blend" in command(*words, "--out=c").out
    assert len(trials_here) == 4 and not any(trial.settings["blend"] for trial in trials_here)
    trials_here.clear()
    done = command(*words, "--blend", "--out=c")
    assert done.code == 0 and "no effect" not in done.err and "Blend seconds" in done.out
    assert [(trial.group, trial.settings["blend"]) for trial in trials_here] == [("BPR", True)]
    for text in (Path("c", name).read_text() for name in FORMS):
        assert text.count("is tested with the blend") == text.count("EASE: tested alone") == 3
        assert "BPR: tested alone" not in text and "untuned references" in text
    assert pd.read_csv("c/results.csv").model.tolist() == ["BPR", "EASE"]
    assert pd.read_csv("c/references.csv").reference.tolist() == ["popularity", "item_filter"]
    settings = json.loads(Path("c/settings.json").read_text())
    assert [own["blend"] for own in settings.values()] == [True, False]
    assert "Bad value 'maybe' for blend" in command(*words, "--blend=maybe").err


def test_a_row_below_popularity_says_so(trials_here):
    # Most users also take the same five items, which an untrained model cannot know.
    table = clicks()
    hits = table[["user_id"]].drop_duplicates().merge(table.item_id[:5], how="cross")
    table = pd.concat([table, hits])
    still = BRIEF | {"smooth_start": 0, "learning_rate": 1e-9}
    said = str(nl.compare(table, models="BPR,EASE", seeds=1, **still))
    assert "BPR: ended below popularity in NDCG@10" in said and "EASE: ended" not in said
    assert "BPR: ended below popularity" in str(nl.study("sparsity", table, models="BPR", **still))


def test_kept_repeats_add_the_table_of_unseen_pairs(trials_here):
    data, settings = log(3000, 150, 90), BRIEF | {"keep_repeats": True}
    found = nl.compare(data, models="BPR", seeds=1, out="c", **settings)
    run = nl.train(data, model="BPR", blend=False, **settings).result
    assert run["test_unseen"] != run["test"]
    assert metrics(found.results, 0, "unseen_") == pytest.approx(run["test_unseen"])
    seen, unseen = ([row[-1].text for row in table.cells] for table in found.tables[:2])
    assert unseen[0] == f"{run['test_unseen']['ndcg@10']:.4f}"
    assert all(one != other for one, other in zip(seen, unseen, strict=True))
    assert all("unseen test pairs" in Path("c", name).read_text() for name in FORMS)
