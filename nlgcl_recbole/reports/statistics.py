"""Paired tests, with Holm's correction."""

import warnings

import numpy as np
from scipy.stats import ttest_rel


def paired_p_value(one: np.ndarray, other: np.ndarray) -> float:
    """Two-sided. Samples that never differ, or have one member, are no evidence."""
    with warnings.catch_warnings(action="ignore"):
        return float(np.nan_to_num(ttest_rel(one, other).pvalue, nan=1.0))


def holm(p_values: list[float]) -> list[float]:
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    stepped = np.array(p_values)[order] * np.arange(len(order), 0, -1)
    adjusted[order] = np.maximum.accumulate(stepped).clip(max=1)
    return adjusted.tolist()
