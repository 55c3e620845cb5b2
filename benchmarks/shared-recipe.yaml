# amazon-beauty without the parts that `fast` adds to a model. docs/claims.md uses it.
fitted_mix: false
item_exponent: 0.5
adam_beta1: 0.9
NLGCL.nl_focus: 0
NLGCL.learning_rate: 0.023
NLGCL.average_decay: 0.9
min_progress: 0
