# The authors' settings for Yelp.
embedding_size: 64
n_layers: 4
dropout: 0.2
reg_weight: 1.0e-3
require_pow: true
summed_rows: ~

presets:
  paper: {}
  fast:
    summed_rows: 1
    dropout: 0.1
    rules:
      n_layers: {law: reach, value: 4, scale: {user_degree: [20, -0.5]}, within: [2, 4]}
      learning_rate: {value: 0.04, scale: {user_degree: [20, 0.5]}, within: [0.015, 0.08]}
      reg_weight: {value: 1.0e-3, scale: {user_degree: [20, -1.5]}, within: [1.0e-4, 1.0e-2]}
      smooth_start: {law: start, within: [0.5, 2.0]}
