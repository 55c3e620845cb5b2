"""Dense, slow twins of the fast operations and of NLGCL's loss."""

import torch
from torch.nn.functional import normalize, softplus


def adjacency(seen, item_exponent=0.5):
    r = torch.tensor(seen.toarray(), dtype=torch.float64)
    of_users, of_items = (r.sum(axis, keepdim=True).clamp(min=1) for axis in (1, 0))
    usual, r = r / (of_users * of_items).sqrt(), r / of_users.sqrt() / of_items**item_exponent
    r = r * usual.norm() / r.norm().clamp(min=1e-30)
    n, m = r.shape
    return torch.cat([torch.cat([r.new_zeros(n, n), r], 1), torch.cat([r.T, r.new_zeros(m, m)], 1)])


def layers(seen, table, n_layers, item_exponent=0.5):
    result = [table]
    for _ in range(n_layers):
        result.append(adjacency(seen, item_exponent).to(table.dtype) @ result[-1])
    return result


def mixed(seen, layers, mix):
    n_users, degree = seen.shape[0], (adjacency(seen) > 0).sum(1).double()
    rows = []
    for node in range(len(degree)):
        side, total = int(node >= n_users), 0
        peers = (slice(n_users), slice(n_users, None))[side]
        for layer, (constant, *powers) in zip(layers, mix[side], strict=True):
            weight = constant.exp()
            facts = layer.norm(dim=1).clamp(min=1e-12), degree.clamp(min=1)
            for fact, power in zip(facts, powers, strict=True):
                centre = (fact.log() * degree)[peers].sum() / degree[peers].sum()
                weight = weight * ((fact[node].log() - centre).clamp(-3, 3) * power).exp()
            total = total + weight * layer[node]
        rows.append(total / len(layers))
    return torch.stack(rows)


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
    e = layers(seen, table, s.n_layers, s.item_exponent)
    z = sum(e) / len(e)
    bpr = softplus((z[users] * (z[negatives] - z[items])).sum(1)).mean()
    norms = torch.stack([e[0][ids].norm() for ids in (users, items, negatives)])
    reg = (norms**2 / 2 if s.require_pow else norms).sum() / size
    liked = (z[users] * z[items]).sum(1).detach()
    focus = (s.nl_focus * (liked - liked.mean()) / liked.std(correction=0)).sigmoid()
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
            return torch.stack(terms) @ focus / focus.sum()
        return torch.stack(terms).mean()

    total = sum(
        s.alpha * side(g, users, items, all_users, all_items)
        + (1 - s.alpha) * side(g, items, users, all_items, all_users)
        for g in range(s.nl_offset, s.nl_offset + s.groups)
    )
    w = size if s.nl_form == "official" else 4096 * 2 / s.groups
    return bpr, s.reg_weight * reg, s.cl_reg * w * total
