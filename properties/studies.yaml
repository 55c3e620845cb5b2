# The studies. The user's settings lie over `base`, and under each variant. A variant whose settings
# conflict is left out, with a note. A key in `free` may be set although some variant changes it.
scope:
  question: Heterogeneous against entire, and both against no contrastive loss
  plot: bars
  free: [cl_reg]
  variants:
    heterogeneous: {nl_scope: heterogeneous}
    entire: {nl_scope: entire}
    no contrast: {cl_reg: 0}
form:
  question: The three forms of the loss, in accuracy and time
  plot: against_time
  # Only the sampled form can have a focus.
  base: {nl_focus: 0}
  variants:
    exact: {nl_form: exact}
    sampled: {nl_form: sampled}
    official: {nl_form: official}
groups:
  question: Accuracy against time as G grows
  plot: against_time
  base: {n_layers: 4}
  variants:
    G = 1: {nl_groups: 1}
    G = 2: {nl_groups: 2}
    G = 3: {nl_groups: 3}
    G = 4: {nl_groups: 4}
offset:
  question: Are the first layer pairs the best ones to contrast?
  plot: bars
  base: {n_layers: 4, nl_groups: 2}
  variants:
    from layer 0: {nl_offset: 0}
    from layer 1: {nl_offset: 1}
    from layer 2: {nl_offset: 2}
depth:
  question: Layers L against contrasted pairs G
  plot: heat_map
  grid: {n_layers: [1, 2, 3, 4], nl_groups: [1, 2, 3, 4]}
weights:
  question: The contrast's weight λ1 against its temperature τ
  plot: heat_map
  grid: {cl_reg: [1.0e-6, 1.0e-5, 1.0e-4], cl_temp: [0.1, 0.2, 0.3, 0.4]}
uniformity:
  question: How evenly do the vectors spread, and how close are a user and their items?
  plot: circles
  models: [NLGCL, LightGCN, SGL, SimGCL]
  probe: geometry
sparsity:
  question: Accuracy by users' activity and items' popularity, with catalogue coverage
  plot: strata
  models: [NLGCL, LightGCN, SGL, SimGCL]
  probe: reach
recipe:
  question: What each part of the fast preset contributes
  plot: against_time
  parts:
    large batches: [train_batch_size, learning_rate, adam_beta1]
    the smooth start: [smooth_start, smooth_rounds]
    averaged weights: [average_decay]
    sampled candidates: [nl_form]
    fitted weights: [cl_temp, cl_reg, reg_weight, n_layers]
    the focus: [nl_focus]
    the item exponent: [item_exponent]
    the fitted mix: [fitted_mix]
