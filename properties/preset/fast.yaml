# The best model in the least time.
nl_form: sampled
cl_temp: 0.1
cl_reg: 7.0e-5
alpha: 0.5
require_pow: true
smooth_start: 0.5
average_decay: 0.9
stopping_step: 2
valid_users: 10000

rules:
  train_batch_size: {value: 16384, scale: {pairs: [100000, 0.8]}, within: [64, 1048576]}
  learning_rate: {value: 0.02, scale: {train_batch_size: [32768, 0.6]}, within: [0.002, 0.05]}
