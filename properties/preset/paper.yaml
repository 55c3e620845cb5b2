# The paper's protocol. Each model's file holds its published settings.
train_batch_size: 4096
learning_rate: 1.0e-3
stopping_step: 20
