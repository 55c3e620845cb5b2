"""From a split to a trained, tested model. Every run and every trial goes through `fit`."""

import time
from collections.abc import Callable, Mapping
from contextlib import nullcontext, redirect_stderr
from dataclasses import replace
from io import StringIO
from typing import Any

import torch

from nlgcl_recbole import memory
from nlgcl_recbole.data.split import Split
from nlgcl_recbole.errors import UserError
from nlgcl_recbole.group import current_group
from nlgcl_recbole.ops.graph import Graph
from nlgcl_recbole.pipeline.factory import build_trainer, on_this_machine
from nlgcl_recbole.scoring.evaluator import Evaluation
from nlgcl_recbole.scoring.protocol import SPARE_RANKS, questions
from nlgcl_recbole.scoring.scorer import Scorer, TrainingPairs, VectorScorer
from nlgcl_recbole.settings.config import RunConfig
from nlgcl_recbole.store.result import Arrays, Failure, FitResult, Metrics
from nlgcl_recbole.training.base import BaseTrainer, Validator
from nlgcl_recbole.training.checkpoints import gathered
from nlgcl_recbole.training.isolation import isolated
from nlgcl_recbole.workers.processes import own_gpu

# Measures something more of a tested model.
Probe = Callable[[Scorer, Split, Evaluation], Arrays]
# May restore a new trainer, and gives what to do after each of its epochs.
Watch = Callable[[BaseTrainer], Callable[[], None] | None]


def weights_of(trainer: BaseTrainer) -> Arrays:
    return gathered(trainer, trainer.model.state_dict())


def scorer_of(trainer: BaseTrainer, split: Split, folds_in: bool = True) -> Scorer:
    scorer = trainer.scorer(folds_in)
    return scorer.widened(TrainingPairs(split.train.matrix)) if split.is_future else scorer


def unseen_metrics(scorer: Scorer, config: RunConfig, split: Split) -> Metrics:
    """Under `keep_repeats`, those of the test pairs that are no training pairs too."""
    if not config.data.keep_repeats:
        return {}
    _, test = questions(split.pairs, split.repeats, split.is_future)
    unseen = test._replace(target=test.target > split.train.matrix)
    return unseen.evaluator(config.training).evaluate(scorer).metrics if unseen.target.nnz else {}


def _validator(trainer: BaseTrainer, split: Split) -> Validator:
    """On the users and items that the model has a row for."""
    valid, _ = questions(split.pairs, split.repeats, split.is_future)
    n_users, n_items = trainer.trained.matrix.shape
    if not (target := valid.target[:n_users, :n_items]).nnz:
        raise UserError("Every item in the validation window is new. Add --split random.")
    return trainer.validator(target, split.repeats)


def fit(
    config: RunConfig,
    split: Split,
    *,
    tests: bool = True,
    serves: bool = False,
    fitted: Mapping[str, list[Any]] | None = None,
    graph: Graph | None = None,
    watch: Watch | None = None,
    probe: Probe | None = None,
    keeps: Callable[[FitResult], bool] | None = None,
) -> FitResult:
    """Only where it `tests` are the test pairs read. Where it `serves`, the model is returned too.

    `fitted` holds what an earlier training chose on validation pairs. A result that it `keeps`
    has the scorer that a later `with_test` needs.
    """
    config = on_this_machine(config)
    with isolated(config):
        started, trainer = time.perf_counter(), build_trainer(config, split.learnt_from, graph)
        for name, value in (fitted or {}).items():
            getattr(trainer.model, name).copy_(torch.tensor(value))
        after_epoch = watch(trainer) if watch else None
        validate = _validator(trainer, split) if len(split.valid) else None
        trainer.fit(validate, config.run.show_progress, after_epoch)
        del validate
        result = replace(trainer.result(), train_seconds=time.perf_counter() - started)
        tests = tests and len(split.test) > 0
        is_kept = keeps and keeps(result)
        if tests or serves or is_kept:
            has_strangers = split.is_future or not trainer.trained.has_user[1:].all()
            scorer = scorer_of(trainer, split, folds_in=serves or has_strangers)
        if is_kept:
            result = replace(result, scorer=scorer.portable())
        if tests:
            result = with_test(result, scorer, config, split, serves, probe)
        if serves:
            result = replace(result, scorer=scorer.portable(), weights=weights_of(trainer))
    return replace(result, config=config.recorded(), peak_mib=memory.peak_mib())


def attempt(
    config: RunConfig, split: Split, way: Callable[..., FitResult] = fit, **options: Any
) -> FitResult | Failure:
    """`fit`, as one trial among many: it prints nothing, and a bad setting ends only this one."""
    # A `device` with a number outranks `gpu_id`.
    if config.run.gpu_id == "0" and (n_gpus := torch.cuda.device_count()):
        config = config.changed(gpu_id=own_gpu(n_gpus))
    # Where one of several processes runs out of memory, the rest would wait for it for ever.
    explained = memory.explained() if current_group().size == 1 else nullcontext()
    try:
        with explained, redirect_stderr(StringIO()) as said:
            result = way(config, split, **options)
    except UserError as error:
        return Failure(str(error))
    return replace(result, remarks=list(dict.fromkeys(said.getvalue().splitlines())))


def with_test(
    result: FitResult,
    scorer: Scorer,
    config: RunConfig,
    split: Split,
    serves: bool,
    probe: Probe | None,
) -> FitResult:
    """Every metric on every user, with the earlier parts masked."""
    started, settings, validated = time.perf_counter(), config.training, None
    valid, test = questions(split.pairs, split.repeats, split.is_future)
    has_vectors = isinstance(scorer, VectorScorer)
    # A blend that is served has validation metrics of its own.
    if valid.target.nnz and not (serves and config.run.blend and has_vectors):
        validated = valid.evaluator(settings, max(settings.topk) + SPARE_RANKS).evaluate(scorer)
    # Among the tied scores of a model with no vectors, a short list is not the start of a long one.
    reuse = validated if has_vectors else None
    tested = test.evaluator(settings).evaluate(scorer, reuse)
    return replace(
        result,
        valid=validated.metrics if validated else {},
        test=tested.metrics,
        test_unseen=unseen_metrics(scorer, config, split),
        test_seconds=time.perf_counter() - started,
        arrays={**tested.per_user, **(probe(scorer, split, tested) if probe else {})},
    )
