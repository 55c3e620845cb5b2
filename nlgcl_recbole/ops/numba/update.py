"""Updates of the weights, each in one pass over flat arrays."""

import numpy as np

from nlgcl_recbole.ops.numba.compiling import kernel
from nlgcl_recbole.ops.numba.sparse import Array


@kernel()
def adam(
    start: int, stop: int, weight: Array, grad: Array, mean: Array, var: Array, scalars: Array
) -> None:
    rate, decay, mean_share, var_share, unbias_var, eps = scalars
    weight, grad = weight[start:stop], grad[start:stop]
    mean, var = mean[start:stop], var[start:stop]
    for k in range(len(weight)):
        g = grad[k] + decay * weight[k]
        m = mean[k] + mean_share * (g - mean[k])
        v = var[k] + var_share * (g * g - var[k])
        mean[k], var[k] = m, v
        weight[k] -= rate * m / (np.sqrt(v) * unbias_var + eps)


@kernel()
def blend(start: int, stop: int, average: Array, weight: Array, share: float) -> None:
    average, weight, factor = average[start:stop], weight[start:stop], weight.dtype.type(share)
    for k in range(len(weight)):
        average[k] += factor * (weight[k] - average[k])
