"""Settings that a preset derives from statistics of the training pairs."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple


class Statistics(NamedTuple):
    """`users` and `items` count those with a pair. A giant is a user with very many."""

    pairs: int
    users: int
    items: int
    giants_pairs: int = 0


@dataclass(frozen=True)
class Rule:
    """A power law: `value · Π (statistic / reference)^exponent`.

    It is `at_most` or `at_least` another such law, and is kept `within` two bounds. The result is
    multiplied by `times`, if it has one.
    """

    law: Mapping[str, Any]

    @property
    def usual(self) -> float:
        """It stands in until the training pairs are known."""
        return type(self.law["value"])(self.law["value"] * self.law.get("times", 1))

    def apply(self, known: Mapping[str, float]) -> float:
        def power(law: Mapping[str, Any]) -> float:
            scale = law["scale"].items()
            return law["value"] * math.prod((known[name] / ref) ** p for name, (ref, p) in scale)

        law, (low, high) = self.law, self.law["within"]
        value = min(power(law), power(law.get("at_most", law)))
        if "at_least" in law:
            value = max(value, power(law["at_least"]))
        value = min(max(value, low), high) * law.get("times", 1)
        return round(value) if isinstance(law["value"], int) else float(f"{value:.3g}")


def usual_values(values: Mapping[str, Any]) -> dict[str, Any]:
    return {key: v.usual if isinstance(v, Rule) else v for key, v in values.items()}


def derive(rules: Mapping[str, Rule], data: Statistics, n_layers: int | None) -> dict[str, float]:
    pairs, users, items, giants_pairs = data
    known = {"pairs": pairs, "user_degree": pairs / users, "smaller_side": min(users, items)}
    known |= {"density": pairs / (users * items), "giants_share": giants_pairs / pairs}
    known["given_layers"] = 0 if "n_layers" in rules else n_layers or 0
    derived = {key: rule.apply(known) for key, rule in rules.items()}
    if size := derived.get("train_batch_size"):
        # Equal batches: a short last one would take a full step on a noisy gradient.
        derived["train_batch_size"] = -(-pairs // max(1, round(pairs / size)))
    return derived
