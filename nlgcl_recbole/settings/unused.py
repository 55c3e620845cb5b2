"""Settings that a run would not read, given its model, its learner and its preset."""

from collections.abc import Collection, Sequence

from nlgcl_recbole.errors import UserError
from nlgcl_recbole.settings.config import RunConfig
from nlgcl_recbole.settings.model_spec import OUR_TRAINING_KEYS

# Each key shapes a term that this weight scales. A user who sets the weight to 0 means to switch
# the term off, as one end of a sweep does; only a preset's 0 takes them by surprise.
_SCALED_BY = {"smooth_rounds": "smooth_start", "require_pow": "reg_weight"}


def unused_keys(config: RunConfig) -> dict[str, str]:
    """Each such key, with the reason and the remedy."""
    model, preset, values = config.spec.name, config.run.preset, config.recorded()
    if not config.spec.is_ours:
        reason = f"{model} runs under its own trainer, which lacks it"
        unused = dict.fromkeys(OUR_TRAINING_KEYS - {"backend"} | {"adam_beta1"}, reason)
        unused |= dict.fromkeys(["weight_col", "event_weights"], f"{model} takes no weights")
        if not model.endswith(":NCL"):
            unused["warm_up_step"] = f"{model} has no warm-up. Use --grace_epochs to delay stopping"
        return unused

    unused = {
        key: f"{weight} is 0 for {model} under the preset {preset}. Set {weight} too"
        for key, weight in _SCALED_BY.items()
        if values.get(weight) == 0 and weight not in config.given
    }
    if (learner := config.training.learner) != "adam":
        unused["adam_beta1"] = f"the learner is {learner}. It needs --learner adam"
    return unused | config.model.unused()


def reads(config: RunConfig, key: str) -> bool:
    return key in config.spec.keys and key not in unused_keys(config)


def refuse_ignored(runs: Sequence[RunConfig], excused: Collection[str] = ()) -> None:
    """A changed setting that these runs share must bear on one of them."""
    for run in runs:
        for key in run.ignored:
            is_read = any(key in other.given and reads(other, key) for other in runs)
            if not is_read and key not in excused:
                raise UserError(f"{key} would have no effect: {unused_keys(run)[key]}.")
