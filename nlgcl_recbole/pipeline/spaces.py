"""Search spaces in RecBole's `.hyper` format, read as data: RecBole's own reader evaluates them."""

import ast
import math
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from nlgcl_recbole.errors import Conflict, UserError
from nlgcl_recbole.models.registry import resolve, resolve_variant
from nlgcl_recbole.settings import properties
from nlgcl_recbole.settings.config import RunConfig
from nlgcl_recbole.settings.resolving import Overrides
from nlgcl_recbole.settings.schema import DataSettings, RunSettings
from nlgcl_recbole.settings.unused import reads, unused_keys

_NUMBERS = {"uniform": 2, "loguniform": 2, "quniform": 3}
# Trials must share their data, and the measure that ranks them.
_FIXED = {*DataSettings.model_fields, *RunSettings.model_fields, "valid_metric", "valid_users"}
_FIXED |= {"metrics", "topk", "tail_ratio", "eval_step"}
_MOST_POINTS = 100_000


class Range(NamedTuple):
    """`numbers` are the choices, or the bounds: for `loguniform`, their natural logarithms."""

    kind: str
    numbers: Sequence[Any]

    @property
    def values(self) -> Sequence[Any]:
        """All of a discrete range, or the ends of another."""
        if self.kind == "quniform":
            low, high, step = self.numbers
            steps = range(round(low / step), round(high / step) + 1)
            return [rounded(n * step) for n in steps[: _MOST_POINTS + 1]]
        return [math.exp(n) for n in self.numbers] if self.kind == "loguniform" else self.numbers


Space = dict[str, Range]
# The settings that set one trial apart.
Point = Mapping[str, Any]


def rounded(value: float) -> float:
    """Short enough to read and to type again."""
    return float(f"{value:.6g}")


def _range(kind: str, text: str) -> Range:
    numbers = ast.literal_eval(text)
    if kind == "choice":
        if not isinstance(numbers, list | tuple) or not numbers:
            raise ValueError
        return Range(kind, [unquoted(value) for value in numbers])
    low, high, *step = numbers = [float(number) for number in numbers]
    if len(numbers) != _NUMBERS[kind] or not low < high < math.inf or min(step, default=1) <= 0:
        raise ValueError
    return Range(kind, numbers)


def unquoted(value: Any) -> Any:
    """RecBole's files quote a list, as in `['[64,64]', '[128,128]']`."""
    is_quoted = isinstance(value, str) and value.startswith(("[", "{"))
    with suppress(ValueError, SyntaxError):
        return ast.literal_eval(value) if is_quoted else value
    return value


def read_space(path: Path) -> Space:
    try:
        lines = path.read_text("utf-8-sig").splitlines()
    except (OSError, UnicodeError) as error:
        raise UserError(f"Cannot read the search space in {path}, as UTF-8: {error}") from None
    space: Space = {}
    for number, line in enumerate(lines, 1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        try:
            key, kind, text = line.split(None, 2)
            if key in space:
                raise UserError(f"{path}, line {number}: {key} is listed twice.")
            space[key] = _range(kind.lower(), text.strip())
            _ = space[key].values
        except UserError:
            raise
        except (ValueError, SyntaxError, TypeError, KeyError, OverflowError):
            raise UserError(
                f"{path}, line {number}: cannot read {line.strip()!r}. Write `KEY choice [A,B]`, "
                "`KEY uniform LOW,HIGH`, `KEY loguniform LN_LOW,LN_HIGH` or "
                "`KEY quniform LOW,HIGH,STEP`."
            ) from None
    if not space:
        raise UserError(f"{path} lists no setting to search.")
    return space


def _our_file(name: str) -> Path:
    return properties.our_folder() / "hyper" / f"{name}.hyper"


def named_space(name: str | os.PathLike) -> Space:
    """A file, or one of ours by its name, such as `NLGCL-paper`."""
    ours = _our_file(str(name).removesuffix(".hyper"))
    return read_space(ours if not Path(name).exists() and ours.exists() else Path(name))


def everyday_space(config: RunConfig) -> Space:
    """Our space for the model, without the keys that the user has set."""
    model = config.spec.family
    if model in ("recbole:Pop", "recbole:Random"):
        return {}
    # RecBole-GNN's SimGCL sums its contrast, and so needs other weights than ours.
    names = model.replace(":", "-"), model.rpartition(":")[2], "other"
    space = read_space(next(file for file in map(_our_file, names) if file.exists()))
    space |= {key: Range("choice", values) for key, values in config.spec.class_choices.items()}
    return {k: r for k, r in space.items() if k in config.spec.keys and k not in config.given}


def check_space(space: Space, overrides: Overrides) -> list[RunConfig]:
    """Each value must be sound on its own. Points whose values conflict are skipped later.

    It gives the settings that result from each value alone.
    """
    rows = [resolve(*overrides)]
    for key, choices in space.items():
        if key in _FIXED:
            raise UserError(f"{key} cannot be searched: trials share their data, seed and measure.")
        values = choices.values
        if choices.kind == "quniform":
            values = [*values[:2], values[-1]]
        elif choices.kind != "choice":
            # Near each end, and never whole: the ends themselves are not drawn.
            values = [values[0] + (values[1] - values[0]) * share for share in (1e-6, 1 - 1e-6)]
        for value in values:
            with suppress(Conflict):
                rows.append(resolve_variant(overrides, {key: value}))
    for key in space:
        if not any(reads(row, key) for row in rows):
            reason = unused_keys(rows[0]).get(key, "it has no effect here")
            raise UserError(f"{key} cannot be searched: {reason}.")
    return rows


def size(space: Space) -> float:
    discrete = ("choice", "quniform")
    return math.prod(len(r.values) if r.kind in discrete else math.inf for r in space.values())


def grid(space: Space) -> list[Point]:
    if size(space) > _MOST_POINTS:
        raise UserError(
            f"An exhaustive search takes choice and quniform ranges only, and at most "
            f"{_MOST_POINTS:,} points. Use --algo bayes or random."
        )
    return [
        dict(zip(space, values, strict=True))
        for values in product(*(r.values for r in space.values()))
    ]
