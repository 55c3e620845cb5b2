"""What is known of EASE before it is solved. It is no graph model, so `our_models` lacks it."""

from nlgcl_recbole.settings import properties
from nlgcl_recbole.settings.model_spec import PROTOCOL_KEYS, ModelSpec
from nlgcl_recbole.settings.schema import ModelSettings, Positive


class EaseSettings(ModelSettings):
    reg_weight: Positive


class ClosedForm(ModelSpec):
    """A model that is solved on a CPU, with no steps, no preset, no chance and no vectors."""

    @property
    def is_ours(self) -> bool:
        return False

    @property
    def keys(self) -> set[str]:
        return {*PROTOCOL_KEYS, "preset", *self.schema.model_fields}


EASE = ClosedForm("EASE", __name__, EaseSettings, properties.ours("ease"), presets={})
