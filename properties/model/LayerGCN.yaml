# The authors' settings for Yelp.
embedding_size: 64
n_layers: 4
dropout: 0.2
reg_weight: 1.0e-3
require_pow: true
summed_rows: ~
item_exponent: 0.5
fitted_mix: false

types: {dropout: rate, item_exponent: share}

presets:
  paper: {}
  fast:
    fitted_mix: true
    adam_beta1: 0.3
    summed_rows: 1
    dropout: 0.1
    rules:
      n_layers: {law: reach}
      learning_rate: {value: 0.08, scale: {user_degree: [20, 1.15]}, within: [0.02, 0.08]}
      reg_weight: {value: 1.0e-4, scale: {user_degree: [20, -4]}, within: [1.0e-4, 1.0e-2]}
      smooth_start: {value: 3.5, scale: {pairs: [1000000, 0.45]}, within: [1.5, 4.0]}
      item_exponent: {law: exponent}
