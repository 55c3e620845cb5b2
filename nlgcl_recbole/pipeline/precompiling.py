"""With an empty kernel cache, a second process compiles the ranking while training begins."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import numpy as np

from nlgcl_recbole.data.pairs import binary_matrix
from nlgcl_recbole.ops.numba import topk
from nlgcl_recbole.ops.numba.compiling import awaits_cache
from nlgcl_recbole.ops.numba.runtime import all_cores
from nlgcl_recbole.scoring import blend_fit, links
from nlgcl_recbole.scoring.evaluator import hits
from nlgcl_recbole.scoring.past import Past
from nlgcl_recbole.scoring.references import references
from nlgcl_recbole.scoring.scorer import TrainingPairs, VectorScorer


@contextmanager
def precompiling(threads: int | None) -> Iterator[None]:
    """The process only fills the cache, so it may fail or be stopped at any point."""
    with ExitStack() as stack:
        if (threads or all_cores()) > 1 and sys.executable and awaits_cache(topk.mark_hits):
            with suppress(OSError):
                stack.callback(stack.enter_context(_helper()).kill)
        yield


def _helper() -> subprocess.Popen:
    # Imports pass over an entry that is not text, such as a `Path`.
    folders = (folder for folder in sys.path if isinstance(folder, str))
    env = os.environ | {"PYTHONPATH": os.pathsep.join(folders)}
    command, nowhere = [sys.executable, "-P", "-m", __name__], subprocess.DEVNULL
    return subprocess.Popen(command, stdin=nowhere, stdout=nowhere, stderr=nowhere, env=env)


def rank_a_toy() -> None:
    """It calls the kernels that a run calls after its steps, in the same order."""
    codes, vectors = np.arange(8), np.eye(8, dtype=np.float32)
    pairs = binary_matrix(codes.repeat(2), np.arange(16) % 8, (8, 8))
    model, past = VectorScorer(TrainingPairs(pairs), vectors, vectors), Past.of_pairs(pairs)
    lists, _ = model.top_k(codes, pairs, 2)
    hits(lists, pairs)
    cooccurring = links.by_cooccurrence(past, 1)
    blend = blend_fit.blend_of(model, past, cooccurring, 1)
    blend.signals(codes, lists)
    for scorer in (blend, *references(past, cooccurring, 1).values()):
        scorer.top_k(codes, pairs, 2)


if __name__ == "__main__":
    rank_a_toy()
