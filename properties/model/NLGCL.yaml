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
nl_focus: 0.0
item_exponent: 0.5
fitted_mix: false

# The model's module, and the class that checks these settings.
module: nlgcl_recbole.models.nlgcl
schema: nlgcl_recbole.models.nlgcl_settings:NLGCLSettings

presets:
  fast:
    nl_form: sampled
    fitted_mix: true
    adam_beta1: 0.3
    rules:
      n_layers: {law: depth}
      reg_weight: {law: penalty}
      cl_temp: {law: temperature, within: [0.095, 0.35]}
      learning_rate:
        law: rate
        scale: {pairs: [1000000, 0.62], density: [0.002, -0.1], user_degree: [20, -0.3]}
      item_exponent: {law: exponent}
      nl_focus: {law: focus}
      average_decay: {value: 0.82, scale: {pairs: [1000000, -0.04]}, within: [0.8, 0.9]}
      # Where an epoch is dear, small gains do not earn more of them. Dense data gains slowly.
      min_progress:
        value: 0.015
        scale: {pairs: [1000000, 1.5], user_degree: [20, -2]}
        within: [0.0, 0.02]
      warm_up_step: {law: warm_up, within: [2, 30]}
      stopping_step:
        law: patience
        at_most: {value: 1.6, scale: {pairs: [1000000, -1], user_degree: [20, 0.3]}}
        within: [1, 12]
      cl_reg:
        value: 1.0e-4
        scale: {pairs: [150000, 1.1]}
        # Among few items or few users, a strong contrast drowns the ranking loss.
        at_most: {value: 5.0e-5, scale: {smaller_side: [1000, 1.1]}}
        within: [1.0e-6, 2.5e-4]
  # Our reading of the paper's text.
  paper: {nl_form: exact, cl_temp: 0.2, cl_reg: 1.0e-5}
  official: {nl_form: official, cl_temp: 0.1, cl_reg: 5.0e-5, alpha: 0.6, require_pow: false}
