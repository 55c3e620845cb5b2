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

presets:
  paper: {warm_up_step: 20, grace_epochs: 0}
  fast:
    cl_candidates: 256
    require_pow: true
    summed_rows: 4096
    kmeans_steps: 3
    num_clusters: 300
    proto_reg: 1.0e-6
    rules:
      reg_weight: {law: penalty}
      ssl_reg: {law: contrast, times: 1.0e-5}
