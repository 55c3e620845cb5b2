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
      reg_weight: {law: penalty, times: 5}
      smooth_start: {law: start, within: [0.5, 2.0]}
