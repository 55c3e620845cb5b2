# Keys of RecBole's, from 0.2 to 1.2, that we lack. Each group says what takes their place.
groups:
  - keys: [eval_setting]
    use: >-
      use eval_args. `RO_RS,full` is the default, `TO_RS,full` is --split time, and `TO_LS,full` is
      --eval_args '{order: TO, split: {LS: valid_and_test}}'
  - keys: [split_ratio]
    use: "use --eval_args '{split: {RS: [0.8, 0.1, 0.1]}}'"
  - keys: [leave_one_num]
    use: "use --eval_args '{split: {LS: valid_and_test}}'"
  - keys: [group_by_user, group_by, order, mode]
    use: "use eval_args, as in --eval_args '{group_by: user, order: RO, mode: full}'"
  - keys: [training_neg_sample_num, training_neg_sample_distribution, neg_sampling]
    use: "use --train_neg_sample_args '{distribution: uniform, sample_num: 1}'"
  - keys: [eval_neg_sample_args, valid_neg_sample_args, test_neg_sample_args]
    use: every item is ranked. For sampled negatives, call nl.register() and run_recbole
  - keys: [min_user_inter_num, max_user_inter_num]
    use: use --user_inter_num_interval '[5,inf)', or --min_interactions for users and items alike
  - keys: [min_item_inter_num, max_item_inter_num]
    use: use --item_inter_num_interval '[5,inf)', or --min_interactions for users and items alike
  - keys: [lowest_val, highest_val, equal_val, not_equal_val]
    use: "use --val_interval '{rating: \"[3,inf)\"}', or --min_rating"
  - keys: [fields_in_same_space, SOURCE_ID_FIELD, TARGET_ID_FIELD]
    use: only the user and item columns hold ids. Name them with --user_col and --item_col
  - keys: [draw_loss_pic]
    use: every run draws its loss in report.html, so leave it out
  - keys: [nproc, world_size, ip, port, offset, group_offset, local_rank]
    use: give train the flag --nproc, or start it with torchrun. compare, tune and study take --workers
  - keys: [loss_type]
    use: the ranking loss is BPR's, so leave it out
  - keys: [config_file_list]
    use: use config_files
  - keys: [config_dict]
    use: give each setting as a keyword of its own, as in nl.train(**config_dict)
  - keys: [saved]
    use: a run is saved in the folder that --out names
  - keys: [real_time_process, eval_type, single_spec, MODEL_TYPE, MODEL_INPUT_TYPE]
    use: it is internal to RecBole, so leave it out

# Values of eval_args that we lack, under the part that holds them.
eval_args:
  split:
    TS: >-
      for a split by time, use --split time. It holds out each user's latest pairs, or with
      --eval_args '{group_by: none}' the latest of all. Shares go in '{split: {RS: [0.8, 0.1, 0.1]}}'
  mode:
    uni|pop|labeled: >-
      every item is ranked. For RecBole's other modes, call nl.register() and run_recbole
