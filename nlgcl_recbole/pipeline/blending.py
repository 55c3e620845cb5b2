"""The stage after training: the scorer that a run serves, and the references beside it."""

from dataclasses import replace

import numpy as np

from nlgcl_recbole.data.split import Split
from nlgcl_recbole.errors import UserError
from nlgcl_recbole.scoring import blend_fit
from nlgcl_recbole.scoring.blend import BlendScorer
from nlgcl_recbole.scoring.links import Neighbours, by_cooccurrence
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

    def as_of(n_parts: int) -> tuple[Past, Neighbours, BlendScorer | None]:
        past = Past.of(split.past(n_parts), split.repeats)
        cooccurring = by_cooccurrence(past.pairs, threads)
        if not (model and config.run.blend):
            return past, cooccurring, None
        return past, cooccurring, blend_fit.blend_of(model, past, cooccurring, threads)

    valid, test = questions(split.pairs, split.repeats, split.is_future)
    past, cooccurring, blend = as_of(1)
    summary, validated = earlier, None
    if blend and valid.target.nnz:
        sample = valid.validator(settings, blend_fit.MOST_USERS)
        weights, gains, share = blend_fit.fit_weights(blend, sample)
        summary = {
            "weights": weights.flat.tolist(),
            "contributions": gains,
            "dot_product_share": share,
        }
        validator = valid.evaluator(settings, max(settings.topk) + SPARE_RANKS)
        validated = validator.evaluate(replace(blend, weights=weights))
        result = replace(result, valid=validated.metrics)
    if split.is_future and len(split.valid):
        # When the test window begins, the signals know the validation window, as they would in use.
        (past, cooccurring, blend), validated = as_of(2), None
    if blend:
        summary = summary or BlendSummary(weights=blend.weights.flat.tolist())
        blend = replace(blend, weights=blend.weights.shaped(np.array(summary["weights"])))
    elif model:
        model = replace(model, trained=TrainingPairs(model.trained.matrix, past.trend))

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
            metrics = newcomers.evaluate(simple["trending"]).metrics
            result = replace(result, test_new_users={"users": len(newcomers.users), **metrics})
    return replace(result, scorer=blend.portable() if blend else model, blend=summary, past=past)
