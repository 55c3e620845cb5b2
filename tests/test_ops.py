"""Each fast operation against its naive twin, in value and gradient."""

from dataclasses import replace
from functools import wraps
from importlib import import_module
from itertools import cycle

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map

import naive
from helpers import needs_gpu
from nlgcl_recbole.models.backends import load_backend
from nlgcl_recbole.ops.graph import Graph
from nlgcl_recbole.ops.interface import AdamStep, Positives, Softmax
from nlgcl_recbole.ops.numba import bands, runtime
from nlgcl_recbole.ops.numba.backend import NumbaOps
from nlgcl_recbole.ops.torch.backend import TorchOps

seeds = st.integers(0, 2**31)
dtypes = st.sampled_from([torch.float32, torch.float64])


class OnCuda:
    """Runs a back end on a GPU, for tensors that live on the CPU."""

    def __init__(self, ops):
        self.ops = ops

    def __getattr__(self, name):
        def moved(value, device):
            if isinstance(value, Positives):
                parts = value.anchors, value.partners, value.weights
                return Positives(*(part.to(device) for part in parts))
            return value.to(device) if isinstance(value, torch.Tensor) else value

        def call(*arguments, **options):
            sent = tree_map(lambda value: moved(value, "cuda"), arguments)
            result = getattr(self.ops, name)(*sent, **options)
            if result is None:
                for ours, changed in zip(arguments, sent, strict=True):
                    if isinstance(ours, torch.Tensor):
                        ours.detach().copy_(changed.detach())
            return tree_map(lambda value: moved(value, "cpu"), result)

        return call


def spare_the_interpreter(monkeypatch):
    """Leaves out two things that take most of the time of Triton's interpreter, to no effect."""
    interpreter = import_module("triton.runtime.interpreter")
    builder, patch, patched = interpreter.interpreter_builder, interpreter._patch_lang, set()

    def patch_once_a_launch(function):
        if function.__module__.startswith("nlgcl_recbole"):
            patched.clear()
        elif function.__module__ in patched:
            return None
        patched.add(function.__module__)
        return patch(function)

    # It patches the whole language again at each call of a function such as `tl.sum`.
    monkeypatch.setattr(interpreter, "_patch_lang", patch_once_a_launch)
    # It looks for overflow in each operation on integers, and drops the answer unless debugging.
    options = replace(builder.options, sanitize_overflow=builder.options.debug)
    monkeypatch.setattr(builder, "options", options)


ON_A_GPU = [pytest.param(f"{name} on cuda", marks=needs_gpu) for name in ("torch", "triton")]


@pytest.fixture(params=["numba", "numba on 3 threads", "torch", "interpreted triton", *ON_A_GPU])
def ops(request, monkeypatch):
    monkeypatch.setattr(runtime, "_WORTH_A_THREAD", 1)
    if "3 threads" in request.param:
        monkeypatch.setattr(bands, "_COLUMNS_A_BAND", 4)
        monkeypatch.setattr(bands, "_FEWEST_NEIGHBOURS", 1)
    if "cuda" in request.param:
        return OnCuda(load_backend(request.param.split()[0], torch.device("cuda"), 1, 0))
    if "triton" in request.param:
        if torch.cuda.is_available():
            pytest.skip("a GPU runs the compiled kernels")
        pytest.importorskip("triton")
        spare_the_interpreter(monkeypatch)
        if handle := getattr(request.function, "hypothesis", None):
            # The interpreter is slow, so it takes every fourth example.
            test, turns = handle.inner_test, cycle([False, False, False, True])
            thinned = wraps(test)(lambda *a, **k: test(*a, **k) if next(turns) else None)
            monkeypatch.setattr(handle, "inner_test", thinned)
        return import_module("nlgcl_recbole.ops.triton.backend").TritonOps()
    return TorchOps() if request.param == "torch" else NumbaOps(1 + 2 * ("3" in request.param))


def top_k(ops, queries, items, masked, k):
    device = torch.device("cuda") if isinstance(ops, OnCuda) else items.device
    ranker = getattr(ops, "ops", ops).ranker(device, items.numpy(), np.arange(len(items)) > 0)
    return ranker.top_k(queries.numpy(), masked.sorted_indices(), np.arange(len(queries)), k)


