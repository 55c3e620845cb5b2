"""One training job: load, split, fit, evaluate, perhaps refit, and save."""

import json
import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
from recbole.data.dataset import Dataset
from recbole.data.interaction import cat_interactions

from nlgcl_recbole.data import catalogue
from nlgcl_recbole.data.loading import TableDataset, table_settings
from nlgcl_recbole.data.pairs import pair_matrix
from nlgcl_recbole.experiments.resuming import CheckpointClock, refuse_changes
from nlgcl_recbole.host import memory
from nlgcl_recbole.host.config import CheckedConfig, isolated
from nlgcl_recbole.host.console import console
from nlgcl_recbole.host.errors import UserError
from nlgcl_recbole.host.rules import Provisional
from nlgcl_recbole.host.settings import Settings, recorded
from nlgcl_recbole.models import MODELS, GeneralGraphRecommender
from nlgcl_recbole.models.backends import backend_name
from nlgcl_recbole.serving.files import checksum
from nlgcl_recbole.serving.folder import FORMAT_VERSION, Progress, RunFolder
from nlgcl_recbole.serving.ids import IdMap, pairs_by_id
from nlgcl_recbole.serving.run import Run, load
from nlgcl_recbole.serving.saved import PARTS, SavedModel, pair_arrays
from nlgcl_recbole.training import state
from nlgcl_recbole.training.fold_in import fold_in_table
from nlgcl_recbole.training.footprint import require_room
from nlgcl_recbole.training.trainer import Trainer, Validator


