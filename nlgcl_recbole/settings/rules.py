"""Settings that a preset derives from statistics of the training pairs.

A rule is a power law: `value · Π (statistic / reference)^exponent`, `at_most` or `at_least` another
such law, and kept `within` two bounds. The result is multiplied by `times`, if it has one.
"""

import math
from collections.abc import Mapping
from typing import Any

# A giant has more than this many times the mean user's pairs.
_GIANT = 20


class Provisional:
    """Marks a value that nobody chose. It stands in until the training pairs are known."""

    rule: Mapping[str, Any]


class ProvisionalInt(int, Provisional):
    pass


class ProvisionalFloat(float, Provisional):
    pass


def provisional(rule: Mapping[str, Any]) -> Provisional:
    kind = ProvisionalInt if isinstance(rule["value"], int) else ProvisionalFloat
    value = kind(rule["value"] * rule.get("times", 1))
    value.rule = rule
    return value


def _power_law(law: Mapping[str, Any], known: Mapping[str, float]) -> float:
    factors = ((known[name] / usual) ** power for name, (usual, power) in law["scale"].items())
    return law["value"] * math.prod(factors)


def statistics(users: Any, items: Any) -> tuple[int, ...]:
    """The counts of pairs, of users with a pair, of items with one, and of giants' pairs."""
    # Imported here, so that a bad setting is reported before NumPy loads.
    import numpy as np

    degrees = np.bincount(users), np.bincount(items)
    counts = [int(np.count_nonzero(side)) for side in degrees]
    of_giants = degrees[0][degrees[0] * counts[0] > _GIANT * len(users)].sum()
    return len(users), *counts, int(of_giants)


def settle(settings: dict[str, Any], users: Any, items: Any) -> None:
    """Replace the provisional values in `settings`, given the training pairs."""
    if any(isinstance(value, Provisional) for value in settings.values()):
        settings |= derive(settings, *statistics(users, items))


def derive(
    settings: Mapping[str, Any], pairs: int, users: int, items: int, of_giants: int = 0
) -> dict[str, Any]:
    """Final values for the provisional settings. `users` and `items` count those with a pair."""
    known = {"pairs": pairs, "user_degree": pairs / users, "smaller_side": min(users, items)}
    known |= {"density": pairs / (users * items), "giants_share": of_giants / pairs}
    layers = settings.get("n_layers")
    known["given_layers"] = 0 if isinstance(layers, Provisional) else layers or 0
    derived = {}
    for key, setting in settings.items():
        if not isinstance(setting, Provisional):
            continue
        rule = setting.rule
        value = min(_power_law(law, known) for law in (rule, rule.get("at_most", rule)))
        if "at_least" in rule:
            value = max(value, _power_law(rule["at_least"], known))
        value = min(max(value, rule["within"][0]), rule["within"][1]) * rule.get("times", 1)
        value = round(value) if isinstance(rule["value"], int) else float(f"{value:.3g}")
        if key == "train_batch_size":
            # Equal batches: a short last one would take a full step on a noisy gradient.
            value = -(-pairs // max(1, round(pairs / value)))
        derived[key] = value
    return derived
