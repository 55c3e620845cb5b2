"""The installed package, and the docs' examples as they are written."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from helpers import ROOT, examples, python
from nlgcl_recbole.models.registry import our_models
from nlgcl_recbole.settings.schema import COMMON_SETTINGS


def run(*words, **options):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def pip(verb, *words):
    run(
        sys.executable, "-m", "pip", verb, "--no-deps", "--no-build-isolation", "--no-index", *words
    )


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """A folder with `source`, a git repository, and `site`, where its wheel is installed."""
    home = tmp_path_factory.mktemp("install")
    for name in ("nlgcl_recbole", "properties"):
        shutil.copytree(ROOT / name, home / "source" / name, ignore=lambda *_: ["__pycache__"])
    for name in ("setup.cfg", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, home / "source")
    for words in ("init", "add .", "-c user.name=test -c user.email=test commit -m source"):
        run("git", *words.split(), cwd=home / "source")
    pip("wheel", "--wheel-dir", home, home / "source")
    pip("install", "--target", home / "site", *home.glob("*.whl"))
    return home


def test_a_wheel_and_a_git_url_both_hold_every_module_and_default(installed):
    pip("install", "--target", "from-git", f"git+{(installed / 'source').as_uri()}")

    def files(folder):
        return {
            p.relative_to(folder)
            for p in folder.rglob("*")
            if p.suffix in (".py", ".yaml", ".hyper", ".jinja")
        }

    wanted = files(ROOT / "nlgcl_recbole") | {"properties" / p for p in files(ROOT / "properties")}
    assert (
        files(installed / "site/nlgcl_recbole") == wanted == files(Path("from-git/nlgcl_recbole"))
    )


def test_the_readmes_walk_through_runs_from_the_wheel(installed):
    site = installed / "site"
    env = os.environ | {"PYTHONPATH": str(site), "PATH": f"{site / 'bin'}:{os.environ['PATH']}"}
    where = run(sys.executable, "-c", "import nlgcl_recbole as n; print(n.__file__)", env=env)
    assert where.startswith(str(site))
    # Other tests have compiled the kernels. numba takes these only where the source is the same.
    kernels = "nlgcl_recbole/ops/numba/__pycache__"
    (site / kernels).mkdir(exist_ok=True)
    for file in (ROOT / kernels).glob("*.nb[ci]"):
        shutil.copy(file, site / kernels)
    shutil.copytree(ROOT / "examples", "examples")
    shells = {"sh": ["bash", "-ec"], "python": [sys.executable, "-c"]}
    printed = [
        run(*shells[kind], code, env=env) for kind, code in examples("README.md", "Your own data")
    ]

    lists, clicks = pd.read_csv("recommendations.csv"), pd.read_csv("examples/clicks.csv")
    assert list(lists) == ["user_id", "item_id", "rank", "score"]
    assert len(lists) == 10 * clicks["user_id"].nunique() and lists.merge(clicks).empty
    assert re.search(r"new2,book-\d+,1,", "".join(printed))
    assert "u17" in printed[-1]


def test_the_faiss_example_finds_the_models_best_items(unblended):
    unblended.export("vectors")
    ((_, code),) = [
        e for e in examples("docs/recommending.md", "Serving from FAISS") if "faiss" in e[1]
    ]
    assert python(code).strip() == str(
        unblended.recommend("u17", exclude="none")["item_id"].tolist()
    )


def test_the_docs_name_every_setting():
    pages = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    keys = [
        key
        for schema in (*COMMON_SETTINGS, *(spec.schema for spec in our_models().values()))
        for key in schema.model_fields
    ]
    assert [key for key in keys if not re.search(rf"`(--)?{key}\b", pages)] == []
