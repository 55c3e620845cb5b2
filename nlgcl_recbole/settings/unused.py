"""Settings that a run would not read, given its form, its learner and its preset."""

from collections.abc import Collection, Mapping
from typing import Any

from nlgcl_recbole.settings import recbole_models

_SAMPLED_ONLY = "nl_focus", "nl_candidates", "nl_anchors_per_draw"
# Each key shapes a term that this weight scales. A user who sets the weight to 0 means to switch
# the term off, as one end of a sweep does; only a preset's 0 takes them by surprise.
_SCALED_BY = {"smooth_rounds": "smooth_start", "require_pow": "reg_weight"}


def unused_keys(values: Mapping[str, Any], given: Collection[str]) -> dict[str, str]:
    """Each such key, with the reason and the remedy."""
    model, preset = values["model"], values["preset"]
    if recbole_models.is_recboles(model):
        reason = f"{model} runs under its own trainer, which lacks it"
        unused = dict.fromkeys(recbole_models.IDLE_KEYS - {"backend"} | {"adam_beta1"}, reason)
        if not model.endswith(":NCL"):
            unused["warm_up_step"] = f"{model} has no warm-up. Use --grace_epochs to delay stopping"
        return unused

    unused = {
        key: f"{weight} is 0 for {model} under the preset {preset}. Set {weight} too"
        for key, weight in _SCALED_BY.items()
        if values.get(weight) == 0 and weight not in given
    }
    if (form := values.get("nl_form", "sampled")) != "sampled":
        whose = "" if "nl_form" in given else f" of the preset {preset}"
        reason = f"the {form} form{whose} does not use it. It needs --nl_form sampled"
        unused |= dict.fromkeys(_SAMPLED_ONLY, reason)
    if values["learner"] != "adam":
        unused["adam_beta1"] = f"the learner is {values['learner']}. It needs --learner adam"
    return unused
