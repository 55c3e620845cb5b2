# Our reading of the paper's text.
nl_form: exact
cl_temp: 0.2
cl_reg: 1.0e-5
alpha: 0.5
require_pow: true
train_batch_size: 4096
learning_rate: 1.0e-3
stopping_step: 20
