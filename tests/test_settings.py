import os
import re
import sys
from pathlib import Path

import pytest

import nlgcl_recbole as nl
from helpers import QUICK, clicks, command, python
from nlgcl_recbole.cli.keys import parse_keys
from nlgcl_recbole.models.registry import resolve
from nlgcl_recbole.settings import properties


def test_later_layers_win():
    assert resolve({"preset": "paper"}).recorded()["n_layers"] == 2
    assert resolve({"preset": "paper", "dataset": "pinterest"}).recorded()["n_layers"] == 3
    Path("a.yaml").write_text("preset: paper\nalpha: 0.1\ncl_temp: 0.3\ncl_reg: 1e-6\n")
    Path("b.yaml").write_text("alpha: 0.2\ncl_temp: 0.4\n")
    clicks().to_csv("c.csv")
    words = "train --data c.csv --config_files a.yaml b.yaml --cl-temp 0.5 --epochs=1 --out r"
    assert command(*words.split()).code == 0
    config = nl.load("r").result["config"]
    wanted = {"nl_form": "exact", "cl_reg": 1e-6, "alpha": 0.2, "cl_temp": 0.5, "epochs": 1}
    assert config.items() >= wanted.items()


@pytest.mark.parametrize(
    ("preset", "wanted"),
    [
        ("paper", ["exact", 2, 0.2, 1e-5, 0.5, 4096, 1e-3, 1e-4, True, 20, 0, 0, 0]),
        ("official", ["official", 2, 0.1, 5e-5, 0.6, 4096, 5e-4, 1e-4, False, 10, 30, 0, 0]),
    ],
)
def test_the_published_presets(preset, wanted):
    keys = (
        "nl_form n_layers cl_temp cl_reg alpha train_batch_size learning_rate reg_weight "
        "require_pow stopping_step warm_up_step smooth_start average_decay"
    )
    config = nl.train(clicks(), preset=preset, **QUICK).result["config"]
    assert [config[key] for key in keys.split()] == wanted


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--learning_rat=0.1", "Did you mean learning_rate"),
        ("--cl_tmp 0.1", "Did you mean cl_temp"),
        ("--cl_temp=0", "cl_temp"),
        ("--cl_temp=nan", "cl_temp"),
        ("--epochs=1.5", "epochs"),
        ("--epochs", "needs a value"),
        ("--n_layers=1 --nl_groups=2", "cannot exceed"),
        ("--nl_form=exakt", "exact, sampled, official"),
        ("--model=XSimGCL --n_layers=2 --layer_cl=3", "layer_cl (3) cannot exceed n_layers (2)"),
        ("--model=IMPGCN --groups=65", "less than or equal to 64"),
        ("--model=SGL --drop_ratio=1", "drop_ratio"),
        ("--model=NCL --ssl_temp=0", "ssl_temp"),
        ("--preset=quick", "fast, official, paper"),
        ("--model=Nope", "NLGCL"),
        ("--metrics=AUC", "ranking metrics"),
        ("--valid_metric=NDCG", "NDCG@10"),
        ("--eval_args={mode:uni100}", "eval_args"),
        ("--user_inter_num_interval=5", "interval"),
        ("--enable_amp=True", "cannot be set"),
        ("--config_files missing.yaml", "missing.yaml"),
        ("--learning_rate=__import__('os').mkdir('ran')", "learning_rate"),
        ("stray", "Unexpected"),
    ],
)
def test_a_bad_setting_stops_the_run_before_data_loads(words, message):
    done = command("train", "--data", "absent.csv", *words.split())
    assert done.code == 2 and message in done.err and "Traceback" not in done.err
    assert not list(Path().iterdir())


def test_values_are_read_as_data():
    words = ["--topk", "[5, 10]", "--user-inter-num-interval=[5,10]", "--shuffle", "False"]
    wanted = {"topk": [5, 10], "user_inter_num_interval": "[5,10]", "shuffle": False}
    assert parse_keys(words) == wanted


