# The authors' code as published (Jinfeng-Xu/NLGCL).
nl_form: official
cl_temp: 0.1
cl_reg: 5.0e-5
alpha: 0.6
require_pow: false
train_batch_size: 4096
learning_rate: 5.0e-4
stopping_step: 10
warm_up_step: 30
