"""RecBole's and RecBole-GNN's own models, stepped by their own trainers and judged as ours are."""

import copy
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout, suppress
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from tempfile import TemporaryDirectory
from typing import Any, Self

import numpy as np
import recbole.trainer.trainer
import scipy.sparse as sp
import torch
from recbole.data.interaction import Interaction
from recbole.data.utils import get_dataloader
from recbole.sampler import Sampler
from recbole.utils import ModelType
from torch import Tensor

from nlgcl_recbole.compat.repairs import capped_clusters, repair_models, swapped
from nlgcl_recbole.data.dataset import InteractionsDataset
from nlgcl_recbole.data.interactions import Interactions
from nlgcl_recbole.errors import UserError
from nlgcl_recbole.models.backends import backend_name, load_backend
from nlgcl_recbole.ops.graph import Graph
from nlgcl_recbole.plugin.shortcuts import Shortcuts
from nlgcl_recbole.scoring.evaluator import SCORES_A_BLOCK, blocks
from nlgcl_recbole.scoring.scorer import Ranking, Scorer, TrainingPairs
from nlgcl_recbole.settings.config import RunConfig
from nlgcl_recbole.settings.recbole_config import RecBoleConfig
from nlgcl_recbole.training.base import BaseTrainer, Validator, refuse_divergence
from nlgcl_recbole.training.fold_in import fold_in_table

# RecBole's graph models keep their final vectors under these names.
_CACHES = ("restore_user_e", "restore_item_e")
_PROBED_USERS = 8


class _Finished(Exception):
    """Ends the loop of RecBole's trainer."""


@contextmanager
def _as_user_error(model: str) -> Iterator[None]:
    """What fails in code that is not ours is a setting, a size or a library that it cannot take."""
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stdout(sys.stderr):
            yield
    except UserError:
        raise
    except Exception as error:
        raise UserError(f"The code of {model} raised {type(error).__name__}: {error}") from error


def _quiet_k_means() -> Any:
    """Otherwise faiss says twice an epoch that it would like more points."""
    import faiss

    return swapped(faiss, "Kmeans", partial(faiss.Kmeans, min_points_per_centroid=1))


class _NoBoard:
    """RecBole's trainer would open a TensorBoard folder in the working directory."""

    def __getattr__(self, name: str) -> Callable[..., None]:
        return lambda *args, **kwargs: None


