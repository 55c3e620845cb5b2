# Defaults of every run. They lie over RecBole's own overall.yaml and dataset/sample.yaml.
model: NLGCL
preset: fast

split_seed: ~             # seed
device: ~                 # cuda where there is one and use_gpu is on, or else cpu
threads: ~                # as many as torch would use
backend: ~                # numba on a CPU, torch elsewhere
precision: float32        # of the contrast's products; ~ is bfloat16 where that is faster
blend: false
download_url: ~           # the address in RecBole's list

epochs: 500
max_steps: ~
time_limit: ~             # seconds of training and validation
adam_beta1: 0.9
min_progress: 0.0         # a share of the best validation score
warm_up_step: 0
grace_epochs: ~           # warm_up_step
smooth_start: 0.0
smooth_rounds: 2
average_decay: 0.0

metrics: [Recall, NDCG]
topk: [10, 20, 50]
valid_metric: NDCG@10
valid_users: ~            # all of them
eval_batch_size: 4096000  # scores a batch, where RecBole's own evaluation runs
tail_ratio: ~

# Users' tables. A column left at ~ is found by its name: see columns.yaml.
columns: ~                # the names of the columns of a file with no header
sheet: ~                  # every sheet that holds interactions
user_col: ~
item_col: ~
rating_col: ~
time_col: ~
label_col: ~
quantity_col: ~
weight_col: ~             # quantities, play counts or seconds
event_col: ~
event_weights: ~          # such as {view: 1, purchase: 5}; 0 drops a kind
missing_ids: ~            # drop or keep, for NA among ids that are numbers; ~ asks
time_format: ~
encoding: ~               # UTF-8, or what a byte-order mark says
field_separator: ~
min_rating: ~
min_interactions: ~
split: ~                  # future, time or random; ~ is future for an own table with times
split_at: ~               # where the test begins, under future; ~ is the last 5% of the events
repeats: false
core_counts_repeats: false  # true counts rows, as RecBole's k-core does, and not distinct pairs
keep_repeats: false       # RecBole's own split, in which a pair can be in both train and test
