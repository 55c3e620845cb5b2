# The authors' settings, with emb_reg scaled from their batch of 10240 to 4096.
embedding_size: 64
n_layers: 2
n_intents: 128
temp: 1.0
ssl_reg: 0.1
emb_reg: 6.25e-5
cen_reg: 5.0e-3
require_pow: true
summed_rows: ~
cl_candidates: ~
cl_focus: 0.0
item_exponent: 0.5
fitted_mix: false

types: {temp: positive, item_exponent: share}

presets:
  paper: {}
  fast:
    fitted_mix: true
    adam_beta1: 0.3
    cl_candidates: 256
    summed_rows: 4096
    n_layers: 1
    temp: 0.3
    cen_reg: 1.0e-5
    smooth_start: 0.3
    rules:
      learning_rate: {law: rate, times: 0.3, within: [0.03, 0.05]}
      emb_reg: {value: 3.0e-5, scale: {user_degree: [20, -2]}, within: [1.5e-5, 2.5e-4]}
      ssl_reg: {law: contrast, times: 0.3}
      item_exponent: {law: exponent}
      cl_focus: {law: focus}
