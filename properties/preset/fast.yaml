# The best model in the least time: the recipe that every model shares. Each model's file adds to
# it. docs/method.md says how the rules were fitted.
valid_users: 10000
blend: true
precision: ~

# Each is value · Π (statistic / reference)^exponent, with `statistic: [reference, exponent]`.
# A rule may name a law, replace parts of it, and multiply its result by `times`.
laws:
  rate:
    {value: 0.066, scale: {pairs: [1000000, 0.62], density: [0.002, -0.1]}, within: [0.02, 0.08]}
  start: {value: 0.65, scale: {user_degree: [20, 0.65]}, within: [0.25, 2.0]}
  depth: {value: 2, scale: {pairs: [300000, -0.2]}, within: [2, 3]}
  # The layers of a baseline: more where a user has few items.
  reach: {value: 3, scale: {user_degree: [20, -0.2]}, within: [2, 3]}
  penalty: {value: 1.0e-3, scale: {pairs: [1000000, -0.5]}, within: [1.0e-4, 1.0e-2]}
  temperature: {value: 0.15, scale: {pairs: [150000, -0.3]}, within: [0.11, 0.35]}
  # The weight of a baseline's mean contrast. Dense data needs less of one.
  contrast: {value: 0.2, scale: {density: [0.002, -0.4]}, within: [0.03, 0.4]}
  exponent: {value: 0.4, scale: {user_degree: [20, -0.35]}, within: [0.15, 0.5]}
  focus: {value: 0.65, scale: {user_degree: [20, -0.55]}, within: [0.2, 1.2]}
  # Giant users and deep graphs both blur tastes, so validation dips or stalls before it climbs.
  warm_up:
    value: 3
    scale: {giants_share: [0.05, 1]}
    at_least: {value: 3, scale: {given_layers: [3, 5]}}
    within: [3, 30]
  patience: {value: 2, scale: {pairs: [1000000, -0.45]}, within: [2, 12]}

rules:
  train_batch_size: {value: 140000, scale: {pairs: [1000000, 0.9]}, within: [64, 2097152]}
  learning_rate: {law: rate}
  smooth_start: {law: start}
  smooth_rounds: {value: 2, scale: {user_degree: [20, -1.6]}, within: [2, 12]}
  average_decay: {value: 0.85, scale: {pairs: [1000000, -0.03]}, within: [0.85, 0.9]}
  warm_up_step: {law: warm_up}
  stopping_step: {law: patience}
