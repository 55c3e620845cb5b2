# The training of the authors' code as published (Jinfeng-Xu/NLGCL). Only NLGCL has this preset.
train_batch_size: 4096
learning_rate: 5.0e-4
stopping_step: 10
warm_up_step: 30
