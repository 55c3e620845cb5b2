"""Products in bfloat16: where they are chosen, and how near they come to float32's."""

import os
import platform
import subprocess
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import naive
import nlgcl_recbole as nl
from helpers import QUICK, clicks, needs_gpu, same_weights
from nlgcl_recbole.models import base
from nlgcl_recbole.models.backends import load_backend, precision_for
from nlgcl_recbole.ops.interface import Positives, Softmax
from nlgcl_recbole.ops.numba import vectors

ZEN_4, XEON, ZEN_3 = {"avx512bf16", "sse4a"}, {"avx512bf16"}, {"sse4a"}


@pytest.mark.parametrize(
    ("cpu", "chosen", "backend", "is_bfloat16"),
    [
        (ZEN_4, None, "numba", True),
        (ZEN_4, "float32", "numba", False),
        (ZEN_4, "bfloat16", "torch", False),
        (XEON, None, "numba", False),
        (XEON, "bfloat16", "numba", True),
        (ZEN_3, None, "numba", False),
        (ZEN_3, "bfloat16", "numba", False),
        (ZEN_3, None, "triton", True),
    ],
)
def test_it_is_chosen_where_it_gains(cpu, chosen, backend, is_bfloat16, monkeypatch):
    monkeypatch.setattr(vectors, "cpu_has", cpu.__contains__)
    assert precision_for(chosen, backend) == ("bfloat16" if is_bfloat16 else "float32")


@pytest.mark.parametrize("backend", ["numba", pytest.param("triton", id="cuda", marks=needs_gpu)])
@given(st.integers(0, 2**31), st.integers(1, 400), st.integers(2, 150), st.integers(8, 128))
def test_the_contrast_is_within_bfloat16s_rounding(backend, seed, anchors, candidates, width):
    """A CPU that lacks the instruction does its arithmetic in other ones."""
    torch.manual_seed(seed)
    device = torch.device("cpu" if backend == "numba" else "cuda")
    ids, weights = torch.arange(anchors, device=device), torch.rand(anchors).to(device)
    pool = torch.randint(anchors + 9, (2, candidates)).to(device)
    tables = [torch.randn(anchors + 9, width).to(device).requires_grad_() for _ in range(2)]

    def results(contrast, kind):
        terms = Positives(ids, ids, weights.to(kind)), [Softmax(ids, weights.to(kind), pool)]
        value = contrast(*(table.to(kind) for table in tables), *terms, 0.2)
        return value / anchors, torch.cat(torch.autograd.grad(value, tables))

    value, grads = results(
        load_backend(backend, device, 2, width, "bfloat16").contrast, torch.float
    )
    wanted, twins = results(naive.contrast, torch.double)
    assert value.item() == pytest.approx(wanted.item(), abs=0.02)
    assert 1e-5 < (grads - twins).norm() / twins.norm() < 0.02


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it compiles for x86")
def test_the_loops_compile_to_a_zen_4s_instructions():
    script = """if True:
        from numba import float32, int16, int32, njit, uint32
        from nlgcl_recbole.ops.numba import panel, screen
        @njit([(float32[:, ::1], uint32[:, ::1], int16[:, ::1], int32[:, ::1])])
        def both(sums, pairs, rough, queries):
            panel.panel_product(sums, pairs.T, pairs, True)
            screen.rough_scores(rough, queries, rough)
        print(*both.inspect_asm().values())"""
    features = "+avx2,+fma,+avx512f,+avx512bw,+avx512vl,+avx512bf16"
    env = os.environ | {"NUMBA_CPU_NAME": "skylake-avx512", "NUMBA_CPU_FEATURES": features}
    code = subprocess.check_output([sys.executable, "-c", script], env=env, text=True)
    assert code.count("vdpbf16ps\t%zmm") >= 16 and code.count("vpmaddubsw\t%zmm") >= 8


@pytest.mark.parametrize("preset", ["fast", "official"])
def test_its_learning_curve_follows_float32s(preset, monkeypatch):
    monkeypatch.setattr(base, "precision_for", lambda *_: precision)
    curves, settings = [], QUICK | {"preset": preset, "device": "cpu", "epochs": 5, "blend": False}
    for precision in ("float32", "bfloat16"):  # noqa: B007
        history = nl.train(clicks(), **settings).result["history"]
        curves.append([row["loss"] for row in history])
    assert curves[1] == pytest.approx(curves[0], rel=0.002) and curves[1] != curves[0]


def test_a_cpu_without_the_instruction_trains_in_float32(monkeypatch, capsys):
    settings = QUICK | {"device": "cpu"}
    plain = nl.train(clicks(), precision="float32", **settings)
    monkeypatch.setattr(vectors, "cpu_has", ZEN_3.__contains__)
    asked = nl.train(clicks(), precision="bfloat16", **settings)
    assert asked.result["config"]["precision"] == "float32" and same_weights(plain, asked)
    assert capsys.readouterr().err.count("no bfloat16 products") == 1


@pytest.mark.parametrize("preset", ["paper", "official"])
def test_the_published_presets_ask_for_float32(preset):
    run = nl.train(clicks(), preset=preset, **QUICK | {"epochs": 1})
    assert run.result["config"]["precision"] == "float32"
