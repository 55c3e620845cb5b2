"""The CPU back end. Only `backend` imports torch; the kernels work on NumPy arrays."""