@dataclass(frozen=True, eq=False)
class CallingScorer(Scorer):
    """For a model that has no vectors. `predict` gives every item's score for some users."""

    predict: Callable[[np.ndarray], Tensor]

    def widened(self, trained: TrainingPairs) -> Self:
        n_users, n_items = self.trained.matrix.shape

        def predict(users: np.ndarray) -> Tensor:
            # A further user is a stranger, whose scores are replaced.
            scores = self.predict(users.clip(max=n_users - 1))
            return torch.nn.functional.pad(scores, (0, trained.matrix.shape[1] - n_items))

        return type(self)(trained, predict)

    def _learnt_scores(self, users: np.ndarray) -> np.ndarray:
        return self.predict(users).cpu().numpy()

    def top_k(
        self, users: np.ndarray, mask: sp.csr_array, k: int, *, rows: np.ndarray | None = None
    ) -> Ranking:
        items, best = np.zeros((len(users), k), np.int64), np.full((len(users), k), -np.inf)
        rows = users if rows is None else rows
        for block in blocks(len(users), SCORES_A_BLOCK // mask.shape[1]):
            scores = torch.from_numpy(self.scores(users[block]))
            scores[:, 0] = scores[mask[rows[block]].nonzero()] = -torch.inf
            refuse_divergence(scores.max() < torch.inf)
            values, ids = scores.topk(min(k, scores.shape[1]))
            ids[values <= torch.finfo(values.dtype).min] = 0
            items[block, : ids.shape[1]], best[block, : ids.shape[1]] = ids, values
        return items, best


class _Steps:
    """A data loader of RecBole's whose batches pass through `paced`."""

    def __init__(self, loader: Any, paced: Callable[[Any], Iterator[Any]]) -> None:
        self.loader, self.paced = loader, paced

    def __getattr__(self, name: str) -> Any:
        return getattr(self.loader, name)

    def __iter__(self) -> Iterator[Any]:
        return self.paced(self.loader)


class RecBoleModelTrainer(BaseTrainer):
    def __init__(self, run: RunConfig, train: Interactions) -> None:
        self.name, library = run.spec.name, run.spec.name.partition(":")[0]
        repair_models()
        with _as_user_error(self.name):
            self.config = config = RecBoleConfig(run, run.spec.load())
        super().__init__(run.training, train.matrix, time.perf_counter())
        device, args = config["device"], run.training.train_neg_sample_args
        self.ops = load_backend(backend_name(None, device), device, config["threads"], 0)
        if wanted := config["num_clusters"]:
            fewest = min((len(train.user_ids), "users"), (len(train.item_ids), "items"))
            config["num_clusters"] = capped_clusters(wanted, *fewest)
        self._scratch = TemporaryDirectory()
        config["checkpoint_dir"] = self._scratch.name
        with _as_user_error(self.name):
            kind: Any = InteractionsDataset
            if library == "recbole_gnn":
                theirs = import_module("recbole_gnn.data.dataset").GeneralGraphDataset
                kind = type("GraphDataset", (kind, theirs), {})
            dataset = kind(config, train)
            # The training pairs alone, so that popularity counts no held-out one.
            sampler = Sampler("train", dataset, args.distribution, args.alpha).set_phase("train")
            loader = get_dataloader(config, "train")
            self.loader = loader(config, dataset, sampler, shuffle=config["shuffle"])
            self.model = config.model_class(config, dataset).to(device)
            get_trainer = import_module(f"{library}.utils").get_trainer
            with swapped(recbole.trainer.trainer, "get_tensorboard", lambda _: _NoBoard()):
                self.theirs = get_trainer(config["MODEL_TYPE"], config["model"])(config, self.model)
        self.theirs.tot_item_num = dataset.item_num
        self.theirs.item_tensor = dataset.get_item_feature().to(device)
        self._override(epochs=self.theirs.epochs)

    def fit(
        self,
        validate: Validator | None,
        show_progress: bool = False,
        after_epoch: Callable[[], None] | None = None,
    ) -> None:
        their_epoch, steps_an_epoch = self.theirs._train_epoch, len(self.loader)
        if self.config["MODEL_TYPE"] == ModelType.TRADITIONAL:
            # Its one epoch counts, or does nothing: to cut it short would save nothing.
            self._override(time_limit=None, max_steps=None)

        began, total = time.perf_counter(), 0
        on_cpu = self.config["device"].type == "cpu"
        shortcuts = Shortcuts(self.config["threads"]) if on_cpu else nullcontext()

        def paced(loader: Any) -> Iterator[Any]:
            started = time.perf_counter()
            for place, batch in enumerate(loader):
                # RecVAE's trainer makes several passes an epoch, and cannot take an empty one.
                if place and self.steps >= (self.settings.max_steps or np.inf):
                    return
                if place and self.is_out_of_time:
                    self.is_capped = True
                    return
                yield batch
                previous, started = started, time.perf_counter()
                self.step_times.append(started - previous)
                progress.step(self.epoch, self.steps, total, None)

        def train_epoch(loader: Any, number: int, **options: Any) -> Any:
            nonlocal began, total
            first_step, total = self.steps, self.steps + self._steps_left(steps_an_epoch)
            self.epoch += 1
            with shortcuts:
                losses = their_epoch(_Steps(loader, paced), number, **options)
            loss = float(np.sum(losses)) / (self.steps - first_step)
            self._end_epoch(loss, began, validate, steps_an_epoch)
            self._show_epoch(progress, steps_an_epoch)
            if not self._steps_left(steps_an_epoch):
                raise _Finished
            began = time.perf_counter()
            return losses

        with (
            swapped(self.theirs, "_train_epoch", train_epoch),
            self._progress(show_progress, validate) as progress,
            self._scratch,
            _quiet_k_means() if self.config["num_clusters"] else nullcontext(),
            _as_user_error(self.name),
            suppress(_Finished),
        ):
            self.theirs.fit(self.loader, None, verbose=False, saved=False)
        weights, others = self.best
        self.model.load_state_dict(weights)
        self._forget_vectors()
        self.model.load_other_parameter(others)

    def weights(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """Beside its weights, a model names what else it has learnt."""
        names = set(getattr(self.model, "other_parameter_name", ())) - set(_CACHES)
        others = {name: getattr(self.model, name) for name in names}
        return copy.deepcopy(self.model.state_dict()), others

    def _forget_vectors(self) -> None:
        for name in _CACHES:
            if hasattr(self.model, name):
                setattr(self.model, name, None)

    @torch.no_grad()
    def _scores(self, users: np.ndarray) -> Tensor:
        """In batches of `eval_batch_size` scores, as RecBole makes them."""
        self.model.eval()
        size, field = (
            max(1, self.config["eval_batch_size"] // self.trained.matrix.shape[1]),
            self.model.USER_ID,
        )
        batches = (Interaction({field: ids}) for ids in torch.from_numpy(users).split(size))
        with _as_user_error(self.name):
            return torch.cat(
                [self.theirs._full_sort_batch_eval((ids, None, None, None))[1] for ids in batches]
            )

    def _vectors(self) -> tuple[Tensor, Tensor] | None:
        """The usual places are tried, and trusted only if they give the model's own scores."""
        model, (n_users, n_items) = self.model, self.trained.matrix.shape
        probe = np.linspace(1, n_users - 1, _PROBED_USERS).astype(np.int64)
        scores = self._scores(probe)[:, 1:].float()
        tables = (getattr(model, f"{side}_embedding", None) for side in ("user", "item"))
        for users, items in (
            [getattr(model, name, None) for name in _CACHES],
            [getattr(table, "weight", None) for table in tables],
        ):
            if users is None or items is None or (len(users), len(items)) != (n_users, n_items):
                continue
            users, items = users.detach().float().contiguous(), items.detach().float().contiguous()
            if users.shape[1] == items.shape[1]:
                error = (users[probe] @ items[1:].T - scores.to(users.device)).abs().max()
                if error <= 1e-4 * scores.abs().max():
                    return users, items
        return None

    def scorer(self, folds_in: bool = False) -> Scorer:
        if not (vectors := self._vectors()):
            return CallingScorer(self.trained, self._scores)
        seen, users = self.trained.matrix, vectors[0]
        table = fold_in_table(self.ops, Graph(seen), users, None) if folds_in else None
        return self._vector_scorer(*vectors, table)

    def validator(self, valid: sp.csr_array, repeats: bool = False) -> Validator:
        evaluator, metric = (
            self._valid_evaluator(valid, repeats),
            self.settings.valid_metric.lower(),
        )
        return lambda: evaluator.evaluate(self.scorer()).metrics[metric]