class Job:
    def __init__(
        self,
        settings: Settings,
        source: catalogue.Source,
        folder: RunFolder | None,
        refit: bool,
        earlier: Progress | None,
        started: float,
    ) -> None:
        self.settings, self.source, self.folder = settings, source, folder
        self.refit, self.earlier, self.started = refit, earlier, started
        values = dict(settings.values)
        if earlier and values["threads"] is None:
            values["threads"] = earlier.plan["config"]["threads"]
        self.model_class = MODELS[values["model"]]
        self.config = CheckedConfig(self.model_class, source.name, values)
        self.config["backend"] = backend_name(values["backend"], self.config["device"])
        self.seconds = dict.fromkeys(("load", "train", "evaluate"), 0.0)
        # The held-out run's figures, once it has ended.
        self.figures: dict[str, Any] | None = earlier.figures if earlier else None

    def run(self) -> Run:
        with isolated(self.config), self._timed("load"):
            self._load()
        if self.earlier:
            refuse_changes(self.earlier.plan, self.plan)
            if self.earlier.arrays is None:
                assert self.folder
                self._say(f"{self.folder.path} is finished already.")
                return load(self.folder.path)

        if self.figures is None:
            with isolated(self.config):
                model = self._held_out_run()
                if self.refit:
                    self._publish(model)
        if self.refit:
            model = None  # type: ignore[assignment]
            with isolated(self.config):
                model = self._refit()
        with isolated(self.config):
            saved = self._saved(model)
        result = {
            "format_version": FORMAT_VERSION,
            **(self.figures or {}),
            "refit": self.refit,
            "metrics_from": "the held-out run, before the refit" if self.refit else "this model",
            "data": self.data,
            "seconds": self.seconds | {"total": time.perf_counter() - self.started},
            "peak_mib": memory.peak_mib(),
            "config": self.plan["config"],
            "plan": {key: value for key, value in self.plan.items() if key != "config"},
        }
        if self.folder:
            self.folder.finish(saved, result)
        return Run(saved, result, self.folder.path if self.folder else None, self.config["threads"])

    @contextmanager
    def _timed(self, phase: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[phase] += time.perf_counter() - start

    def _say(self, *lines: str) -> None:
        if self.config["show_progress"]:
            console.print("\n".join(lines))

    def _load(self) -> None:
        config, dataset = self.config, TableDataset(self.config, self.source)
        self.users, self.items = (
            dataset.field2id_token[field][1:].tolist()
            for field in (dataset.uid_field, dataset.iid_field)
        )
        counts = {"users": len(self.users), "items": len(self.items), "pairs": len(dataset)}
        console.print("\n".join(dataset.account.lines()))
        self._say(f"{self.source.name}: {_counted(counts)}")
        if paper := catalogue.entry(self.settings.values["dataset"] or "").get("paper_counts"):
            self._say(f"in the paper: {_counted(paper)} (with repeats, and perhaps padding ids)")

        self.parts = dict(zip(PARTS, dataset.build(), strict=True))
        self.pairs = {name: pair_matrix(part) for name, part in self.parts.items()}
        self.filtered = sp.csr_array(self.pairs["train"].shape, dtype=bool)
        user_ids, item_ids = IdMap(self.users), IdMap(self.items)
        for table in dataset.account.filtered:
            self.filtered += pairs_by_id(table, user_ids, item_ids)
        sizes = {name: int(pairs.nnz) for name, pairs in self.pairs.items()}
        split = ", ".join(f"{size:,} {name}" for name, size in sizes.items())
        if not sizes["test"] or (not sizes["valid"] and config["eval_step"]):
            raise UserError(
                f"The data is too small to split, or the split leaves a part empty: {split}. "
                "Some users need at least three distinct items. To train for a fixed number of "
                "epochs with no validation, set eval_step to 0."
            )
        self._say(
            f"Split: {split}",
            f"{config['model']}, preset {config['preset']}: batch {config['train_batch_size']:,}, "
            f"rate {config['learning_rate']:g}, {config['n_layers']} layers, temperature "
            f"{config['cl_temp']:g}; {config['backend']} on {config['device']}, "
            f"{config['threads']} threads",
        )
        trained_on = counts["pairs"] if self.refit else sizes["train"]
        require_room(config, counts["users"], counts["items"], trained_on)

        path = self.source.path and str(self.source.path.resolve())
        self.data: dict[str, Any] = counts | sizes | {"name": self.source.name, "path": path}
        self.data |= {"rows": dataset.account.rows, "dropped": dict(dataset.account.dropped)}
        ids = np.frombuffer(json.dumps([self.users, self.items]).encode(), np.uint8)
        self.plan: dict[str, Any] = {
            "config": recorded(config.final_config_dict)
            | table_settings(dataset.settings).model_dump()
            | {"dataset": self.settings.values["dataset"]}
            | {"encoding": dataset.settings.encoding or dataset.account.code_page},
            "given": self.settings.given,
            "path": path,
            "from_frame": not isinstance(self.source.tables[0], Path),
            "refit": self.refit,
            "data": checksum(pair_arrays(self.pairs) | {"ids": ids}),
        }

    def _held_out_run(self) -> GeneralGraphRecommender:
        train, valid, test = (self.pairs[part] for part in PARTS)
        with self._timed("train"):
            trainer = self._trainer(self.parts["train"])
            self._fit(trainer, self.parts["train"], trainer.validator(valid) if valid.nnz else None)
        with self._timed("evaluate"):
            self.figures = {
                "valid": trainer.evaluate(valid, train) if valid.nnz else {},
                "test": trainer.evaluate(test, train + valid),
                "epochs": trainer.epoch,
                "best_epoch": trainer.stopping.best_epoch,
                "steps": trainer.steps,
                "step_seconds": statistics.median(trainer.step_times),
                "history": trainer.history,
            }
        return trainer.model

    def _refit(self) -> GeneralGraphRecommender:
        """A new model on every pair, for as many epochs as were best."""
        assert self.figures
        config, train = self.config, self.parts["train"]
        whole = train.copy(cat_interactions([part.inter_feat for part in self.parts.values()]))
        if isinstance(self.settings.values["train_batch_size"], Provisional):
            steps_an_epoch = -(-len(train) // config["train_batch_size"])
            config["train_batch_size"] = -(-len(whole) // steps_an_epoch)
        config["epochs"] = self.figures["best_epoch"]
        nothing = sp.csr_array(self.pairs["train"].shape, dtype=bool)
        self.pairs = {"train": pair_matrix(whole), "valid": nothing, "test": nothing}
        self._say(f"Refitting on all {len(whole):,} pairs for {config['epochs']} epochs")
        with self._timed("train"):
            trainer = self._trainer(whole)
            self._fit(trainer, whole, None)
        return trainer.model

    def _trainer(self, train: Dataset) -> Trainer:
        model = self.model_class(self.config, train).to(self.config["device"])
        trainer = Trainer(self.config, model)
        if self.earlier and self.earlier.arrays:
            state.restore(trainer, self.earlier.arrays, self.earlier.trainer)
            self._say(f"Resuming after epoch {trainer.epoch}")
        self.earlier = None
        return trainer

    def _fit(self, trainer: Trainer, train: Dataset, validate: Validator | None) -> None:
        folder, clock = self.folder, CheckpointClock()

        def save() -> None:
            assert folder
            arrays, facts = state.capture(trainer)
            folder.write_progress(Progress(self.plan, self.figures, facts, arrays))
            if self.figures is None:
                with trainer.best_in_place():
                    self._publish(trainer.model)

        after_epoch = (lambda: clock.run_if_due(save)) if folder else None
        trainer.fit(train, validate, self.config["show_progress"], after_epoch)

    def _publish(self, model: GeneralGraphRecommender) -> None:
        """A finished run that is being overwritten stays whole until this one ends."""
        if self.folder and not self.folder.result.exists():
            self.folder.write_model_so_far(self._saved(model))

    def _saved(self, model: GeneralGraphRecommender) -> SavedModel:
        users, items = (vectors.cpu().numpy() for vectors in model.vectors())
        if not (np.isfinite(users).all() and np.isfinite(items).all()):
            raise UserError(
                "Training diverged in its last step. The likely cause is learning_rate."
            )
        return SavedModel(
            users=self.users,
            items=self.items,
            user_vectors=users,
            item_vectors=items,
            fold_in=fold_in_table(model),
            pairs=self.pairs,
            filtered=self.filtered,
            weights={name: value.cpu().numpy() for name, value in model.state_dict().items()},
            config=self.plan["config"],
        )


def _counted(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items())
