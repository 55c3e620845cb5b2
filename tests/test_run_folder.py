import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import nlgcl_recbole as nl
from helpers import QUICK, clicks, command, same_weights
from nlgcl_recbole.store import files
from nlgcl_recbole.store.run_folder import RunFolder


def test_result_json_keeps_the_contract(shop):
    result = json.loads((shop.path / "result.json").read_text())
    assert result == shop.result
    assert {"recall@10", "ndcg@10", "recall@20", "ndcg@20"} <= result["test"].keys()
    assert round(result["valid"]["ndcg@10"], 6) != result["valid"]["ndcg@10"]
    assert [result["data"][key] for key in ("users", "items", "pairs")] == [120, 90, 1680]
    assert 1 <= result["best_epoch"] <= result["epochs"] <= result["steps"]
    seconds = result["seconds"]
    assert seconds["total"] >= seconds["load"] + seconds["train"] + seconds["evaluate"]
    assert 0 < result["step_seconds"] < seconds["train"] and result["peak_mib"] > 50


def test_the_recorded_config_reproduces_the_run(shop):
    assert same_weights(nl.train(clicks(), **shop.result["config"]), shop)


def test_a_finished_run_is_replaced_only_when_asked_and_only_by_a_finished_one():
    first = nl.train(clicks(), out="r", **QUICK)
    with pytest.raises(nl.UserError, match="--overwrite"):
        nl.train(clicks(seed=1), out="r", **QUICK)
    with pytest.raises(nl.UserError, match="diverged"):
        nl.train(clicks(seed=1), out="r", overwrite=True, learning_rate=1e3, **QUICK)
    assert same_weights(nl.load("r"), first)
    second = nl.train(clicks(seed=1), out="r", overwrite=True, **QUICK)
    assert same_weights(nl.load("r"), second) and not same_weights(first, second)


def test_another_programs_files_are_left_alone():
    Path("r").mkdir()
    Path("r/model.safetensors").write_text("theirs")
    with pytest.raises(nl.UserError, match="not a run folder"):
        nl.train(clicks(), out="r", overwrite=True, **QUICK)
    assert [path.read_text() for path in Path("r").iterdir()] == ["theirs"]


def flip_a_byte(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def point_outside_the_tables(path):
    arrays, facts = files.load_arrays(path)
    arrays["train/indices"] = np.full_like(arrays["train/indices"], 10**6)
    files.save_arrays(path, arrays, facts)


@pytest.mark.parametrize(
    ("file", "harm", "message"),
    [
        ("model.safetensors", flip_a_byte, "damaged"),
        ("model.safetensors", point_outside_the_tables, "damaged"),
        ("model.safetensors", lambda p: p.write_bytes(p.read_bytes()[:999]), "damaged"),
        ("model.safetensors", lambda p: p.write_bytes(b"cos\nmkdir\n(S'ran'\ntR."), "damaged"),
        ("model.safetensors", Path.unlink, "missing"),
        ("result.json", lambda p: p.write_text("{"), "damaged"),
        ("result.json", lambda p: p.write_text("[]"), "damaged"),
        ("run.json", lambda p: p.write_text('{"kind": "other"}'), "not a run folder"),
        ("run.json", Path.unlink, "not a run folder"),
        ("run.json", lambda p: p.write_text(p.read_text().replace('n": ', 'n": 9', 1)), "newer"),
    ],
)
def test_a_damaged_foreign_or_newer_folder_gets_a_clear_message(shop, file, harm, message):
    harm(shutil.copytree(shop.path, Path("r")) / file)
    done = command("recommend", "r")
    assert done.code == 2 and message in done.err and not done.out
    assert not Path("ran").exists()


def test_two_runs_cannot_write_to_one_folder():
    with (
        RunFolder(Path("r")).claimed(resume=False, overwrite=False),
        pytest.raises(nl.UserError, match="Another run"),
    ):
        nl.train(clicks(), out="r", overwrite=True)


def test_a_failed_run_leaves_a_folder_as_it_was(shop):
    Path("mine").mkdir()
    Path("mine/.tmp123456").write_text("notes")
    newer = shutil.copytree(shop.path, Path("newer")) / "run.json"
    newer.write_text(newer.read_text().replace('n": ', 'n": 9', 1))
    before = {path: path.read_bytes() for path in Path().glob("*/*")}
    for words in ("--data=absent.csv --out=mine", "--out=newer --overwrite", "--out=typo --resume"):
        assert command("train", *words.split()).code == 2
    assert {path: path.read_bytes() for path in Path().glob("*/*")} == before


@pytest.mark.parametrize(
    "harm", [lambda r: (r / "result.json").unlink(), lambda r: (r / "run.json").write_text("")]
)
def test_a_damaged_run_is_replaced_under_overwrite_only(shop, harm):
    harm(shutil.copytree(shop.path, Path("r"), ignore=lambda *_: [".lock"]))
    with pytest.raises(nl.UserError, match="--overwrite"):
        nl.train(clicks(), out="r", **QUICK)
    assert same_weights(nl.train(clicks(), out="r", overwrite=True, **QUICK), nl.load("r"))


def test_a_late_write_error_keeps_the_finished_run(shop, monkeypatch):
    def full(_):
        raise OSError("No space left on device")

    folder = RunFolder(shutil.copytree(shop.path, Path("r")))
    monkeypatch.setattr(files.os, "fsync", full)
    with pytest.raises(nl.UserError, match="No space"):
        folder.finish(shop.model, {}, "")
    assert nl.load("r").result == shop.result
