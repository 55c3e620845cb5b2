"""Dense, slow twins of the fast operations and of NLGCL's loss."""

import torch
from torch.nn.functional import normalize, softplus


def adjacency(seen):
    r = torch.tensor(seen.toarray(), dtype=torch.float64)
    r = r / (r.sum(1, keepdim=True) * r.sum(0, keepdim=True)).clamp(min=1).sqrt()
    n, m = r.shape
    return torch.cat([torch.cat([r.new_zeros(n, n), r], 1), torch.cat([r.T, r.new_zeros(m, m)], 1)])


def layers(seen, table, n_layers):
    result = [table]
    for _ in range(n_layers):
        result.append(adjacency(seen).to(table.dtype) @ result[-1])
    return result


def contrast(x, y, positives, softmaxes, temperature, cosine=True):
    logits = (normalize(x) @ normalize(y).T if cosine else x @ y.T) / temperature
    total = -(positives.weights * logits[positives.anchors, positives.partners]).sum()
    for softmax in softmaxes:
        run = -(-len(softmax.anchors) // len(softmax.candidates))
        for place, (anchor, weight) in enumerate(
            zip(softmax.anchors, softmax.weights, strict=True)
        ):
            candidates = softmax.candidates[place // run]
            if softmax.counts is not None:
                candidates = candidates.repeat_interleave(softmax.counts[place // run])
            total = total + weight * logits[anchor, candidates].logsumexp(0)
    return total


def nlgcl_loss(seen, table, triples, s, draws):
    """The equations of docs/method.md, an anchor at a time. `draws` are the sampled candidates."""
    n_users, n_nodes, size = seen.shape[0], sum(seen.shape), len(triples)
    users, items, negatives = (triples + torch.tensor([0, n_users, n_users])).T
    e = layers(seen, table, s.n_layers)
    z = sum(e) / len(e)
    bpr = softplus((z[users] * (z[negatives] - z[items])).sum(1)).mean()
    norms = torch.stack([e[0][ids].norm() for ids in (users, items, negatives)])
    reg = (norms**2 / 2 if s.require_pow else norms).sum() / size
    neighbours, draws = adjacency(seen) > 0, iter(draws)
    all_users, all_items = torch.arange(1, n_users), torch.arange(n_users + 1, n_nodes)

    def side(g, own, other, everyone_own, everyone_other):
        sim = normalize(e[g]) @ normalize(e[g + 1]).T / s.cl_temp
        entire = s.nl_scope == "entire"
        if s.nl_form == "exact":
            scope = torch.cat([everyone_own, everyone_other]) if entire else everyone_other
            terms = [
                sim[v, scope].logsumexp(0) - sim[v, neighbours[v]].mean() for v in own.unique()
            ]
        elif s.nl_form == "official":
            scope = torch.cat([own, other]) if entire else own
            terms = [
                sim[scope, w].logsumexp(0) - sim[v, w] for v, w in zip(own, other, strict=True)
            ]
        else:
            draw, order = next(draws), own.unique().tolist()
            assert set(draw.flatten().tolist()) <= {
                *other.tolist(),
                *(own.tolist() if entire else ()),
            }
            run = -(-len(order) // len(draw))
            terms = [
                sim[v, draw[order.index(v) // run]].logsumexp(0) - sim[v, w]
                for v, w in zip(own, other, strict=True)
            ]
        return torch.stack(terms).mean()

    total = sum(
        s.alpha * side(g, users, items, all_users, all_items)
        + (1 - s.alpha) * side(g, items, users, all_items, all_users)
        for g in range(s.nl_offset, s.nl_offset + s.groups)
    )
    w = size if s.nl_form == "official" else 4096 * 2 / s.groups
    return bpr, s.reg_weight * reg, s.cl_reg * w * total
