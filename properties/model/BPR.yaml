# RecBole's settings.
embedding_size: 64
reg_weight: 0.0
require_pow: true
fitted_mix: false

presets:
  paper: {}
  fast:
    fitted_mix: true
    adam_beta1: 0.3
    rules:
      learning_rate: {law: rate, times: 0.25, within: [0.02, 0.04]}
      reg_weight: {law: penalty, times: 10}
      smooth_start: {law: start, within: [0.65, 1.0]}
