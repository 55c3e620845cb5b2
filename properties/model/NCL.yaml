# RecBole's settings.
embedding_size: 64
n_layers: 3
reg_weight: 1.0e-4
require_pow: false
ssl_temp: 0.1
ssl_reg: 1.0e-7
hyper_layers: 1
alpha: 1.0
proto_reg: 8.0e-8
num_clusters: 1000
m_step: 1
kmeans_steps: 25
summed_rows: ~
cl_candidates: ~
cl_focus: 0.0
item_exponent: 0.5
fitted_mix: false

types: {ssl_temp: positive, warm_up_step: whole, item_exponent: share}

presets:
  paper: {warm_up_step: 20, grace_epochs: 0}
  fast:
    fitted_mix: true
    adam_beta1: 0.3
    cl_candidates: 256
    require_pow: true
    summed_rows: 4096
    kmeans_steps: 3
    num_clusters: 300
    rules:
      ssl_temp: {value: 0.09, scale: {user_degree: [20, -0.35]}, within: [0.05, 0.1]}
      ssl_reg: {law: contrast, times: 1.0e-5, within: [0.15, 0.4]}
      proto_reg: {value: 5.0e-7, scale: {user_degree: [20, -1]}, within: [1.0e-7, 1.0e-6]}
      reg_weight: {law: penalty, times: 0.7}
      item_exponent: {law: exponent}
      cl_focus: {law: focus}