def agree(fast, slow, tensors, dtype, looser=1):
    """The twin always runs in float64."""
    inputs = [t.to(dtype).requires_grad_() for t in tensors]
    exact = [t.detach().double().requires_grad_() for t in inputs]
    got, wanted = fast(*inputs), slow(*exact)
    upstream = torch.randn_like(wanted)
    grads = torch.autograd.grad(got, inputs, upstream.to(dtype))
    twins = torch.autograd.grad(wanted, exact, upstream)
    tolerance = looser * (2e-5 if dtype == torch.float32 else 1e-11)
    for a, b in zip((got, *grads), (wanted, *twins), strict=True):
        assert_close(a.double(), b, rtol=tolerance, atol=tolerance * max(1, b.abs().max().item()))


def random_seen(users, items, density, seed):
    return sp.csr_array(np.random.default_rng(seed).random((users, items)) < density)


def test_a_product_across_refuses_the_wrong_sides_rows():
    with pytest.raises(ValueError, match="must have 7 rows"):
        NumbaOps(1).across(Graph(random_seen(3, 7, 0.5, 0)), torch.ones(3, 4), to_users=True)


def test_bands_change_no_bit_of_a_product(monkeypatch):
    seen, x = random_seen(130, 90, 0.5, 0), torch.randn(220, 9)
    monkeypatch.setattr(bands, "_COLUMNS_A_BAND", 20)
    graph, ops = Graph(seen).with_item_exponent(0.3), NumbaOps(1)
    assert [len(bands.bands_of(graph, x.dtype, way)) for way in (True, False)] == [3, 5]
    assert torch.equal(ops.propagate(graph, [x], 1).layers[1], ops.product(graph, x))


@given(seeds, dtypes, st.integers(1, 150), st.integers(1, 4), st.booleans(), st.floats(0, 1))
def test_propagation(ops, seed, dtype, width, n_layers, some_rows, density):
    torch.manual_seed(seed)
    seen = random_seen(13, 19, density**2, seed)
    rows = torch.randperm(32)[: 1 + seed % 32].sort().values if some_rows else None
    # Outputs that the loss leaves out send no gradient back.
    used = torch.randperm(n_layers + 2)[: 1 + seed % (n_layers + 2)]

    def fast(*tables):
        layers, mean = ops.propagate(Graph(seen), tables, n_layers, rows)
        return torch.stack([[*layers, mean][i] for i in used])

    def slow(*tables):
        layers = naive.layers(seen, torch.cat(tables), n_layers)
        outputs = torch.stack([*layers, sum(layers) / len(layers)])[used]
        return outputs if rows is None else outputs[:, rows]

    agree(fast, slow, [torch.randn(13, width), torch.randn(19, width)], dtype)


@given(seeds, st.integers(1, 70), st.floats(0.3, 1))
def test_a_product_across_the_graph(ops, seed, width, density):
    torch.manual_seed(seed)
    seen = random_seen(13, 19, density**2, seed)
    half = naive.adjacency(seen)[:13, 13:]
    for matrix in (half, half.T):
        x = torch.randn(matrix.shape[1], width).double()
        assert_close(ops.across(Graph(seen), x, matrix is half), matrix @ x)


@given(seeds, dtypes, st.integers(1, 70), st.floats(0.3, 1))
def test_a_product_with_weights_of_its_own(ops, seed, dtype, width, density):
    torch.manual_seed(seed)
    seen = random_seen(13, 19, density**2, seed)
    graph, entries = Graph(seen), naive.adjacency(seen).nonzero(as_tuple=True)
    slow = lambda x, w: x.new_zeros(32, 32).index_put(entries, w) @ x  # noqa: E731
    tensors = [torch.randn(32, width), torch.randn(2 * seen.nnz)]
    agree(lambda x, w: ops.product(graph, x, w), slow, tensors, dtype)


def test_a_product_through_pygs_layer():
    from nlgcl_recbole.ops.torch.pyg import LGConv

    seen, ops = random_seen(13, 19, 0.3, 0), TorchOps(LGConv(normalize=False))
    graph, entries = Graph(seen), naive.adjacency(seen).nonzero(as_tuple=True)
    slow = lambda x, w: x.new_zeros(32, 32).index_put(entries, w) @ x  # noqa: E731
    tensors = [torch.randn(32, 5), torch.randn(2 * seen.nnz)]
    agree(lambda x, w: ops.product(graph, x, w), slow, tensors, torch.double)


