"""One file for each model that NLGCL is compared with."""
