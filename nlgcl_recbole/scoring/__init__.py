"""From a trained model to ranked lists and their metrics."""