@given(seeds)
def test_a_graph_that_keeps_some_pairs(ops, seed):
    torch.manual_seed(seed)
    seen = random_seen(13, 19, 0.3, seed)
    kept, rest = torch.rand(seen.nnz) < 0.5, seen.copy()
    rest.data = kept.numpy()
    matrix = naive.adjacency(rest)
    graph = Graph(seen).keeping(kept)
    agree(lambda x: ops.product(graph, x), lambda x: matrix @ x, [torch.randn(32, 5)], torch.double)


@given(seeds, dtypes, st.integers(2, 70))
def test_noise_has_its_length_and_its_signs_and_takes_no_gradient(ops, seed, dtype, width):
    torch.manual_seed(seed)
    seen, table = random_seen(13, 19, 0.15, seed), torch.randn(32, width, dtype=dtype)
    matrix = naive.adjacency(seen)

    def fast(x):
        torch.manual_seed(seed)
        return torch.stack(ops.propagate(Graph(seen), [x], 2, noise=0.3).layers)

    layers = fast(table).double()
    clean = matrix @ layers[:2]
    noise = layers[1:] - clean
    assert_close(
        noise.norm(dim=2), 0.3 * (matrix.sum(1) > 0).expand(2, 32).double(), atol=1e-5, rtol=0
    )
    assert (noise * clean).min() > -1e-6

    def slow(x):
        first = matrix @ x + noise[0]
        return torch.stack([x, first, matrix @ first + noise[1]])

    agree(fast, slow, [table], dtype)


def test_noise_is_uniform_and_fresh(ops):
    graph, table = Graph(sp.csr_array(np.eye(100))), torch.ones(200, 256)
    draws = [ops.propagate(graph, [table], 1, noise=1.0).layers[1] - 1 for _ in range(2)]
    first, second = (draw / draw.amax(1, keepdim=True) for draw in draws)
    assert_close(first.histc(10) / first.numel(), torch.full([10], 0.1), atol=0.01, rtol=0)
    for other in (second, first.roll(1, 0), first.roll(1, 1)):
        assert abs(np.corrcoef(first.ravel(), other.ravel())[0, 1]) < 0.03


@given(seeds, dtypes, st.integers(1, 70), st.integers(1, 200))
def test_pair_scores(ops, seed, dtype, width, n_pairs):
    torch.manual_seed(seed)
    left, right = torch.randint(17, (2, n_pairs))
    fast = lambda x: ops.pair_scores(x, left, right)  # noqa: E731
    agree(fast, lambda x: (x[left] * x[right]).sum(1), [torch.randn(17, width)], dtype)


def check_contrast(
    ops, dtype, n_anchors, groups, n_candidates, width, temperature, counted=False, cosine=True
):
    n_x, n_y = n_anchors + 3, 23
    shape = groups, n_candidates
    softmaxes = [
        Softmax(
            torch.randperm(n_x)[:n_anchors],
            torch.rand(n_anchors),
            torch.randint(n_y, shape),
            torch.randint(1, 4, shape) if counted else None,
        )
        for _ in range(2)
    ]
    pairs = torch.randint(n_x, (31,)), torch.randint(n_y, (31,)), torch.rand(31)

    def loss(function, x, y):
        positives = Positives(*pairs[:2], pairs[2].to(x.dtype))
        terms = [s._replace(weights=s.weights.to(x.dtype)) for s in softmaxes]
        return function(x, y, positives, terms, temperature, cosine)

    agree(
        lambda x, y: loss(ops.contrast, x, y),
        lambda x, y: loss(naive.contrast, x, y),
        [torch.randn(n_x, width), torch.randn(n_y, width)],
        dtype,
        looser=max(1, 0.1 / temperature),
    )


@given(
    seeds,
    dtypes,
    st.integers(1, 60),
    st.integers(1, 30),
    st.integers(1, 150),
    st.integers(2, 140),
    st.sampled_from([2.0, 0.2, 0.04, 0.039, 0.001]),
    st.booleans(),
)
def test_contrast(ops, seed, dtype, anchors, groups, candidates, width, temperature, counted):
    torch.manual_seed(seed)
    check_contrast(ops, dtype, anchors, groups, candidates, width, temperature, counted)


@given(seeds, dtypes, st.integers(1, 60), st.integers(1, 150), st.sampled_from([2.0, 0.02]))
def test_contrast_of_dot_products_too_large_to_exponentiate(
    ops, seed, dtype, anchors, candidates, temperature
):
    torch.manual_seed(seed)
    check_contrast(ops, dtype, anchors, 2, candidates, 9, temperature, True, cosine=False)


