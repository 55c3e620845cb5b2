user_inter_num_interval: "[5,inf)"
item_inter_num_interval: "[5,inf)"
core_counts_repeats: true
models:
  NLGCL:
    paper: {n_layers: 3}
catalogue:
  paper_counts: {users: 55188, items: 9912, pairs: 1445622}
