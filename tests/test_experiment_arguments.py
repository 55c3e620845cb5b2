"""What `train`, `compare`, `tune` and `study` take in Python."""

import inspect
from functools import partial

import pyarrow as pa
import pytest
import scipy.sparse as sp
import typer

import nlgcl_recbole as nl
from helpers import QUICK, clicks
from nlgcl_recbole.cli import app
from nlgcl_recbole.models.registry import find

CALLS = {
    "compare": partial(nl.compare, models="BPR", seeds=1),
    "tune": partial(nl.tune, model="BPR", trials=1),
    "study": partial(nl.study, name="scope"),
}


def keywords(verb):
    return set(inspect.signature(getattr(nl, verb)).parameters) - {"settings"}


@pytest.mark.parametrize("verb", CALLS)
def test_every_flag_is_a_keyword(verb):
    flags = {option.name for option in typer.main.get_command(app).commands[verb].params}
    assert "threads" in flags and flags <= keywords(verb) | find("NLGCL").keys


@pytest.mark.parametrize("verb", CALLS)
def test_an_argument_of_the_wrong_type_is_a_user_error(verb):
    for keyword in keywords(verb) | {"threads", "preset", "time_limit", "dataset"}:
        for value in (object(), [object()], {"a": 1}):
            data = {} if keyword == "dataset" else {"data": "absent.csv"}
            with pytest.raises(nl.UserError) as refusal:
                CALLS[verb](**data | {keyword: value})
            assert "absent.csv" not in str(refusal.value), keyword


@pytest.mark.parametrize("verb", CALLS)
def test_data_is_taken_as_train_takes_it(verb, trials_here):
    pairs = clicks()
    pairs[:800].to_csv("a.csv")
    pairs[800:].to_csv("b.csv")
    matrix = sp.coo_array(([1] * len(pairs), [pairs[c].str[1:].astype(int) for c in pairs]))
    given = pairs.drop(pairs.index[::7]), pairs[::14], pairs[7::14]
    kinds = {"compare": [["a.csv", "b.csv"], matrix], "tune": [given], "study": [pa.table(pairs)]}
    settings = QUICK | {"max_steps": 1}
    for place, data in enumerate(kinds[verb]):
        found = CALLS[verb](data=data, out=f"out{place}", **settings)
        assert found.data == nl.train(data, **settings).result["data"]


@pytest.mark.parametrize("keyword", ["overwrite", "resume", "refit", "with_valid", "auto"])
def test_train_does_not_take_the_text_no_for_yes(keyword):
    with pytest.raises(nl.UserError, match=f"{keyword} must be True or False"):
        nl.train(clicks(), out="run", **QUICK | {keyword: "no"})
