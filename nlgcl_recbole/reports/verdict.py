"""What is said in words of a run's metrics, on a terminal and in its report."""

from collections.abc import Mapping, Sequence

from nlgcl_recbole.settings.schema import sign_of
from nlgcl_recbole.store.result import BlendSummary, Epoch, Metrics, Update

REFERENCE_TITLES = {
    "popularity": "popularity",
    "trending": "trending",
    "item_filter": "item filter",
}
# A smaller fall of the validation score, as a share of its best, may be noise.
_DIP = 0.05


def lost_to(
    ours: Mapping[str, float], references: Mapping[str, Mapping[str, float]], metric: str
) -> list[str]:
    """A sentence for each reference that beats us in `metric`, or else in our first one."""
    name = metric.lower() if metric.lower() in ours else next(iter(ours))
    return [
        f"The simple reference {REFERENCE_TITLES[reference]!r} beats this model in {name}: "
        f"{theirs[name]:.4f} against {ours[name]:.4f}."
        for reference, theirs in references.items()
        if sign_of(name) * (theirs[name] - ours[name]) > 0
    ]


def still_climbing(history: Sequence[Epoch], metric: str) -> list[str]:
    """Where validation fell well below its best, and then rose twice or more up to the end."""
    scores = [sign_of(metric) * row["valid"] for row in history if row["valid"] is not None]
    since_best = scores[scores.index(max(scores)) :] if scores else [0.0]
    trough, *rise = since_best[since_best.index(min(since_best)) :]
    is_deep = since_best[0] - trough > _DIP * abs(since_best[0])
    if not (is_deep and len(rise) > 1 and rise[-1] > max(rise[:-1]) > trough):
        return []
    return [
        "Training stopped while validation was still climbing out of a dip, so the model may be "
        "far from its best. Raise --stopping_step, and any limit on epochs or time."
    ]


def before_update(update: Update) -> dict[str, Metrics]:
    simple = {REFERENCE_TITLES[name]: own for name, own in update["references"].items()}
    return {"this run": update["before"], **simple}


def mostly_popular(blend: BlendSummary | None) -> list[str]:
    if (blend or {}).get("toward_popularity", 0) < 0.5:
        return []
    return [
        "The validation pairs show no clear gain over recommending what is popular, so the blend "
        "leans on popularity, and users get similar lists. --blend=false serves the model alone."
    ]


def new_users(figures: Mapping[str, float]) -> list[str]:
    if not figures:
        return []
    (_, count), (name, value), *_ = figures.items()
    return [
        f"The test is of returning users. {count:,} more were new, and get trending items, for a "
        f"{name} of {value:.4f}."
    ]
