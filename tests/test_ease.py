"""Our own EASE."""

import numpy as np
import pytest

import nlgcl_recbole as nl
from helpers import clicks, command, log, prepared
from nlgcl_recbole import memory
from nlgcl_recbole.experiments.model_set import ModelSet
from nlgcl_recbole.models.registry import our_models, resolve
from nlgcl_recbole.pipeline.factory import build_trainer
from nlgcl_recbole.pipeline.fit import scorer_of
from nlgcl_recbole.scoring.ease import item_weights


@pytest.mark.parametrize("split", ["random", "future"])
def test_its_scores_and_lists_are_recboles(split):
    """With 300 items, the matrix is mirrored in several copies. The future has strangers."""
    scorers = []
    for model in ("EASE", "recbole:EASE"):
        config, parts = prepared(log(3000), model=model, reg_weight=20, split=split, threads=2)
        trainer = build_trainer(config, parts.learnt_from)
        trainer.fit(None)
        scorers.append(scorer_of(trainer, parts))
    (ours, theirs), mask = scorers, parts.train.matrix
    users = np.arange(mask.shape[0])[::-1].copy()
    wanted = theirs.scores(users)
    np.testing.assert_allclose(ours.scores(users), wanted, atol=1e-5)
    items, scores = ours.top_k(users, mask, 10)
    np.testing.assert_allclose(scores, theirs.top_k(users, mask, 10)[1], atol=1e-5)
    np.testing.assert_allclose(scores, np.take_along_axis(wanted, items, 1), atol=1e-5)


def test_it_is_tuned_and_then_solved_once_for_all_seeds(trials_here):
    found = nl.compare(clicks(), models="ease", seeds=3, trials=2, show_progress=False)
    assert [trial.group for trial in trials_here] == ["", "", "EASE"]
    assert trials_here[0].settings["reg_weight"] == 250 != trials_here[1].settings["reg_weight"]
    assert found.results.seed.tolist() == [2020, 2021, 2022]
    assert found.results["ndcg@10"].nunique() == 1
    assert "the published EASE" in str(found) and "solved once" in str(found)


def test_all_has_it_and_it_leaves_the_others_stopping_rule_alone():
    def rule(models):
        return ModelSet(models, [{}]).with_one_stopping_rule(lambda config: config)["NLGCL"][-1]

    assert ModelSet("all", [{}]).specs.keys() == {"EASE", *our_models()}
    assert rule("EASE,NLGCL") == rule("NLGCL")


def test_the_graph_models_penalty_does_not_reach_it():
    def penalty(models, **given):
        return ModelSet(models, [given]).rows[0].model.reg_weight

    assert penalty("EASE,all", reg_weight=0) == 250
    assert penalty("EASE,all", **{"EASE.reg_weight": 9}) == 9
    assert penalty("EASE,recbole:EASE", reg_weight=9) == 9


def test_its_run_has_metrics_and_says_what_it_cannot_do():
    clicks().to_csv("c.csv")
    done = command("train", "--data=c.csv", "--model=EASE", "--learning_rate=1", "--out=r")
    assert done.code == 0 and "no effect here: learning_rate" in done.err
    assert "batch" not in done.err
    assert nl.load("r").result["test"]["ndcg@10"] > 0.1
    assert "no user and item vectors" in command("recommend", "r").err
    assert "Train again" in command("update", "r", "--data=c.csv", "--out=u").err


def test_a_catalogue_that_cannot_fit_is_refused_in_its_row(trials_here, monkeypatch):
    monkeypatch.setattr(memory, "available_bytes", lambda: 4 * 90**2)
    found = nl.compare(clicks(), models="EASE,recbole:Pop", seeds=1, show_progress=False)
    assert found.results.status.tolist() == ["failed", "ok"]
    assert "EASE: failed. EASE on 90 items needs about" in str(found)


def test_a_penalty_too_small_to_solve_with_is_refused():
    one_user = prepared(clicks())[1].train.matrix[[1]]
    with pytest.raises(nl.UserError, match="reg_weight of 1e-20"):
        item_weights(one_user, 1e-20, threads=1)
    with pytest.raises(nl.UserError, match="Bad value 0 for reg_weight"):
        resolve({"model": "EASE", "reg_weight": 0})
