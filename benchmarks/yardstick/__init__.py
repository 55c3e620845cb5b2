"""The fixed data, scorers and rivals that the benchmarks measure against.

Nothing here imports `nlgcl_recbole`, so a fault in the package cannot change the measure.
"""
