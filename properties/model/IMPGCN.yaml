# The authors' settings for Gowalla.
embedding_size: 64
n_layers: 6
groups: 3
reg_weight: 1.0e-4
require_pow: true
item_exponent: 0.5
fitted_mix: false

types: {item_exponent: share}
at_most: {groups: 64}

presets:
  paper: {}
  fast:
    rules:
      n_layers: {law: reach, value: 4, within: [3, 4]}
      reg_weight: {law: penalty, times: 0.3}
      smooth_start: {law: start, within: [0.7, 2.0]}
