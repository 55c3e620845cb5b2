"""Two GPUs on a machine that has none: CPU storages with a tag, under CUDA's rules for mixing."""

import weakref
from contextlib import contextmanager, nullcontext

import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

CPU = torch.device("cpu")
aten = torch.ops.aten
_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
_MOVES = {"to", "cpu", "cuda", "as_tensor"}


def _tensors(values):
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from _tensors(value)


def _storage(tensor):
    with torch._C.DisableTorchFunction():
        if not tensor.is_sparse_csr:
            return tensor.untyped_storage()
        with torch._C._DisableTorchDispatch():
            return tensor.values().untyped_storage()


def _device_of(tensor):
    return getattr(_storage(tensor), "tag", CPU)


def _numbered(device):
    device = torch.device(device)
    return CPU if device.type == "cpu" else torch.device("cuda", device.index or 0)


class _Generator(torch.Generator):
    def __new__(cls, device=None):
        return super().__new__(cls)


class FakeCuda:
    """`peak` is the most bytes that the GPUs have held."""

    def __init__(self):
        self.held = self.peak = 0
        self.generators = [torch.Generator(), torch.Generator()]
        # The device of the Python call under way, for what torch makes from nothing within it.
        self.making_on = CPU

    def tag(self, tensors, device):
        for storage in map(_storage, tensors if device != CPU else ()):
            if not hasattr(storage, "tag"):
                storage.tag = device
                self._hold(storage.nbytes())
                weakref.finalize(storage, self._hold, -storage.nbytes())

    def _hold(self, size):
        self.held += size
        self.peak = max(self.peak, self.held)

    def generator(self, device="cuda"):
        return self.generators[_numbered(device).index]


class _Calls(TorchFunctionMode):
    """Answers for a tensor's device, and keeps the name `cuda` from a torch that lacks it."""

    def __init__(self, cuda):
        super().__init__()
        self.cuda = cuda

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), function.__name__
        given = map(_device_of, _tensors([args, *kwargs.values()]))
        device = next((device for device in given if device != CPU), CPU)
        if name == "__get__" and function.__self__.__name__ in ("device", "is_cuda"):
            return device if function.__self__.__name__ == "device" else device != CPU
        if name in ("numpy", "__array__") and device != CPU:
            raise TypeError(f"can't convert {device} tensor to numpy")
        if name in _MOVES:
            return self._moved(function, args, kwargs)
        if kwargs.get("device") is not None:
            device, kwargs["device"] = _numbered(kwargs["device"]), CPU
        before, self.cuda.making_on = self.cuda.making_on, device
        try:
            return function(*args, **kwargs)
        finally:
            self.cuda.making_on = before

    def _moved(self, function, args, kwargs):
        first, *rest = args
        source = _device_of(first) if isinstance(first, Tensor) else CPU
        target = {"cpu": CPU, "cuda": "cuda"}.get(function.__name__, kwargs.pop("device", source))
        if rest and isinstance(rest[0], Tensor):
            target, rest[0] = _device_of(rest[0]), CPU
            rest.insert(1, args[1].dtype)
        elif rest and isinstance(rest[0], str | torch.device):
            target, rest[0] = rest[0], CPU
        tensor = first if function.__name__ == "cuda" else function(first, *rest, **kwargs)
        if (target := _numbered(target or source)) == source:
            return tensor
        with torch._C._DisableTorchDispatch():
            tensor = tensor.clone()
        self.cuda.tag([tensor], target)
        return tensor


class _Operations(TorchDispatchMode):
    """Refuses a mix of devices, and tags each result. It sees the backward pass too."""

    def __init__(self, cuda):
        super().__init__()
        self.cuda = cuda

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        given = list(_tensors([args, *kwargs.values()]))
        # CUDA takes a scalar or indices from the CPU, and copies either way.
        found = {d for t in given if (d := _device_of(t)) != CPU or t.dim()}
        if function.overloadpacket in _INDEXING and _device_of(args[0]) != CPU:
            found = {_device_of(t) for t in _tensors([args[0], *args[2:]]) if t.dim()}
        if function is aten.copy_.default:
            found = {_device_of(args[0])}
        if len(found) > 1:
            raise RuntimeError(f"{function} mixes devices: {sorted(map(str, found))}")
        is_new = not given or function is aten.lift_fresh.default
        device = self.cuda.making_on if is_new else next(iter(found), CPU)
        is_drawn = device != CPU and torch.Tag.nondeterministic_seeded in function.tags
        with _drawing_from(self.cuda.generator(device)) if is_drawn else nullcontext():
            result = function(*args, **kwargs)
        self.cuda.tag(_tensors([result]), device)
        return result


@contextmanager
def _drawing_from(generator):
    before = torch.get_rng_state()
    torch.set_rng_state(generator.get_state())
    yield
    generator.set_state(torch.get_rng_state())
    torch.set_rng_state(before)


@contextmanager
def fake_cuda():
    """It takes the `torch` back end, and replays no step."""
    cuda, run_backward = FakeCuda(), torch.autograd._engine_run_backward

    def watched_backward(*args, **kwargs):
        # A mode is off within the call that it handles, and our own gradients are made in this one.
        with _Calls(cuda):
            return run_backward(*args, **kwargs)

    answers = {
        "device_count": lambda: len(cuda.generators),
        "mem_get_info": lambda _: (1 << 34, 1 << 34),
        "memory_reserved": lambda _: cuda.held,
        "memory_allocated": lambda _: cuda.held,
        "manual_seed_all": lambda seed: [each.manual_seed(seed) for each in cuda.generators],
        "get_rng_state": lambda *device: cuda.generator(*device).get_state(),
        "set_rng_state": lambda state, *device: cuda.generator(*device).set_state(state),
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, answer in answers.items():
            patch.setattr(torch.cuda, name, answer)
        patch.setattr(torch.version, "cuda", None)
        patch.setattr(torch, "Generator", _Generator)
        patch.setattr(torch.autograd, "_engine_run_backward", watched_backward)
        with _Calls(cuda), _Operations(cuda):
            yield cuda
