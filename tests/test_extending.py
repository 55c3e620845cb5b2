"""The examples of `docs/extending.md`, in a copy of the checkout."""

import json
import re
import shlex
import shutil
from pathlib import Path

import nlgcl_recbole as nl
from helpers import ROOT, python, same_weights

RUN_ALL = """
import sys, json, nlgcl_recbole
from nlgcl_recbole.cli import main
print(nlgcl_recbole.__file__)
for words in json.loads(sys.argv[1]):
    try: main(words)
    except SystemExit as stop: assert not stop.code
"""


def test_a_form_is_one_class_and_a_model_is_one_file_and_its_yaml():
    for folder in ("nlgcl_recbole", "properties", "examples"):
        shutil.copytree(ROOT / folder, folder)
    page = (ROOT / "docs/extending.md").read_text()
    files = re.findall(r"`(\S+)`:\n\n```(?:python|yaml)\n(.*?)```", page, re.DOTALL)
    assert len(files) == 3
    for path, text in files:
        with Path(path).open("a") as file:
            file.write(text)
    commands = [shlex.split(line) for line in re.findall(r"^nlgcl (.*)", page, re.MULTILINE)]
    assert python(RUN_ALL, json.dumps(commands)).startswith(str(Path.cwd()))

    usual = nl.train("examples/clicks.csv", show_progress=False)
    form, model = nl.load("runs/uniform"), nl.load("runs/last-layer")
    assert form.result["config"]["nl_form"] == "uniform" and not same_weights(form, usual)
    assert (model.result["config"]["model"], model.result["config"]["gain"]) == ("LastLayer", 0.5)
    for run in (form, model):
        assert run.result["test"]["ndcg@10"] > 0.8 * usual.result["test"]["ndcg@10"]
        assert len(run.recommend("u17")) == 10
