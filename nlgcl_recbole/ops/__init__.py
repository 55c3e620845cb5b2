"""The fast operations. `interface.Ops` defines them; `numba` and `torch` implement them."""
