"""The stage after training: the scorer that a run serves, and the references beside it."""

from dataclasses import replace

import numpy as np

from nlgcl_recbole.data.split import Split
from nlgcl_recbole.errors import UserError
from nlgcl_recbole.scoring import blend_fit
from nlgcl_recbole.scoring.links import by_cooccurrence
from nlgcl_recbole.scoring.past import Past
from nlgcl_recbole.scoring.protocol import SPARE_RANKS, questions
from nlgcl_recbole.scoring.references import references
from nlgcl_recbole.scoring.scorer import TrainingPairs
from nlgcl_recbole.settings.config import RunConfig
from nlgcl_recbole.store.result import BlendSummary, FitResult


def served(
    result: FitResult, config: RunConfig, split: Split, earlier: BlendSummary | None
) -> FitResult:
    """From a result of the model alone. A second training keeps the `earlier` blend's weights."""
    settings, threads, model = config.training, config.run.threads or 1, result.scorer
    if config.run.blend and not model:
        raise UserError(f"{config.run.model} has no user and item vectors, and so no blend.")
    valid, test = questions(split.pairs, split.repeats, split.is_future)
    past = Past.of(split.past(1), split.repeats)
    cooccurring = by_cooccurrence(past.pairs, threads)
    blend = validated = None
    if model and config.run.blend:
        blend = blend_fit.blend_of(model, past, cooccurring, threads)
        summary = earlier or BlendSummary(weights=blend.weights.flat.tolist())
        if valid.target.nnz:
            fitted = blend_fit.fit_weights(blend, valid.validator(settings, blend_fit.MOST_USERS))
            summary = BlendSummary(**fitted._asdict() | {"weights": fitted.weights.flat.tolist()})  # type: ignore[typeddict-item]
        blend = replace(blend, weights=blend.weights.shaped(np.array(summary["weights"])))
        if valid.target.nnz:
            validated = valid.evaluator(settings, max(settings.topk) + SPARE_RANKS).evaluate(blend)
        result = replace(result, blend=summary, valid=validated.metrics if validated else {})

    if split.is_future and len(split.valid):
        # When the test window begins, the signals know the validation window, as they would in use.
        past, validated = Past.of(split.past(2), split.repeats), None
        cooccurring = by_cooccurrence(past.pairs, threads)
        if blend and model:
            blend = replace(
                blend_fit.blend_of(model, past, cooccurring, threads), weights=blend.weights
            )
    if test.target.nnz:
        tester, simple = test.evaluator(settings), references(past, cooccurring, threads)
        result = replace(
            result,
            test=tester.evaluate(blend, validated).metrics if blend else result.test,
            test_model_alone=result.test,
            references={name: tester.evaluate(one).metrics for name, one in simple.items()},
        )
        newcomers = test._replace(target=split.test.matrix > test.target).evaluator(settings)
        if len(newcomers.users):
            metrics = newcomers.evaluate(next(iter(simple.values()))).metrics
            result = replace(result, test_new_users={"users": len(newcomers.users), **metrics})
    if model and not blend:
        model = replace(model, trained=TrainingPairs(model.trained.matrix, past.trend))
    return replace(result, scorer=blend.portable() if blend else model, past=past)
