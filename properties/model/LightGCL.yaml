# RecBole-GNN's settings.
embedding_size: 64
n_layers: 2
q: 5
dropout: 0.0
temp: 0.8
lambda1: 0.01
lambda2: 1.0e-5
cl_candidates: ~

presets:
  paper: {}
  fast:
    cl_candidates: 256
    temp: 0.4
    lambda2: 3.0e-6
    rules:
      n_layers: {law: reach}
      learning_rate: {law: rate, times: 0.4}
      smooth_start: {law: start, times: 0.5}
      lambda1: {law: contrast, times: 0.2}
