"""Libraries keep seeds and thread counts for the whole process. We set them, and give them back."""

import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from nlgcl_recbole.settings.config import RunConfig


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def isolated(config: RunConfig, seed: int | None = None) -> Iterator[None]:
    run = config.run
    device, seed = torch.device(run.device or "cpu"), run.seed if seed is None else seed
    on_gpu, threads = device.type == "cuda", run.threads or torch.get_num_threads()
    with ExitStack() as stack:
        stack.enter_context(threadpool_limits(threads, "blas"))
        stack.enter_context(torch_threads(threads))
        stack.enter_context(torch.random.fork_rng([device] if on_gpu else []))
        torch.manual_seed(seed)
        # RecBole's samplers and models draw from Python's and NumPy's global generators.
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        random.seed(seed)
        np.random.seed(seed)
        # Unless torch is told otherwise, sums on a GPU differ from run to run. So do the gradients
        # of indexing on a CPU, which RecBole's own models use. Torch's CSR product on a GPU differs
        # whatever it is told, so there the `torch` back end would be slower for nothing.
        is_mendable = (on_gpu and run.backend != "torch") or not config.spec.is_ours
        if is_mendable and run.reproducibility and not torch.are_deterministic_algorithms_enabled():
            # `use_deterministic_algorithms` does the same, after seconds of importing a compiler.
            torch.set_deterministic_debug_mode("warn")
            stack.callback(torch.set_deterministic_debug_mode, "default")
            # It would also fill every new array, which only helps to find bugs.
            fills = torch.utils.deterministic, "fill_uninitialized_memory"
            stack.callback(setattr, *fills, getattr(*fills))
            setattr(*fills, False)
        yield
