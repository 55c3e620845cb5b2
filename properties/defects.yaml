# Known defects of RecBole's and RecBole-GNN's models. They run as they are, and a comparison says so.
recbole_gnn:SimGCL: >-
  it sums its contrast under a weight meant for a mean, so the default lambda is some 2,000 times
  too strong.
recbole_gnn:NGCF: its dropout stays on in evaluation, and dropped edges are not rescaled.
recbole_gnn:LightGCL: its edge dropout stays on in evaluation, and its exponentials can overflow.
recbole_gnn:XSimGCL: a layer_cl outside 1 to n_layers silently means layer 0.
recbole:SGL: its penalty is divided by the batch while its other terms are sums, so it barely acts.
recbole_gnn:SGL: its penalty is divided by the batch while its other terms are sums, so it barely acts.
recbole:Pop: it counts an item once a batch, negatives included, so large batches blur popularity.
