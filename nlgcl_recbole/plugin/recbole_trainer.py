"""RecBole's and RecBole-GNN's own models, stepped by their own trainers and judged as ours are."""

import copy
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout, suppress
from functools import partial
from importlib import import_module
from tempfile import TemporaryDirectory
from typing import Any
from unittest import mock

import numpy as np
import torch
from recbole.data.dataset import Dataset
from recbole.data.interaction import Interaction
from recbole.data.utils import get_dataloader
from recbole.sampler import Sampler
from recbole.utils import ModelType
from torch import Tensor

from nlgcl_recbole.compat.repairs import capped_clusters, repair_models
from nlgcl_recbole.data.pairs import pair_matrix
from nlgcl_recbole.errors import UserError
from nlgcl_recbole.models.backends import backend_name, load_backend
from nlgcl_recbole.ops.graph import Graph
from nlgcl_recbole.scoring.evaluator import Evaluator
from nlgcl_recbole.settings.recbole_config import CheckedConfig
from nlgcl_recbole.training.base import BaseTrainer, Validator
from nlgcl_recbole.training.fold_in import fold_in_table

# RecBole's graph models keep their final vectors under these names.
_CACHES = ("restore_user_e", "restore_item_e")
_PROBED_USERS = 8


class _Finished(Exception):
    """Ends a stock trainer's loop."""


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

    return mock.patch("faiss.Kmeans", partial(faiss.Kmeans, min_points_per_centroid=1))


def upstream_class(model: str) -> type:
    host, _, name = model.partition(":")
    repair_models()
    with _as_user_error(model):
        return getattr(import_module(f"{host}.model.general_recommender.{name.lower()}"), name)


class _Steps:
    """A stock data loader whose batches pass through `paced`."""

    def __init__(self, loader: Any, paced: Callable[[Any], Iterator[Any]]) -> None:
        self.loader, self.paced = loader, paced

    def __getattr__(self, name: str) -> Any:
        return getattr(self.loader, name)

    def __iter__(self) -> Iterator[Any]:
        return self.paced(self.loader)


class RecBoleModelTrainer(BaseTrainer):
    def __init__(self, config: CheckedConfig, train: Dataset) -> None:
        super().__init__(config, pair_matrix(train), None)
        self.name, self.config = config.full_name, copy.deepcopy(config)
        device, host = config["device"], self.name.partition(":")[0]
        self.ops = load_backend(backend_name(None, device), device, config["threads"], 0)
        if wanted := config["num_clusters"]:
            fewest = min((train.user_num - 1, "users"), (train.item_num - 1, "items"))
            self.config["num_clusters"] = capped_clusters(wanted, *fewest)
        with _as_user_error(self.name):
            dataset = self._dataset(host, train)
            # The training pairs alone, so that popularity counts no held-out one.
            args = self.settings.train_neg_sample_args
            sampler = Sampler("train", dataset, args.distribution, args.alpha).set_phase("train")
            loader = get_dataloader(self.config, "train")
            self.loader = loader(self.config, dataset, sampler, shuffle=config["shuffle"])
            self.model = config.model_class(self.config, dataset).to(device)
            get_trainer = import_module(f"{host}.utils").get_trainer
            self._scratch = TemporaryDirectory()
            self.config["checkpoint_dir"] = self._scratch.name
            # A stock trainer opens a TensorBoard folder in the working directory.
            with mock.patch("recbole.trainer.trainer.get_tensorboard"):
                self.stock = get_trainer(config["MODEL_TYPE"], config["model"])(
                    self.config, self.model
                )
        self.stock.tot_item_num = dataset.item_num
        self.stock.item_tensor = dataset.get_item_feature().to(device)
        self.settings.epochs = self.stock.epochs

    def _dataset(self, host: str, train: Dataset) -> Dataset:
        """A copy, since loaders add fields; of RecBole-GNN's class where its models need that."""
        kind = Dataset
        if host == "recbole_gnn":
            kind = import_module("recbole_gnn.data.dataset").GeneralGraphDataset
        dataset = object.__new__(kind)
        vars(dataset).update({key: copy.copy(value) for key, value in vars(train).items()})
        dataset.config, dataset.inter_feat = self.config, Interaction(train.inter_feat.interaction)
        return dataset

    def fit(
        self,
        train: Dataset,
        validate: Validator | None,
        show_progress: bool = False,
        after_epoch: Callable[[], None] | None = None,
    ) -> None:
        stock_epoch, steps_an_epoch = self.stock._train_epoch, len(self.loader)
        if self.config["MODEL_TYPE"] == ModelType.TRADITIONAL:
            # Its one epoch counts, or does nothing: to cut it short would save nothing.
            self.settings.time_limit = self.settings.max_steps = None

        began, total = time.perf_counter(), 0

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
            losses = stock_epoch(_Steps(loader, paced), number, **options)
            loss = float(np.sum(losses)) / (self.steps - first_step)
            self._end_epoch(loss, began, validate, steps_an_epoch)
            self._show_epoch(progress, steps_an_epoch)
            if not self._steps_left(steps_an_epoch):
                raise _Finished
            began = time.perf_counter()
            return losses

        with (
            mock.patch.object(self.stock, "_train_epoch", train_epoch),
            self._progress(show_progress, validate) as progress,
            self._scratch,
            _quiet_k_means() if self.config["num_clusters"] else nullcontext(),
            _as_user_error(self.name),
            suppress(_Finished),
        ):
            self.stock.fit(self.loader, None, verbose=False, saved=False)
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
            max(1, self.config["eval_batch_size"] // self.seen.shape[1]),
            self.model.USER_ID,
        )
        batches = (Interaction({field: ids}) for ids in torch.from_numpy(users).split(size))
        with _as_user_error(self.name):
            return torch.cat(
                [self.stock._full_sort_batch_eval((ids, None, None, None))[1] for ids in batches]
            )

    def vectors(self) -> tuple[Tensor, Tensor] | None:
        """The usual places are tried, and trusted only if they give the model's own scores."""
        model, (n_users, n_items) = self.model, self.seen.shape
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

    def metrics(self, evaluator: Evaluator) -> dict[str, float]:
        if vectors := self.vectors():
            return evaluator.score(self.ops, *vectors, self.seen)
        return evaluator.score_with(self._scores, self.seen)

    def fold_in(self) -> np.ndarray:
        vectors = self.vectors()
        assert vectors
        return fold_in_table(self.ops, Graph(self.seen), vectors[0], None)
