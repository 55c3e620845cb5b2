"""The README's research commands. `test_own_model.py` runs those with a model of one's own."""

import runpy
import shlex
import sys
from pathlib import Path

import pytest

from helpers import ROOT, clicks, command, examples, write_atomic
from test_catalogue import archive, server, yelp  # noqa: F401

BLOCKS = [code for _, code in examples("README.md", "Research") if "my_model" not in code]
LINES = [line for code in BLOCKS for line in code.replace("\\\n", "").splitlines() if line]
LIMITS = {"compare": ["--seeds=1"], "tune": ["--trials=1", "--algo=random"]}


@pytest.mark.parametrize("line", LINES, ids=lambda line: line.partition("#")[0].strip())
def test_a_research_command_runs_as_written(line, server, trials_here, monkeypatch):  # noqa: F811
    program, verb, *words = shlex.split(line, comments=True)
    words += ["--max_steps=1", "--threads=1", *LIMITS.get(verb, [])]
    reviews = yelp()[0] if "yelp" in words else clicks()
    server.body = archive({"set.inter": reviews})
    # A folder of this name stands in for the bundled set, which takes several times as long.
    write_atomic(clicks().assign(rating=5, timestamp=1), "dataset/ml-100k/ml-100k.inter")
    if program == "python":
        monkeypatch.setattr(sys, "argv", [verb, *words])
        with pytest.raises(SystemExit) as stop:
            runpy.run_path(str(ROOT / verb), run_name="__main__")
        assert stop.value.code == 0 and len(server.asked) == 1
    else:
        done = command(verb, *words)
        assert program == "nlgcl" and done.code == 0, done.err
        assert "120 users" in done.err and "failed" not in done.out + done.err
    assert len(list(Path("runs").glob("*/report.html"))) == 1
