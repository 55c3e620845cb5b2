# The presets set the rest: nl_form, cl_temp, cl_reg, alpha and require_pow.
embedding_size: 64
n_layers: 2
reg_weight: 1.0e-4
nl_groups: ~              # min(2, n_layers), or n_layers for the official form
nl_scope: heterogeneous
nl_candidates: 256
nl_anchors_per_draw: 512
