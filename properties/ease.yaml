# Our own EASE. The files in model/ are those of the graph models.
reg_weight: 250.0         # λ, with RecBole's default
