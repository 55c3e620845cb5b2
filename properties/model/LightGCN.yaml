# RecBole-GNN's settings.
embedding_size: 64
n_layers: 2
reg_weight: 1.0e-5
require_pow: true
item_exponent: 0.5
fitted_mix: false

types: {item_exponent: share}

presets:
  paper: {}
  fast:
    fitted_mix: true
    rules:
      n_layers: {law: reach}
      reg_weight: {law: penalty, times: 0.4}
      smooth_start: {law: start, within: [1.0, 2.0]}
      item_exponent: {law: exponent}
