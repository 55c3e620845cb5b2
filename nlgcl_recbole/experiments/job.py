"""One training job: load, split, fit, evaluate, perhaps train again on more pairs, and save."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from recbole.data.dataset import Dataset
from recbole.data.interaction import cat_interactions

from nlgcl_recbole import memory
from nlgcl_recbole.console import console
from nlgcl_recbole.data import catalogue
from nlgcl_recbole.data.pairs import pair_matrix
from nlgcl_recbole.errors import UserError
from nlgcl_recbole.experiments.splits import Data, Split, counted
from nlgcl_recbole.pipeline.factory import make_config, make_trainer
from nlgcl_recbole.pipeline.resume import CheckpointClock, as_begun, refuse_changes
from nlgcl_recbole.serving.run import Run, load
from nlgcl_recbole.settings.recbole_config import isolated
from nlgcl_recbole.settings.resolving import Settings, recorded
from nlgcl_recbole.settings.rules import Provisional
from nlgcl_recbole.store.run_folder import FORMAT_VERSION, Progress, RunFolder
from nlgcl_recbole.store.saved_model import PARTS, SavedModel
from nlgcl_recbole.training import checkpoints
from nlgcl_recbole.training.base import BaseTrainer, Validator
from nlgcl_recbole.training.memory import require_room
from nlgcl_recbole.training.trainer import Trainer

_SHOWN = {"train_batch_size": "batch", "learning_rate": "rate", "n_layers": "layers"}
_SHOWN |= {"cl_temp": "temperature"}


class Job:
    def __init__(
        self,
        settings: Settings,
        source: catalogue.Source,
        folder: RunFolder | None,
        refit: bool,
        with_valid: bool,
        earlier: Progress | None,
        started: float,
    ) -> None:
        self.settings, self.source, self.folder = settings, source, folder
        self.refit, self.with_valid = refit, with_valid
        self.earlier, self.started = earlier, started
        # The parts of a second training, whose model is the one saved.
        self.again = PARTS if refit else PARTS[:2] if with_valid else ()
        values = settings.values | (as_begun(earlier.plan, settings) if earlier else {})
        self.config = make_config(values, source.name)
        self.seconds = dict.fromkeys(("load", "train", "evaluate"), 0.0)
        # The held-out run's figures, once it has ended.
        self.figures: dict[str, Any] | None = earlier.figures if earlier else None

    def run(self, auto: bool) -> Run:
        with self._timed("load"):
            split = self._load()
        if self.earlier:
            before = self.earlier.plan["config"]
            refuse_changes(self.earlier.plan | {"config": recorded(before) | before}, self.plan)
        is_searching = self.plan["auto"] and "chosen" not in self.plan["auto"]
        if auto or is_searching:
            with self._timed("search"):
                self._search(split)
        del split
        config = self.config
        shown = ", ".join(f"{name} {config[key]:,}" for key, name in _SHOWN.items() if config[key])
        self._say(
            f"{config.full_name}, preset {config['preset']}: {shown}; "
            f"{config['backend'] or 'torch'} on {config['device']}, {config['threads']} threads"
        )
        if self.earlier and self.earlier.arrays is None:
            assert self.folder
            self._say(f"{self.folder.path} is finished already.")
            return load(self.folder.path)

        if self.figures is None:
            with isolated(self.config):
                trainer = self._held_out_run()
                if self.again:
                    self._publish(trainer)
        if self.again:
            trainer = None  # type: ignore[assignment]
            with isolated(self.config):
                trainer = self._train_again()
        with isolated(self.config):
            saved = self._saved(trainer)
        result = {
            "format_version": FORMAT_VERSION,
            **(self.figures or {}),
            "refit": self.refit,
            "metrics_from": "the held-out run, before the refit" if self.again else "this model",
            "data": self.data,
            "seconds": self.seconds | {"total": time.perf_counter() - self.started},
            "peak_mib": memory.peak_mib(),
            "config": self.plan["config"],
            "plan": {key: value for key, value in self.plan.items() if key != "config"},
        }
        if self.folder:
            from nlgcl_recbole.reports.run import run_report

            del trainer
            self.folder.finish(saved, result, run_report(result))
        return Run(saved, result, self.folder.path if self.folder else None, self.config["threads"])

    @contextmanager
    def _timed(self, phase: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[phase] = self.seconds.get(phase, 0.0) + time.perf_counter() - start

    def _say(self, *lines: str) -> None:
        if self.config["show_progress"]:
            console.print("\n".join(lines))

    def _load(self) -> Split:
        config, data = self.config, Data(self.config, self.source, self.settings.values["dataset"])
        split = data.split()
        self.users, self.items = data.users, data.items
        self.filtered, self.outsiders = data.ruled_out()
        self.parts, self.pairs, self.data = split.parts, split.pairs, data.described(split)
        self._say(f"Split: {counted(split.sizes)}")
        if self.with_valid and not split.sizes["valid"]:
            raise UserError("--with_valid needs validation pairs, and this split has none.")
        if self.again:
            require_room(config, data.counts["users"], data.counts["items"], data.counts["pairs"])
        self.plan: dict[str, Any] = {
            "config": config.recorded() | data.reading,
            "given": self.settings.given,
            "path": self.data["path"],
            "from_frame": not isinstance(self.source.tables[0], Path),
            "read_the_old_way": self.source.stored is not None,
            "refit": self.refit,
            "with_valid": self.with_valid,
            "data": split.checksum,
            "auto": self.earlier.plan.get("auto") if self.earlier else None,
        }
        return split

    def _search(self, split: Split) -> None:
        from nlgcl_recbole.experiments.auto import Trials, search

        def keep(trials: Trials) -> None:
            """A checkpoint with no weights: the training has yet to begin."""
            if self.folder:
                plan = self.plan | {"auto": {"trials": trials}}
                self.folder.write_progress(Progress(plan, None, {}, {}))

        start, finished = self.config.recorded(), (self.plan["auto"] or {}).get("trials", [])
        chosen, trials = search(self.settings, start, split, self._say, finished, keep)
        self.config.final_config_dict |= chosen
        # They count as given, so that a resumed run needs no second search.
        self.plan["given"] = self.plan["given"] | chosen
        self.plan["config"] |= chosen
        self.plan["auto"] = {"chosen": chosen, "trials": trials}

    def _held_out_run(self) -> BaseTrainer:
        valid = self.pairs["valid"]
        with self._timed("train"):
            trainer = self._trainer(self.parts["train"])
            self._fit(trainer, self.parts["train"], trainer.validator(valid) if valid.nnz else None)
        with self._timed("evaluate"):
            self.figures = trainer.held_out(self.pairs)[0] | trainer.summary()
        if self.config["fitted_mix"]:
            self.figures["layer_mix"] = trainer.model.layer_mix.tolist()
        return trainer

    def _train_again(self) -> BaseTrainer:
        """A new model on more pairs, with the epochs and the mix that validation chose."""
        assert self.figures
        config, train = self.config, self.parts["train"]
        whole = train.copy(cat_interactions([self.parts[name].inter_feat for name in self.again]))
        if isinstance(self.settings.values["train_batch_size"], Provisional):
            steps_an_epoch = -(-len(train) // config["train_batch_size"])
            config["train_batch_size"] = -(-len(whole) // steps_an_epoch)
        config["epochs"] = self.figures["best_epoch"]
        nothing = sp.csr_array(self.pairs["train"].shape, dtype=bool)
        self.pairs = self.pairs | dict.fromkeys(self.again, nothing) | {"train": pair_matrix(whole)}
        self._say(f"Refitting on {len(whole):,} pairs for {config['epochs']} epochs")
        with self._timed("train"):
            trainer = self._trainer(whole)
            if mix := self.figures.get("layer_mix"):
                trainer.model.layer_mix.copy_(torch.tensor(mix))
            self._fit(trainer, whole, None)
        if self.with_valid:
            with self._timed("evaluate"):
                tested = trainer.evaluate(self.pairs["test"], self.pairs["train"])
            self.figures = self.figures | {"test_with_valid": tested}
        return trainer

    def _trainer(self, train: Dataset) -> BaseTrainer:
        trainer = make_trainer(self.config, train)
        if self.earlier and self.earlier.arrays:
            assert isinstance(trainer, Trainer)
            checkpoints.restore(trainer, self.earlier.arrays, self.earlier.trainer)
            self._say(f"Resuming after epoch {trainer.epoch}")
        self.earlier = None
        return trainer

    def _fit(self, trainer: BaseTrainer, train: Dataset, validate: Validator | None) -> None:
        folder, clock = self.folder, CheckpointClock()

        def save() -> None:
            assert folder and isinstance(trainer, Trainer)
            arrays, facts = checkpoints.capture(trainer)
            folder.write_progress(Progress(self.plan, self.figures, facts, arrays))
            if self.figures is None:
                with trainer.best_in_place():
                    self._publish(trainer)

        can_resume = folder and isinstance(trainer, Trainer)
        after_epoch = (lambda: clock.run_if_due(save)) if can_resume else None
        trainer.fit(train, validate, self.config["show_progress"], after_epoch)

    def _publish(self, trainer: BaseTrainer) -> None:
        """A finished run that is being overwritten stays whole until this one ends."""
        if self.folder and not self.folder.result.exists() and isinstance(trainer, Trainer):
            self.folder.write_model_so_far(self._saved(trainer))

    def _saved(self, trainer: BaseTrainer) -> SavedModel:
        if vectors := trainer.vectors():
            users, items = (side.cpu().numpy() for side in vectors)
        else:
            users, items = (np.zeros((n, 0), np.float32) for n in self.pairs["train"].shape)
        if not (np.isfinite(users).all() and np.isfinite(items).all()):
            raise UserError(
                "Training diverged in its last step. The likely cause is learning_rate."
            )
        return SavedModel(
            users=self.users,
            items=self.items,
            user_vectors=users,
            item_vectors=items,
            fold_in=trainer.fold_in() if vectors else items,
            pairs=self.pairs,
            filtered=self.filtered,
            outsiders=self.outsiders,
            weights={k: v.cpu().numpy() for k, v in trainer.model.state_dict().items()},
            config=self.plan["config"],
        )
