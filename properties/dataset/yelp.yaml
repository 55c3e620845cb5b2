val_interval: {rating: "[3,inf)"}
user_inter_num_interval: "[15,inf)"
item_inter_num_interval: "[15,inf)"
core_counts_repeats: true
models:
  NLGCL:
    official: {warm_up_step: 40}
catalogue:
  paper_counts: {users: 45477, items: 30708, pairs: 1777765}
