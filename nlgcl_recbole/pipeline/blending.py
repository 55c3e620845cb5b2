"""The stage after training: the scorer that a run serves, and the references beside it."""

import time
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from nlgcl_recbole import memory
from nlgcl_recbole.data.interactions import Interactions
from nlgcl_recbole.data.split import Split
from nlgcl_recbole.errors import UserError
from nlgcl_recbole.pipeline.factory import on_this_machine
from nlgcl_recbole.pipeline.fit import fit, unseen_metrics
from nlgcl_recbole.scoring import blend_fit
from nlgcl_recbole.scoring.blend import BlendScorer
from nlgcl_recbole.scoring.links import Neighbours, by_cooccurrence
from nlgcl_recbole.scoring.past import Past
from nlgcl_recbole.scoring.protocol import SPARE_RANKS, Question, questions
from nlgcl_recbole.scoring.references import references
from nlgcl_recbole.scoring.scorer import TrainingPairs
from nlgcl_recbole.settings.config import RunConfig
from nlgcl_recbole.settings.schema import accuracy_metric
from nlgcl_recbole.store.result import BlendSummary, FitResult, Reference
from nlgcl_recbole.training.isolation import isolated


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
    if config.run.blend and not result.scorer:
        raise UserError(f"{config.run.model} has no user and item vectors, and so no blend.")
    memory.give_back()
    result, last = _blended(result, config, split, earlier, refits)
    return _beside_references(result, config, split, last)


def fit_with_blend(config: RunConfig, split: Split, **options: Any) -> FitResult:
    """A trial whose metrics are its blend's. A model with no vectors is tested alone."""
    config = on_this_machine(config)
    result = fit(config, split, serves=True, **options)
    if not result.scorer:
        return replace(result, weights={}, config={**result.config, "blend": False})
    with isolated(config):
        result, _ = _blended(result, config, split, earlier=None, refits=False)
    return replace(result, scorer=None, weights={}, past=None, peak_mib=memory.peak_mib())


def tested_references(config: RunConfig, split: Split, threads: int) -> dict[str, Reference]:
    """What `served` puts beside a run on this split."""
    _, test = questions(split.pairs, split.repeats, split.is_future)
    n_parts = _parts_before_test(split)
    past = Past.of(split.past(n_parts), split.repeats)
    tester = test.evaluator(config.training)
    return {
        name: Reference(
            tester.evaluate(one).metrics, unseen_metrics(one, config, split), n_parts > 1
        )
        for name, one in references(past, by_cooccurrence(past, threads), threads).items()
    }


def _parts_before_test(split: Split) -> int:
    """When the test window begins, the signals know the validation window, as they would in use."""
    return 2 if split.is_future and len(split.valid) else 1


def _blended(
    result: FitResult, config: RunConfig, split: Split, earlier: BlendSummary | None, refits: bool
) -> tuple[FitResult, _Signals]:
    """With the scorer to serve and its metrics; and what is known when the test begins."""
    began, threads, model = time.perf_counter(), config.run.threads or 1, result.scorer
    metric = accuracy_metric(config.training.valid_metric)

    def as_of(n_parts: int) -> _Signals:
        past = Past.of(split.past(n_parts), split.repeats)
        cooccurring = by_cooccurrence(past, threads)
        if not (model and config.run.blend):
            return _Signals(past, cooccurring, None)
        blend = blend_fit.blend_of(model, past, cooccurring, threads)
        # Its first kind of link is the same up to a scale, so no second copy is held.
        return _Signals(past, (blend.links.items[:, 0], blend.links.weights[:, 0]), blend)

    def fitted(blend: BlendScorer, question: Question, part: Interactions) -> blend_fit.Fit:
        judging = config.training.model_copy(update={"valid_metric": metric})
        sample = question.validator(judging, blend_fit.MOST_USERS)
        return blend_fit.fit_weights(blend, sample, part.weighted_matrix)

    valid, test = questions(split.pairs, split.repeats, split.is_future)
    first, summary = as_of(1), earlier
    last = as_of(n_parts) if (n_parts := _parts_before_test(split)) > 1 else first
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
    memory.give_back()
    result = replace(result, blend_seconds=time.perf_counter() - began)
    return _judged(result, config, split, (valid, test), first.blend, last.blend), last


def _judged(
    result: FitResult,
    config: RunConfig,
    split: Split,
    asked: tuple[Question, Question],
    validated_blend: BlendScorer | None,
    tested_blend: BlendScorer | None,
) -> FitResult:
    """With the metrics of any blend, on all users."""
    began, settings, (valid, test), validated = time.perf_counter(), config.training, asked, None
    if validated_blend and valid.target.nnz:
        validator = valid.evaluator(settings, max(settings.topk) + SPARE_RANKS)
        validated = validator.evaluate(validated_blend)
        result = replace(result, valid=validated.metrics)
    result = replace(result, test_model_alone=result.test)
    if tested_blend and test.target.nnz:
        reuse = None if split.is_future else validated
        memory.give_back()
        tested = test.evaluator(settings).evaluate(tested_blend, reuse)
        unseen = unseen_metrics(tested_blend, config, split)
        arrays = {**result.arrays, **tested.per_user}
        result = replace(result, test=tested.metrics, test_unseen=unseen, arrays=arrays)
    return replace(result, test_seconds=result.test_seconds + time.perf_counter() - began)


def _beside_references(
    result: FitResult, config: RunConfig, split: Split, last: _Signals
) -> FitResult:
    began, settings = time.perf_counter(), config.training
    _, test = questions(split.pairs, split.repeats, split.is_future)
    if not test.target.nnz:
        return result
    simple = references(last.past, last.cooccurring, config.run.threads or 1)
    tester = test.evaluator(settings)
    found = {name: tester.evaluate(one).metrics for name, one in simple.items()}
    newcomers = test._replace(target=split.test.matrix > test.target).evaluator(settings)
    if len(newcomers.users):
        metrics = newcomers.evaluate(simple["trending"]).metrics
        result = replace(result, test_new_users={"users": len(newcomers.users), **metrics})
    seconds = result.test_seconds + time.perf_counter() - began
    return replace(result, references=found, test_seconds=seconds)
