user_inter_num_interval: "[5,inf)"
item_inter_num_interval: "[5,inf)"
core_counts_repeats: true
models:
  NLGCL:
    paper: {n_layers: 3}
catalogue:
  paper_counts: {users: 30324, items: 25731, pairs: 1581136}
  by_hand:
    file: QB-video.csv
    source: Tenrec, at https://static.qblv.qq.com/qblv/h5/algo-frontend/tenrec_dataset.html
