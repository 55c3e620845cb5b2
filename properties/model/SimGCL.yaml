# RecBole-GNN's settings, with the authors' mean.
embedding_size: 64
n_layers: 2
reg_weight: 1.0e-4
require_pow: false
lambda: 0.5
eps: 0.1
temperature: 0.2
cl_reduction: mean
cl_candidates: ~
cl_focus: 0.0
item_exponent: 0.5
fitted_mix: false

types: {temperature: positive, cl_reduction: [mean, sum], item_exponent: share}

presets:
  paper: {}
  fast:
    fitted_mix: true
    adam_beta1: 0.3
    cl_candidates: 256
    require_pow: true
    eps: 0.2
    rules:
      n_layers: {law: reach}
      temperature: {value: 0.14, scale: {user_degree: [20, -0.2]}, within: [0.1, 0.16]}
      reg_weight: {law: penalty, times: 0.5}
      smooth_start: {law: start, within: [0.5, 2.0]}
      lambda: {law: contrast, times: 0.6}
      item_exponent: {law: exponent}
      cl_focus: {law: focus}
