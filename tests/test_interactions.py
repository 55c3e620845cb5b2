"""The plain types between the tables and the model."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nlgcl_recbole.data.dataset import split_interactions
from nlgcl_recbole.data.loading import load
from nlgcl_recbole.models.registry import resolve
from nlgcl_recbole.pipeline.preflight import locate
from nlgcl_recbole.settings.rules import Statistics
from nlgcl_recbole.settings.schema import RANKING_METRICS, sign_of


def log_and_interactions(seed, **settings):
    rng = np.random.default_rng(seed)
    users, items = (rng.integers(n, size=200).astype(str) for n in (20, 25))
    log = pd.DataFrame({"user": users, "item": items, "time": 1_700_000_000 + rng.permutation(200)})
    source, config = locate(log, resolve({"split": "time"} | settings))
    return log, load(source, config.data).interactions, config


def rows(interactions):
    users = [interactions.user_ids[code - 1] for code in interactions.users]
    items = [interactions.item_ids[code - 1] for code in interactions.items]
    return list(zip(users, items, interactions.times / 1e9, strict=True))


@given(st.integers(0, 2**31), st.integers(0, 5))
def test_interactions_keep_every_event_within_the_k_core_and_mark_repeats(seed, k):
    log, interactions, _ = log_and_interactions(seed, min_interactions=k)
    log = log[log.user.isin(interactions.user_ids) & log.item.isin(interactions.item_ids)]
    assert rows(interactions) == list(log.itertuples(index=False))
    first = log.sort_values("time").drop_duplicates(["user", "item"]).sort_index()
    assert rows(interactions.distinct()) == list(first.itertuples(index=False))
    assert min(first.user.value_counts().min(), first.item.value_counts().min()) >= k


def test_a_split_carries_times_and_weights_and_its_checksum_covers_them():
    _, plain, config = log_and_interactions(0)
    plain = plain.distinct()
    weighted = replace(plain, weights=plain.times % 7)
    variants = plain, weighted, replace(weighted, weights=plain.times % 5)
    variants += (replace(plain, times=plain.times + 1), replace(plain))
    splits = [split_interactions(variant, config.data) for variant in variants]
    assert len({split.checksum for split in splits}) == 4
    for part, same in zip(splits[1], splits[0], strict=True):
        assert rows(part) == rows(same) and (part.weights == part.times % 7).all()


def test_settling_leaves_a_config_as_it_was_and_spares_a_changed_key():
    config, data = resolve(), Statistics(80_000, 900, 1700)
    before, settled = config.recorded(), config.changed(n_layers=2).settled(data)
    assert config.recorded() == before and not settled.rules
    assert (settled.model.n_layers, config.settled(data).model.n_layers) == (2, 3)
    with pytest.raises(pydantic.ValidationError, match="frozen"):
        config.training.epochs = 1


@pytest.mark.parametrize("model", ["NLGCL", "SimGCL", "recbole:BPR"])
def test_a_config_can_be_pickled(model):
    config = resolve({"model": model})
    assert pickle.loads(pickle.dumps(config)) == config


def test_a_new_form_inherits_its_parents_rules(monkeypatch):
    from nlgcl_recbole.models import contrast_forms

    monkeypatch.setattr(contrast_forms, "FORMS", dict(contrast_forms.FORMS))
    type("Mine", (contrast_forms.Official,), {})
    config = resolve({"nl_form": "mine", "n_layers": 3, "nl_focus": 0.5})
    assert (config.model.groups, config.ignored) == (3, ("nl_focus",))


def test_the_metrics_where_less_is_better_are_recboles():
    from recbole.evaluator import smaller_metrics

    assert all((sign_of(name) < 0) == (name.lower() in smaller_metrics) for name in RANKING_METRICS)
