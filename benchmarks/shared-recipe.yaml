# NLGCL on amazon-beauty with only the recipe that the baselines have too. docs/claims.md uses it.
NLGCL.fitted_mix: false
NLGCL.nl_focus: 0
NLGCL.item_exponent: 0.5
NLGCL.adam_beta1: 0.9
NLGCL.learning_rate: 0.023
NLGCL.average_decay: 0.9
min_progress: 0