@pytest.mark.parametrize(("anchors", "candidates"), [(193, 31), (385, 4097), (57, 140_001)])
def test_contrast_where_the_last_tile_has_one_row(ops, anchors, candidates):
    torch.manual_seed(0)
    check_contrast(ops, torch.float64, anchors, 1, candidates, 8, 0.1)


def test_the_torch_back_end_never_holds_anchors_by_candidates():
    largest = 0

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            nonlocal largest
            result = function(*args, **(kwargs or {}))
            largest = max(largest, result.numel() if isinstance(result, torch.Tensor) else 0)
            return result

    x, y = torch.randn(2000, 4, requires_grad=True), torch.randn(10_000, 4, requires_grad=True)
    anchors, ones = torch.arange(2000), torch.ones(2000)
    softmax = Softmax(anchors, ones, torch.arange(10_000)[None])
    with Watch():
        TorchOps().contrast(x, y, Positives(anchors, anchors, ones), [softmax], 0.2).backward()
        top_k(TorchOps(), x.detach(), y.detach(), sp.csr_array((2000, 10_000), dtype=bool), 10)
    assert 10_000 < largest < 2000 * 10_000 / 8


@given(seeds, dtypes, st.sampled_from([0.0, 0.1]))
def test_adam_and_blend(ops, seed, dtype, decay):
    torch.manual_seed(seed)
    weight = torch.randn(7, 5, dtype=dtype, requires_grad=True)
    twin = weight.detach().clone().requires_grad_()
    mean, var, average = torch.zeros(3, 7, 5, dtype=dtype)
    optimiser = torch.optim.Adam([twin], lr=0.03, weight_decay=decay)
    for number in range(1, 6):
        twin.grad = torch.randn_like(twin) * (torch.rand(7, 1) < 0.7)
        ops.adam(weight, twin.grad, mean, var, AdamStep(number, 0.03, decay))
        optimiser.step()
        assert_close(weight, twin)
        wanted = 0.75 * average + 0.25 * weight
        ops.blend(average, weight, 0.25)
        assert_close(average, wanted)


@given(
    seeds, st.sampled_from([1, 5, 49]), st.sampled_from([2, 33, 1025, 12_300]), st.integers(1, 300)
)
def test_top_k(ops, seed, n_queries, n_items, k):
    torch.manual_seed(seed)
    queries, items = torch.randn(n_queries, 9).double(), torch.randn(n_items, 9).double()
    masked = random_seen(n_queries, n_items, [0, 0.3, 0.99, 1][seed % 4], seed)
    scores = np.where(masked.toarray(), -np.inf, (queries @ items.T).numpy())
    scores = np.pad(scores[:, 1:], ((0, 0), (1, k)), constant_values=-np.inf)
    order = np.argsort(-scores, axis=1, kind="stable")[:, :k]
    wanted = np.take_along_axis(scores, order, 1)

    ids, best = top_k(ops, queries, items, masked, k)
    np.testing.assert_array_equal(ids, np.where(np.isinf(wanted), 0, order))
    np.testing.assert_allclose(best, wanted, atol=1e-5)


@given(seeds, st.sampled_from([70, 7000]), st.integers(1, 80))
def test_top_k_breaks_ties_by_the_lower_id(seed, n_items, k):
    torch.manual_seed(seed)
    queries, items = (
        torch.randint(-1, 2, (9, 2)).float(),
        torch.randint(-3, 4, (n_items, 2)).float(),
    )
    ids, _ = top_k(NumbaOps(1), queries, items, sp.csr_array((9, n_items), dtype=bool), k)
    order = 1 + np.argsort(-(queries @ items[1:].T).numpy(), axis=1, kind="stable")
    np.testing.assert_array_equal(ids, np.pad(order, ((0, 0), (0, k)))[:, :k])


def test_a_live_tensor_keeps_its_buffer():
    ops, graph = NumbaOps(1), Graph(random_seen(9, 9, 0.5, 0))
    kept = ops.propagate(graph, [torch.ones(18, 4)], 2).mean[3:]
    copy = kept.clone()
    for _ in range(3):
        ops.propagate(graph, [torch.randn(18, 4)], 2)
    assert torch.equal(kept, copy)


def test_propagation_refuses_a_repeated_row():
    graph, rows = Graph(sp.eye_array(5, dtype=bool, format="csr")), torch.tensor([1, 1, 1, 2])
    with pytest.raises(ValueError, match="repeat"):
        NumbaOps(1).propagate(graph, [torch.ones(10, 4)], 1, rows)
