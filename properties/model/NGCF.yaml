# RecBole's settings.
embedding_size: 64
hidden_size_list: [64, 64, 64]
node_dropout: 0.0
message_dropout: 0.1
reg_weight: 1.0e-5
require_pow: false
item_exponent: 0.5
fitted_mix: false

types: {node_dropout: rate, message_dropout: rate, item_exponent: share}

presets:
  paper: {}
  fast:
    fitted_mix: true
    adam_beta1: 0.3
    require_pow: true
    hidden_size_list: [64]
    message_dropout: 0.0
    smooth_start: 1.3
    rules:
      learning_rate: {law: rate, times: 0.3, within: [0.02, 0.04]}
      reg_weight: {law: penalty, times: 8}