def test_the_api_ignores_argv_and_leaves_the_visible_gpus_alone(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["script", "--epochs=1"])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    assert nl.train(clicks(), gpu_id="1", use_gpu=False, **QUICK).result["epochs"] == 3
    assert os.environ["CUDA_VISIBLE_DEVICES"] == "3"


def test_use_gpu_false_is_obeyed_where_there_is_one(monkeypatch):
    import torch

    from nlgcl_recbole.pipeline.factory import on_this_machine

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    for keys, device in (({}, "cuda:0"), ({"gpu_id": 1}, "cuda:1"), ({"use_gpu": False}, "cpu")):
        assert on_this_machine(resolve(keys)).run.device == device
    with pytest.raises(nl.UserError, match="no device cuda:5"):
        on_this_machine(resolve({"device": "cuda:5"}))


@pytest.mark.parametrize(
    "words",
    [
        "--help",
        "train --help",
        "train --epoch 3",
        "train --cl_temp 0",
        "train --model SGL --type x",
    ],
)
def test_help_and_a_bad_key_import_nothing_heavy(words):
    code = """
import atexit, sys
from nlgcl_recbole.cli import main
atexit.register(lambda: print({"torch", "recbole", "numba", "pandas", "numpy"} & set(sys.modules)))
try: main(sys.argv[1:])
except SystemExit: pass
"""
    assert python(code, *words.split()).endswith("set()\n")


def test_a_later_layer_beats_an_earlier_shorthand():
    file = {"min_interactions": 16, "split": "time", "min_rating": 5, "device": "cuda"}
    flags = {
        "user_inter_num_interval": "[2,inf)",
        "eval_args": {"order": "RO"},
        "val_interval": {"rating": "[1,inf)"},
        "use_gpu": False,
    }
    values = resolve(file, flags).recorded()
    assert [values[f"{side}_inter_num_interval"] for side in ("user", "item")] == [
        "[2,inf)",
        "[16,inf)",
    ]
    assert (values["eval_args"]["order"], values["val_interval"]) == ("RO", flags["val_interval"])
    assert values["min_rating"] is values["device"] is None
    assert resolve(flags, file).recorded()["user_inter_num_interval"] == "[16,inf)"


def test_derived_layers_make_room_for_the_groups_asked_for():
    assert nl.train(clicks(), nl_groups=4, **QUICK).result["config"]["n_layers"] == 4


@pytest.mark.parametrize(
    ("settings", "pointer"),
    [
        ({"eval_setting": "TO_RS,full"}, "--split time"),
        ({"eval_args": {"split": {"TS": [8, 1, 1]}}}, "--split time"),
        ({"eval_args": {"mode": {"valid": "uni100", "test": "full"}}}, "run_recbole"),
        ({"neg_sampling": {"uniform": 1}}, "--train_neg_sample_args"),
        (
            {"min_user_inter_num": 5, "lowest_val": {"rating": 3}},
            "(?s)min_interactions.*min_rating",
        ),
        ({"world_size": 2}, "--nproc"),
        ({"dropout_prob": 0.1}, r"Unknown setting dropout_prob\.$"),
    ],
)
def test_a_key_of_recboles_that_we_lack_points_to_its_replacement(settings, pointer):
    with pytest.raises(nl.UserError, match=pointer) as refusal:
        resolve(settings)
    assert "Did you mean" not in str(refusal.value)


def test_every_replacement_that_we_suggest_is_accepted():
    replaced = properties.ours("replaced")
    texts = [group["use"] for group in replaced["groups"]] + [replaced["eval_args"]["split"]["TS"]]
    found = re.findall(r"(--\w+) '([^']+)'", " ".join(texts))
    assert len(found) >= 8
    for flag, value in found:
        assert flag[2:] in resolve(parse_keys([flag, value])).given
