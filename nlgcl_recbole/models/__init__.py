"""NLGCL, its baselines, and the registry that finds them by name."""
