"""Our training loop inside RecBole's own entry points."""

import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

from recbole.config import Config
from recbole.trainer import Trainer as RecBoleTrainer

from nlgcl_recbole.data.dataset import interactions_of
from nlgcl_recbole.models.base import GeneralGraphRecommender
from nlgcl_recbole.settings.schema import TrainingSettings
from nlgcl_recbole.training.base import Validator
from nlgcl_recbole.training.trainer import Trainer


class PluginTrainer(RecBoleTrainer):
    """RecBole's trainer interface and checkpoints, around our loop."""

    def __init__(self, config: Config, model: GeneralGraphRecommender) -> None:
        self.loop = Trainer(model, TrainingSettings.check(config.final_config_dict), config["seed"])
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
            return self.loop.validator(interactions_of(valid_data.dataset).matrix)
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
        loop.train = interactions_of(train_data.dataset)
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
        loop.fit(self._validator(valid_data), show_progress and not verbose, after_epoch)
        if valid_data:
            self.best_valid_result = metrics = self.evaluate(valid_data, load_best_model=False)
            self.best_valid_score = metrics.get(self.valid_metric, stopping.best_score)
        return self.best_valid_score, self.best_valid_result
