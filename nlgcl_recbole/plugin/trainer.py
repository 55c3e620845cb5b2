"""Our models, and our training loop, inside RecBole's own entry points."""

import uuid
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from recbole.config import Config
from recbole.trainer import Trainer as RecBoleTrainer

from nlgcl_recbole.compat.repairs import repair_recbole
from nlgcl_recbole.data.dataset import PairDataset
from nlgcl_recbole.data.pairs import pair_matrix
from nlgcl_recbole.models import MODELS, GeneralGraphRecommender
from nlgcl_recbole.plugin import registration
from nlgcl_recbole.settings import recbole_models
from nlgcl_recbole.training.base import Validator
from nlgcl_recbole.training.trainer import Trainer


class PluginTrainer(RecBoleTrainer):
    """RecBole's trainer interface and checkpoints, around our loop."""

    def __init__(self, config: Config, model: GeneralGraphRecommender) -> None:
        self.loop = Trainer(config, model)
        super().__init__(config, model)
        # RecBole names checkpoints by the second, so parallel runs would share one.
        path = Path(self.saved_model_file)  # type: ignore[has-type]
        self.saved_model_file = str(path.with_stem(f"{path.stem}-{uuid.uuid4().hex[:6]}"))

    def _build_optimizer(self, **_: Any) -> Any:
        return self.loop.optimiser

    def _validator(self, valid_data: Any) -> Validator | None:
        if not valid_data:
            return None
        if self.config["eval_args"]["mode"]["valid"] == "full" and not self.config["repeatable"]:
            return self.loop.validator(pair_matrix(valid_data.dataset))
        return lambda: self._valid_epoch(valid_data)[0]

    def fit(
        self,
        train_data: Any,
        valid_data: Any = None,
        verbose: bool = True,
        saved: bool = True,
        show_progress: bool = False,
        callback_fn: Callable[[int, float], None] | None = None,
    ) -> tuple[float, dict[str, float] | None]:
        loop, stopping = self.loop, self.loop.stopping
        self.eval_collector.data_collect(train_data)
        if self.start_epoch:
            loop.epoch, loop.best = self.start_epoch, loop.weights()
            stopping.improves(self.start_epoch, self.best_valid_score)

        def after_epoch() -> None:
            # RecBole counts epochs from 0.
            epoch, row = loop.epoch - 1, loop.history[-1]
            self.train_loss_dict[epoch] = row["loss"]
            self._add_train_loss_to_tensorboard(epoch, row["loss"])
            self.wandblogger.log_metrics({"train_step": epoch, **row}, head="train")
            if verbose:
                self.logger.info("epoch %d: loss %.4f, valid %s", epoch, row["loss"], row["valid"])
            if stopping.best_epoch == loop.epoch:
                self.best_valid_score: float = stopping.best_score
                if saved:
                    with loop.average.in_place_of_weights():
                        self._save_checkpoint(epoch, verbose=False)
            if callback_fn and row["valid"] is not None:
                callback_fn(epoch, row["valid"])

        # The logger has already said what the progress lines would.
        loop.fit(
            train_data.dataset,
            self._validator(valid_data),
            show_progress and not verbose,
            after_epoch,
        )
        if valid_data:
            self.best_valid_result = self.evaluate(valid_data, load_best_model=False)
            self.best_valid_score = self.best_valid_result.get(
                self.valid_metric, stopping.best_score
            )
        return self.best_valid_score, self.best_valid_result


def _recbole_gnn_classes(model: type[GeneralGraphRecommender]) -> tuple[type, type]:
    from recbole_gnn.data.dataset import GeneralGraphDataset
    from recbole_gnn.model.abstract_recommender import GeneralGraphRecommender as Theirs

    class GraphPairDataset(PairDataset, GeneralGraphDataset):
        pass

    home = registration.module_name("recbole_gnn", model.__name__)
    return type(model.__name__, (model, Theirs), {"__module__": home}), GraphPairDataset


def register() -> None:
    """Make RecBole, and RecBole-GNN if it is importable, know our models by name.

    It also repairs what stops RecBole on today's libraries. A model that either already has is
    never replaced.
    """
    repair_recbole()
    has_gnn = find_spec("recbole_gnn") and find_spec("torch_sparse")
    for name, model in MODELS.items():
        # RecBole-GNN falls back on RecBole's trainers, so it would get ours for its own model.
        if name in recbole_models.names("recbole") or name in recbole_models.names("recbole_gnn"):
            continue
        if not registration.is_taken("recbole", name):
            registration.add_model("recbole", model, PairDataset, PluginTrainer)
        if has_gnn and not registration.is_taken("recbole_gnn", name):
            registration.add_model("recbole_gnn", *_recbole_gnn_classes(model), PluginTrainer)
