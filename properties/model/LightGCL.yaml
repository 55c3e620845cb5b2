# RecBole-GNN's settings.
embedding_size: 64
n_layers: 2
q: 5
dropout: 0.0
temp: 0.8
lambda1: 0.01
lambda2: 1.0e-5
contrast_negatives: false
cl_candidates: ~
cl_focus: 0.0
item_exponent: 0.5
fitted_mix: false

types: {dropout: rate, temp: positive, item_exponent: share}

presets:
  paper: {}
  fast:
    fitted_mix: true
    adam_beta1: 0.3
    cl_candidates: 256
    rules:
      n_layers: {law: reach}
      temp: {value: 0.4, scale: {density: [0.002, 0.15]}, within: [0.3, 0.8]}
      lambda2:
        value: 2.5e-7
        scale: {pairs: [1000000, -1.3], density: [0.002, 0.4]}
        within: [1.0e-8, 3.0e-5]
      learning_rate: {law: rate, times: 0.4}
      smooth_start: {law: start, times: 0.5}
      lambda1: {law: contrast, times: 0.2}
