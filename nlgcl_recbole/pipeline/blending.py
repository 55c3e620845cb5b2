"""The stage after training: the scorer that a run serves, and the references beside it."""

import time
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nlgcl_recbole.data.interactions import Interactions
from nlgcl_recbole.data.split import Split
from nlgcl_recbole.errors import UserError
from nlgcl_recbole.pipeline.fit import unseen_metrics
from nlgcl_recbole.scoring import blend_fit
from nlgcl_recbole.scoring.blend import BlendScorer
from nlgcl_recbole.scoring.links import Neighbours, by_cooccurrence
from nlgcl_recbole.scoring.past import Past
from nlgcl_recbole.scoring.protocol import SPARE_RANKS, Question, questions
from nlgcl_recbole.scoring.references import references
from nlgcl_recbole.scoring.scorer import TrainingPairs
from nlgcl_recbole.settings.config import RunConfig
from nlgcl_recbole.settings.schema import accuracy_metric
from nlgcl_recbole.store.result import BlendSummary, FitResult


class _Signals(NamedTuple):
    """What is known when a part of the split begins."""

    past: Past
    cooccurring: Neighbours
    blend: BlendScorer | None

    def weighed(self, flat: list[float]) -> "_Signals":
        assert self.blend
        weights = self.blend.weights.shaped(np.array(flat))
        return self._replace(blend=replace(self.blend, weights=weights))


def served(
    result: FitResult, config: RunConfig, split: Split, earlier: BlendSummary | None, refits: bool
) -> FitResult:
    """From a result of the model alone. A second training takes its weights from `earlier`."""
    began, threads, model = time.perf_counter(), config.run.threads or 1, result.scorer
    if config.run.blend and not model:
        raise UserError(f"{config.run.model} has no user and item vectors, and so no blend.")

    metric = accuracy_metric(config.training.valid_metric)

    def as_of(n_parts: int) -> _Signals:
        past = Past.of(split.past(n_parts), split.repeats)
        cooccurring = by_cooccurrence(past, threads)
        if not (model and config.run.blend):
            return _Signals(past, cooccurring, None)
        return _Signals(past, cooccurring, blend_fit.blend_of(model, past, cooccurring, threads))

    def fitted(blend: BlendScorer, question: Question, part: Interactions) -> blend_fit.Fit:
        judging = config.training.model_copy(update={"valid_metric": metric})
        sample = question.validator(judging, blend_fit.MOST_USERS)
        return blend_fit.fit_weights(blend, sample, part.weighted_matrix)

    valid, test = questions(split.pairs, split.repeats, split.is_future)
    first, summary = as_of(1), earlier
    # When the test window begins, the signals know the validation window, as they would in use.
    last = as_of(2) if split.is_future and len(split.valid) else first
    if first.blend and last.blend:
        summary = earlier or BlendSummary(weights=first.blend.weights.flat.tolist())
        if valid.target.nnz:
            weights, gains, share, doubt = fitted(first.blend, valid, split.valid)
            summary = BlendSummary(
                weights=weights.flat.tolist(), metric=metric, contributions=gains
            )
            summary |= {"dot_product_share": share, "toward_popularity": doubt}
        if refits and split.is_future and test.target.nnz:
            # No figure judges the refitted model, so the latest window may teach its blend too.
            latest = fitted(last.blend, test, split.test).weights.flat
            summary["refit_weights"] = ((latest + summary["weights"]) / 2).tolist()
        chosen = (earlier or {}).get("refit_weights", summary["weights"])
        first, last = first.weighed(chosen), last.weighed(chosen)
    if last.blend:
        model = last.blend.portable()
    elif model:
        model = replace(model, trained=TrainingPairs(model.trained.matrix, last.past.trend))
    result = replace(result, scorer=model, blend=summary, past=last.past)
    result = replace(result, blend_seconds=time.perf_counter() - began)
    return _judged(result, config, split, (valid, test), first.blend, last)


def _judged(
    result: FitResult,
    config: RunConfig,
    split: Split,
    asked: tuple[Question, Question],
    validated_blend: BlendScorer | None,
    last: _Signals,
) -> FitResult:
    """With the metrics of the blend and of the references, on all users."""
    began, settings, (valid, test), validated = time.perf_counter(), config.training, asked, None
    if validated_blend and valid.target.nnz:
        validator = valid.evaluator(settings, max(settings.topk) + SPARE_RANKS)
        validated = validator.evaluate(validated_blend)
        result = replace(result, valid=validated.metrics)
    if test.target.nnz:
        tester, reuse = test.evaluator(settings), None if split.is_future else validated
        simple = references(last.past, last.cooccurring, config.run.threads or 1)
        result = replace(
            result,
            test=tester.evaluate(last.blend, reuse).metrics if last.blend else result.test,
            test_model_alone=result.test,
            references={name: tester.evaluate(one).metrics for name, one in simple.items()},
        )
        if last.blend:
            result = replace(result, test_unseen=unseen_metrics(last.blend, config, split))
        newcomers = test._replace(target=split.test.matrix > test.target).evaluator(settings)
        if len(newcomers.users):
            metrics = newcomers.evaluate(simple["trending"]).metrics
            result = replace(result, test_new_users={"users": len(newcomers.users), **metrics})
    return replace(result, test_seconds=result.test_seconds + time.perf_counter() - began)
