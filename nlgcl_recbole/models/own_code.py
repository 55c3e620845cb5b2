"""The code behind a user's model: its checksum, and a copy of it for workers."""

import pickle
import re
import site
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from functools import cached_property, partial
from hashlib import sha256
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
import joblib

from nlgcl_recbole.errors import UserError
from nlgcl_recbole.models.contrast_forms import FORMS

_INSTALLED = sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()
# These say where a class was written, or are Python's own records.
_NOT_CODE = {"__module__", "__doc__", "__firstlineno__", "__dict__", "__weakref__", "_abc_impl"}
_NOT_CODE |= {"__annotations__", "__slotnames__"}


def _names(code: CodeType) -> set[str]:
    inner = (_names(part) for part in code.co_consts if isinstance(part, CodeType))
    return set(code.co_names).union(*inner)


def unpacked(code: bytes) -> type:
    """The class that `OwnCode.packed` holds."""
    model, *forms = pickle.loads(code)
    # Opening a class for the second time would leave an empty one in its place.
    FORMS.update({form.__name__.lower(): form for form in forms})
    return model


class OwnCode:
    """A class, with those of the user's functions, classes and values that it refers to.

    It is read from memory, since a class in a notebook has no file, and a file may have been
    edited since it was imported.
    """

    def __init__(self, model: type) -> None:
        self._package = model.__module__.partition(".")[0]
        self._modules: set[str] = set()
        self._seen: dict[int, Any] = {}
        # A setting names a contrast form, so no code refers to it.
        forms = [form for form in FORMS.values() if form.__module__ == model.__module__]
        self._classes = model, *forms
        self.checksum = sha256(repr([*self._read(self._classes)]).encode()).hexdigest()[:16]

    def packed(self) -> bytes:
        """A pickle of the class and then its forms, which opens without the user's files."""
        loaded = self._modules & sys.modules.keys() - cloudpickle.list_registry_pickle_by_value()
        with ExitStack() as stack:
            for module in (sys.modules[name] for name in loaded):
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
            try:
                return cloudpickle.dumps(self._classes)
            except Exception as error:
                name = self._classes[0].__name__
                raise UserError(f"{name} cannot be sent to a worker: {error}") from error

    def _is_users(self, module: str) -> bool:
        package = module.partition(".")[0]
        if package == __name__.partition(".")[0]:
            return False
        if package != self._package and module in sys.modules:
            file = getattr(sys.modules[module], "__file__", None)
            is_installed = not file or any(map(Path(file).is_relative_to, _INSTALLED))
            if is_installed and module != "__main__":
                return False
        self._modules.add(module)
        return True

    def _read(self, value: Any) -> Iterator[str]:
        if isinstance(value, str | bytes | int | float | None):
            yield repr(value)
        elif isinstance(value, set | frozenset):
            yield repr(sorted([*self._read(member)] for member in value))
        elif isinstance(value, tuple) or id(value) not in self._seen:
            self._seen[id(value)] = value
            yield type(value).__name__
            for part in self._parts(value):
                yield from self._read(part)
        else:
            yield getattr(value, "__name__", "again")

    def _parts(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return value
        if isinstance(value, Mapping):
            return value.items()
        if isinstance(value, CodeType):
            return value.co_code, value.co_names, value.co_consts
        if isinstance(value, ModuleType):
            is_users = self._is_users(value.__name__)
            held = vars(value).items() if is_users else [("name", value.__name__)]
            return [(name, part) for name, part in held if not name.startswith("__")]
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, type):
            if not self._is_users(value.__module__):
                return value.__module__, value.__qualname__
            return value.__bases__, {k: v for k, v in vars(value).items() if k not in _NOT_CODE}
        if isinstance(value, property):
            return value.fget, value.fset
        if isinstance(value, partial | cached_property):
            return value.func, getattr(value, "args", ()), getattr(value, "keywords", ())
        # A static method, a class method or a cached function.
        if wrapped := getattr(value, "__wrapped__", None):
            return (wrapped,)
        if self._is_users(type(value).__module__) and hasattr(value, "__dict__"):
            return type(value), vars(value)
        # A tensor's pickle holds its address.
        with suppress(Exception):
            return (joblib.hash(value.tolist() if hasattr(value, "tolist") else value),)
        return (re.sub(r"0x\w+", "", repr(value)),)

    def _function(self, function: FunctionType) -> Any:
        # A decorator, such as `torch.no_grad()`, takes the name of what it wraps.
        if not self._is_users(function.__globals__.get("__name__", "")):
            return function.__qualname__, getattr(function, "__wrapped__", None)
        code, known = function.__code__, function.__globals__
        used = {name: known[name] for name in sorted(_names(code)) if name in known}
        enclosed = []
        for cell in function.__closure__ or ():
            with suppress(ValueError):
                enclosed.append(cell.cell_contents)
        return code, function.__defaults__, function.__kwdefaults__, enclosed, used
