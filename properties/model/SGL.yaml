# RecBole's settings.
embedding_size: 64
type: ED
n_layers: 3
ssl_tau: 0.5
ssl_weight: 0.05
drop_ratio: 0.1
reg_weight: 1.0e-5
require_pow: false
summed_rows: ~
cl_candidates: ~
cl_focus: 0.0
item_exponent: 0.5
fitted_mix: false

types: {type: [ED, ND, RW], drop_ratio: rate, ssl_tau: positive, item_exponent: share}

presets:
  paper: {}
  fast:
    fitted_mix: true
    adam_beta1: 0.3
    cl_candidates: 256
    require_pow: true
    summed_rows: 1
    ssl_tau: 0.2
    rules:
      n_layers: {law: reach}
      reg_weight: {law: penalty}
      smooth_start: {law: start, within: [0.4, 1.0]}
      ssl_weight: {law: contrast, times: 0.5}
      item_exponent: {law: exponent}
      cl_focus: {law: focus}
