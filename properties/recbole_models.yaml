# For recbole:NAME and recbole_gnn:NAME. Their own files lie over this one, except for the batch.
train_batch_size: 4096
epochs: 300
grace_epochs: 0           # their warm_up_step delays NCL's prototypes, and nothing else
