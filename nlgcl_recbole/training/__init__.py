"""The training loop and what it needs: batches, a start, an optimiser, an evaluator."""
