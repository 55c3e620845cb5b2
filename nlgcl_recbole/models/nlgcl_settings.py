"""NLGCL's own settings. They stand apart so that checking them does not import torch."""

from collections.abc import Collection, Mapping
from typing import Any, Literal, Self

from pydantic import field_validator, model_validator

from nlgcl_recbole.settings.schema import Count, ModelSettings, Positive, Share, Weight, Whole

_DO_NOT_SAMPLE = ("exact", "official")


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
        usual = self.n_layers if self.nl_form == "official" else min(2, self.n_layers)
        return self.nl_groups or usual

    @field_validator("nl_form")
    @classmethod
    def _known_form(cls, name: str) -> str:
        if name not in (*_DO_NOT_SAMPLE, "sampled"):
            from nlgcl_recbole.models.contrast_forms import FORMS

            if name not in FORMS:
                raise ValueError(f"the forms are {', '.join(FORMS)}")
        return name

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
        reason = f"the {self.nl_form} form does not use it. It needs --nl_form sampled"
        keys = "nl_focus", "nl_candidates", "nl_anchors_per_draw"
        return dict.fromkeys(keys if self.nl_form in _DO_NOT_SAMPLE else (), reason)

    def patient(self) -> dict[str, Any]:
        return {} if self.nl_form in _DO_NOT_SAMPLE else {"nl_candidates": 2 * self.nl_candidates}
