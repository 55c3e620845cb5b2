"""The type and range of each model's own settings."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, create_model, model_validator

from nlgcl_recbole.settings.schema import (
    Checked,
    Count,
    Number,
    Positive,
    Rate,
    Weight,
    Whole,
    listed,
)


class BPRSettings(Checked):
    embedding_size: Count
    reg_weight: Weight
    require_pow: bool


class NGCFSettings(BPRSettings):
    hidden_size_list: Annotated[list[Count], Field(min_length=1), BeforeValidator(listed)]
    node_dropout: Rate
    message_dropout: Rate


class LightGCNSettings(BPRSettings):
    n_layers: Count


class IMPGCNSettings(LightGCNSettings):
    groups: Annotated[Count, Field(le=64)]


class LayerGCNSettings(LightGCNSettings):
    dropout: Rate
    summed_rows: Count | None


class NLGCLSettings(LightGCNSettings):
    cl_temp: Positive
    cl_reg: Weight
    alpha: Annotated[float, Field(ge=0, le=1), Number]
    nl_form: Literal["exact", "sampled", "official"]
    nl_scope: Literal["heterogeneous", "entire"]
    nl_groups: Count | None
    nl_offset: Whole = 0
    nl_candidates: Count
    nl_anchors_per_draw: Count
    nl_focus: Weight = 0.0
    item_exponent: Annotated[float, Field(ge=0, le=1), Number] = 0.5
    fitted_mix: bool = False

    @model_validator(mode="after")
    def _groups_fit(self) -> Self:
        if self.groups > self.n_layers:
            raise ValueError(f"nl_groups ({self.groups}) cannot exceed n_layers ({self.n_layers})")
        if self.nl_offset + self.groups > self.n_layers:
            raise ValueError(
                f"nl_offset ({self.nl_offset}) and nl_groups ({self.groups}) together cannot "
                f"exceed n_layers ({self.n_layers})"
            )
        return self

    @property
    def groups(self) -> int:
        usual = self.n_layers if self.nl_form == "official" else min(2, self.n_layers)
        return self.nl_groups or usual


class ContrastiveSettings(Checked):
    embedding_size: Count
    n_layers: Count
    cl_candidates: Count | None


class SGLSettings(ContrastiveSettings, BPRSettings):
    type: Literal["ED", "ND", "RW"]
    drop_ratio: Rate
    ssl_tau: Positive
    ssl_weight: Weight
    summed_rows: Count | None


class NCLSettings(ContrastiveSettings, BPRSettings):
    ssl_temp: Positive
    ssl_reg: Weight
    hyper_layers: Count
    alpha: Weight
    proto_reg: Weight
    num_clusters: Count
    m_step: Count
    kmeans_steps: Count
    warm_up_step: Whole
    summed_rows: Count | None


# `lambda` cannot be written in a class body.
_WITH_LAMBDA: Any = create_model("_WithLambda", __base__=Checked, **{"lambda": (Weight, ...)})  # type: ignore[call-overload]


class SimGCLSettings(ContrastiveSettings, BPRSettings, _WITH_LAMBDA):
    eps: Weight
    temperature: Positive
    cl_reduction: Literal["mean", "sum"]


class XSimGCLSettings(SimGCLSettings):
    layer_cl: Whole

    @model_validator(mode="after")
    def _layer_exists(self) -> Self:
        if self.layer_cl > self.n_layers:
            raise ValueError(f"layer_cl ({self.layer_cl}) cannot exceed n_layers ({self.n_layers})")
        return self


class LightGCLSettings(ContrastiveSettings):
    q: Count
    dropout: Rate
    temp: Positive
    lambda1: Weight
    lambda2: Weight


class IntentSettings(ContrastiveSettings):
    n_intents: Count
    temp: Positive
    ssl_reg: Weight
    require_pow: bool


class DCCFSettings(IntentSettings):
    emb_reg: Weight
    cen_reg: Weight
    summed_rows: Count | None


class BIGCFSettings(IntentSettings):
    reg_weight: Weight


# In the order of the paper's table.
MODEL_SETTINGS: dict[str, type[Checked]] = {
    "BPR": BPRSettings,
    "NGCF": NGCFSettings,
    "LightGCN": LightGCNSettings,
    "IMPGCN": IMPGCNSettings,
    "LayerGCN": LayerGCNSettings,
    "SGL": SGLSettings,
    "NCL": NCLSettings,
    "SimGCL": SimGCLSettings,
    "XSimGCL": XSimGCLSettings,
    "LightGCL": LightGCLSettings,
    "DCCF": DCCFSettings,
    "BIGCF": BIGCFSettings,
    "NLGCL": NLGCLSettings,
}
