"""LightGCN's propagation with the two parts that `fast` adds: `item_exponent` and `fitted_mix`."""

from typing import Any

import torch
from recbole.config import Config
from recbole.data.dataset import Dataset
from torch import Tensor

from nlgcl_recbole.models import mix_fit
from nlgcl_recbole.models.base import GeneralGraphRecommender, Judge
from nlgcl_recbole.scoring.evaluator import Evaluation


class LayerMixRecommender(GeneralGraphRecommender):
    """The loss scores with the layers' mean. The mix changes only the vectors that are served."""

    layer_mix: Tensor
    item_exponent: Tensor

    def __init__(self, config: Config, dataset: Dataset) -> None:
        super().__init__(config, dataset)
        self.weighted_graph = self.graph.with_item_exponent(self.settings.item_exponent)
        mix = torch.zeros(2, self.settings.n_layers + 1, mix_fit.N_FEATURES)
        exponent = torch.tensor([self.settings.item_exponent])
        for name, value in {"layer_mix": mix, "item_exponent": exponent}.items():
            self.register_buffer(name, value, persistent=self.settings.fitted_mix)
        if self.settings.fitted_mix:
            self.fitted_buffers, self.validation_depth = ("layer_mix",), mix_fit.CANDIDATES

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        """Weights score as they did when saved. Those of `paper` come with neither buffer."""
        if self.fitted_buffers and f"{prefix}user_embedding.weight" in state:
            state.setdefault(f"{prefix}layer_mix", torch.zeros_like(self.layer_mix))
            state.setdefault(f"{prefix}item_exponent", torch.tensor([0.5]))
        exponent = state.get(f"{prefix}item_exponent", self.item_exponent).item()
        if exponent != self.item_exponent.item():
            self.weighted_graph = self.graph.with_item_exponent(exponent)
            self.__dict__.pop("edge_weight", None)
        super()._load_from_state_dict(state, prefix, *rest)

    def _layers(self) -> mix_fit.Layers:
        degrees = self.graph.degrees(self.layer_mix)
        return mix_fit.Layers(self.propagate().layers, degrees, self.n_users)

    def readout(self) -> Tensor:
        return self._layers().mixed(self.layer_mix) if self.fitted_buffers else super().readout()

    def fit_readout(self, judge: Judge) -> tuple[dict[str, Tensor], Evaluation]:
        if not self.fitted_buffers:
            return super().fit_readout(judge)
        mix, evaluation = mix_fit.fitted_mix(self._layers(), self.layer_mix, judge)
        return {"layer_mix": mix}, evaluation

    def passed_to_users(self) -> Tensor:
        layers, factors = self.propagate().layers, self.weighted_graph.item_factors
        shares = self.layer_mix[0, 1:, 0].exp() / len(layers)
        passed = torch.tensordot(shares, torch.stack([x[self.n_users :] for x in layers[:-1]]), 1)
        return passed if factors is None else passed * torch.from_numpy(factors[:, None]).to(passed)
