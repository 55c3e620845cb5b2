# RecBole-GNN's settings.
embedding_size: 64
n_layers: 2
reg_weight: 1.0e-4
require_pow: true
lambda: 0.1
eps: 0.2
temperature: 0.2
layer_cl: 1
cl_reduction: mean
cl_candidates: ~
cl_focus: 0.0
item_exponent: 0.5
fitted_mix: false

types: {temperature: positive, cl_reduction: [mean, sum], layer_cl: whole, item_exponent: share}
at_most: {layer_cl: n_layers}

presets:
  paper: {}
  fast:
    fitted_mix: true
    adam_beta1: 0.3
    cl_candidates: 256
    rules:
      n_layers: {law: reach}
      temperature: {law: temperature, within: [0.15, 0.2]}
      reg_weight: {law: penalty, times: 0.5}
      smooth_start: {law: start, times: 1.3}
      lambda:
        law: contrast
        at_most: {value: 0.05, scale: {smaller_side: [1000, 1.1]}}
        times: 1.3
      item_exponent: {law: exponent}
      cl_focus: {law: focus}
