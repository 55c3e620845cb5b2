"""Three Triton kernels. None uses atomic sums, so each gives the same result on every run."""

import torch
import triton
import triton.language as tl
from torch import Tensor

# `attend` holds whole rows in registers.
WIDEST = 128
_ENTRIES, _COLUMNS, _BLOCK = 32, 64, 64
# Enough programs to keep every processor of a large GPU busy.
_PROGRAMS = 512
# It stands for the logarithm of 0, and is finite so that differences of it are too.
_LOWEST = -1e30


@triton.jit
def _weighted_sums(
    indptr: tl.tensor,
    indices: tl.tensor,
    weights: tl.tensor,
    table: tl.tensor,
    out: tl.tensor,
    width: tl.constexpr,
    n_entries: tl.constexpr,
    n_columns: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    columns = tl.program_id(1) * n_columns + tl.arange(0, n_columns)
    first, end = tl.load(indptr + row), tl.load(indptr + row + 1)
    total = tl.zeros((n_entries, n_columns), out.dtype.element_ty)
    while first < end:
        entries = first + tl.arange(0, n_entries)
        ids = tl.load(indices + entries, entries < end, 0).to(tl.int64)[:, None]
        weight = tl.load(weights + entries, entries < end, 0)[:, None]
        is_read = (weight != 0) & (columns < width)[None, :]
        total += weight * tl.load(table + ids * width + columns[None, :], is_read, 0)
        first += n_entries
    tl.store(out + row * width + columns, tl.sum(total, 0), columns < width)


def weighted_sums(indptr: Tensor, indices: Tensor, weights: Tensor, table: Tensor) -> Tensor:
    """The product of a CSR matrix, whose entries may repeat, and `table`."""
    out, width = table.new_empty(len(indptr) - 1, table.shape[1]), table.shape[1]
    arrays = (array.contiguous() for array in (indptr, indices, weights, table))
    with torch.cuda.device_of(table):
        _weighted_sums[len(out), triton.cdiv(width, _COLUMNS)](
            *arrays, out, width, _ENTRIES, _COLUMNS, num_warps=1
        )
    return out


@triton.jit(do_not_specialize=["n_pairs"])
def _pair_dots(
    table: tl.tensor,
    left: tl.tensor,
    right: tl.tensor,
    out: tl.tensor,
    n_pairs: tl.tensor,
    width: tl.constexpr,
    n_entries: tl.constexpr,
    n_columns: tl.constexpr,
) -> None:
    pairs = tl.program_id(0).to(tl.int64) * n_entries + tl.arange(0, n_entries)
    ones = table + tl.load(left + pairs, pairs < n_pairs, 0)[:, None] * width
    others = table + tl.load(right + pairs, pairs < n_pairs, 0)[:, None] * width
    total = tl.zeros((n_entries,), out.dtype.element_ty)
    for first in range(0, width, n_columns):
        columns = first + tl.arange(0, n_columns)[None, :]
        is_read = columns < width
        products = tl.load(ones + columns, is_read, 0) * tl.load(others + columns, is_read, 0)
        total += tl.sum(products, 1)
    tl.store(out + pairs, total, pairs < n_pairs)


def pair_dots(table: Tensor, left: Tensor, right: Tensor) -> Tensor:
    out, arrays = table.new_empty(len(left)), (a.contiguous() for a in (table, left, right))
    with torch.cuda.device_of(table):
        _pair_dots[(triton.cdiv(len(out), _ENTRIES),)](
            *arrays, out, len(out), table.shape[1], _ENTRIES, _COLUMNS
        )
    return out


@triton.jit(do_not_specialize=["n_queries", "n_keys", "keys_a_share"])
def _attend(
    queries: tl.tensor,
    keys: tl.tensor,
    biases: tl.tensor,
    factors: tl.tensor,
    log_totals: tl.tensor,
    means: tl.tensor,
    n_queries: tl.tensor,
    n_keys: tl.tensor,
    keys_a_share: tl.tensor,
    width: tl.constexpr,
    n_columns: tl.constexpr,
    block: tl.constexpr,
    lowest: tl.constexpr,
    kind: tl.constexpr,
) -> None:
    blocks = tl.cdiv(n_queries, block)
    run, share = (tl.program_id(0) // blocks).to(tl.int64), tl.program_id(1)
    own = tl.program_id(0) % blocks * block + tl.arange(0, block)
    columns = tl.arange(0, n_columns)[None, :]
    is_own = (own < n_queries)[:, None] & (columns < width)
    query = tl.load(queries + (run * n_queries + own)[:, None] * width + columns, is_own, 0)
    top, total = tl.full((block,), lowest, tl.float32), tl.zeros((block,), tl.float32)
    mean = tl.zeros((block, n_columns), tl.float32)
    first = share * keys_a_share
    end = tl.minimum(first + keys_a_share, n_keys)
    while first < end:
        places = first + tl.arange(0, block)
        is_key, places = places < end, run * n_keys + places
        is_read = is_key[:, None] & (columns < width)
        key = tl.load(keys + places[:, None] * width + columns, is_read, 0)
        # Three products on the tensor cores are about as exact as one in float32.
        logits = tl.dot(query.to(kind), tl.trans(key.to(kind)), input_precision="tf32x3")
        logits += tl.load(biases + places, is_key, lowest)[None, :]
        highest = tl.maximum(top, tl.max(logits, 1))
        terms, kept = tl.exp(logits - highest[:, None]), tl.exp(top - highest)
        top, total = highest, total * kept + tl.sum(terms, 1)
        terms *= tl.load(factors + places, is_key, 0)[None, :]
        mean = mean * kept[:, None] + tl.dot(terms.to(kind), key.to(kind), input_precision="tf32x3")
        first += block
    rows = (share * (tl.num_programs(0) // blocks) + run) * n_queries + own
    tl.store(log_totals + rows, top + tl.log(total), own < n_queries)
    tl.store(means + rows[:, None] * width + columns, mean / total[:, None], is_own)


def attend(
    queries: Tensor, keys: Tensor, biases: Tensor, factors: Tensor, in_bfloat16: bool
) -> tuple[Tensor, Tensor]:
    """For each query `q` of a run: `log Σ_k exp(q·k + bias_k)`, and the mean of `factor_k · k`
    under that softmax. The first axis of each argument is the run. It holds no queries × keys."""
    (runs, n_queries, width), n_keys = queries.shape, keys.shape[1]
    programs = runs * triton.cdiv(n_queries, _BLOCK)
    # Where there are few queries, several programs share their keys.
    keys_a_share = _BLOCK * triton.cdiv(n_keys, _BLOCK * max(1, _PROGRAMS // programs))
    shares = triton.cdiv(n_keys, keys_a_share)
    means = queries.new_empty(shares, *queries.shape)
    log_totals = queries.new_empty(means.shape[:-1])
    arrays = (a.contiguous() for a in (queries, keys, biases.clamp(min=_LOWEST), factors))
    sizes = n_queries, n_keys, keys_a_share, width, max(16, triton.next_power_of_2(width))
    kind = tl.bfloat16 if in_bfloat16 else tl.float32
    with torch.cuda.device_of(queries):
        _attend[programs, shares](*arrays, log_totals, means, *sizes, _BLOCK, _LOWEST, kind)
    if shares == 1:
        return log_totals[0], means[0]
    return log_totals.logsumexp(0), (log_totals.softmax(0)[..., None] * means).sum(0)
