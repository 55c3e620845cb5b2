# The authors' settings for Yelp2018.
embedding_size: 64
n_layers: 3
n_intents: 128
temp: 0.2
ssl_reg: 0.8
reg_weight: 1.0e-4
require_pow: true
eval_noise: false
cl_candidates: ~
cl_focus: 0.0
item_exponent: 0.5
fitted_mix: false

types: {temp: positive, item_exponent: share}

presets:
  paper: {}
  fast:
    fitted_mix: true
    cl_candidates: 256
    rules:
      n_layers: {law: reach}
      reg_weight: {law: penalty}
      learning_rate: {law: rate, times: 1.5, within: [0.02, 0.05]}
      ssl_reg: {law: contrast, times: 1.5, within: [0.03, 0.2]}
      cl_focus: {law: focus}
