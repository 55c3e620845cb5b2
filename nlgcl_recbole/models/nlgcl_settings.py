"""NLGCL's own settings. They stand apart so that checking them does not import torch."""

from collections.abc import Collection, Mapping
from typing import Any, Literal, Self

from pydantic import field_validator, model_validator

from nlgcl_recbole.settings.schema import Count, ModelSettings, Positive, Share, Weight, Whole

_BUILT_IN = ("exact", "sampled", "official")


def _built_in_form(name: str) -> str:
    """The form itself, or the one that it derives from. Only another name imports the classes."""
    if name in _BUILT_IN:
        return name
    from nlgcl_recbole.models.contrast_forms import FORMS

    if name not in FORMS:
        raise ValueError(f"the forms are {', '.join(FORMS)}")
    return next((own for own in _BUILT_IN if issubclass(FORMS[name], FORMS[own])), "sampled")


class NLGCLSettings(ModelSettings):
    embedding_size: Count
    reg_weight: Weight
    require_pow: bool
    n_layers: Count
    cl_temp: Positive
    cl_reg: Weight
    alpha: Share
    nl_form: str
    nl_scope: Literal["heterogeneous", "entire"]
    nl_groups: Count | None
    nl_offset: Whole
    nl_candidates: Count
    nl_anchors_per_draw: Count
    nl_focus: Weight
    item_exponent: Share
    fitted_mix: bool

    @property
    def groups(self) -> int:
        """`G`, the number of pairs of layers that are contrasted."""
        is_official = _built_in_form(self.nl_form) == "official"
        return self.nl_groups or (self.n_layers if is_official else min(2, self.n_layers))

    @field_validator("nl_form")
    @classmethod
    def _known_form(cls, name: str) -> str:
        return _built_in_form(name) and name

    @model_validator(mode="after")
    def _groups_fit(self) -> Self:
        if self.nl_offset + self.groups > self.n_layers:
            offset = f" plus nl_offset ({self.nl_offset})" if self.nl_offset else ""
            raise ValueError(
                f"nl_groups ({self.groups}){offset} cannot exceed n_layers ({self.n_layers})"
            )
        return self

    @classmethod
    def implied(cls, values: Mapping[str, Any], derived: Collection[str]) -> dict[str, Any]:
        groups = str(values["nl_groups"])
        is_short = "n_layers" in derived and groups.isdecimal() and int(groups) > values["n_layers"]
        return {"n_layers": int(groups)} if is_short else {}

    def unused(self) -> dict[str, str]:
        reason = f"the {self.nl_form} form does not use it. Set --nl_form sampled, or --preset fast"
        keys = "nl_focus", "nl_candidates", "nl_anchors_per_draw"
        return dict.fromkeys(() if _built_in_form(self.nl_form) == "sampled" else keys, reason)

    def patient(self) -> dict[str, Any]:
        return {} if self.unused() else {"nl_candidates": 2 * self.nl_candidates}
