# The best model in the least time. docs/method.md says how the rules were fitted.
nl_form: sampled
alpha: 0.5
require_pow: true
warm_up_step: 3
valid_users: 10000

# Each is value · Π (statistic / reference)^exponent, with `statistic: [reference, exponent]`.
rules:
  train_batch_size: {value: 140000, scale: {pairs: [1000000, 0.9]}, within: [64, 2097152]}
  learning_rate:
    {value: 0.066, scale: {pairs: [1000000, 0.62], density: [0.002, -0.1]}, within: [0.02, 0.08]}
  n_layers: {value: 2, scale: {pairs: [300000, -0.2]}, within: [2, 3]}
  cl_temp: {value: 0.15, scale: {pairs: [150000, -0.3]}, within: [0.11, 0.35]}
  cl_reg:
    value: 1.0e-4
    scale: {pairs: [150000, 1.1]}
    # Among few items or few users, a strong contrast drowns the ranking loss.
    at_most: {value: 5.0e-5, scale: {smaller_side: [1000, 1.1]}}
    within: [1.0e-6, 1.5e-4]
  reg_weight: {value: 1.0e-3, scale: {pairs: [1000000, -0.5]}, within: [1.0e-4, 1.0e-2]}
  smooth_start: {value: 0.65, scale: {user_degree: [20, 0.65]}, within: [0.25, 2.0]}
  smooth_rounds: {value: 2, scale: {user_degree: [20, -1.6]}, within: [2, 12]}
  average_decay: {value: 0.85, scale: {pairs: [1000000, -0.03]}, within: [0.85, 0.9]}
  stopping_step: {value: 2, scale: {pairs: [1000000, -0.45]}, within: [2, 12]}
