embedding_size: 64
n_layers: 2
reg_weight: 1.0e-4
require_pow: true
alpha: 0.5
nl_groups: ~              # min(2, n_layers), or n_layers for the official form
nl_offset: 0
nl_scope: heterogeneous
nl_candidates: 256
nl_anchors_per_draw: 512

presets:
  fast:
    nl_form: sampled
    rules:
      n_layers: {law: depth}
      reg_weight: {law: penalty}
      cl_temp: {law: temperature}
      cl_reg:
        value: 1.0e-4
        scale: {pairs: [150000, 1.1]}
        # Among few items or few users, a strong contrast drowns the ranking loss.
        at_most: {value: 5.0e-5, scale: {smaller_side: [1000, 1.1]}}
        within: [1.0e-6, 1.5e-4]
  # Our reading of the paper's text.
  paper: {nl_form: exact, cl_temp: 0.2, cl_reg: 1.0e-5}
  official: {nl_form: official, cl_temp: 0.1, cl_reg: 5.0e-5, alpha: 0.6, require_pow: false}
