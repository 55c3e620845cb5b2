"""The baselines that RecBole lacks, with dense matrices. Each gives its loss and its clean `Z`.

`m` is our model, for its settings and weights; `a` is `Â`; `u`, `i` and `j` are the batch's nodes.
"""

import torch
from torch.nn.functional import cosine_similarity, leaky_relu, normalize, softplus


def bpr(z, u, i, j):
    return softplus((z[u] * (z[j] - z[i])).sum(1)).mean()


def squares(x, *columns):
    return sum(x[ids].square().sum() for ids in columns)


def focus(m, z, u, i):
    t = (z[u] * z[i]).sum(1).detach()
    return (m.settings.cl_focus * (t - t.mean()) / t.std(correction=0)).sigmoid()


def mean(values, weights):
    return values @ weights / weights.sum()


def nce(x, y, temperature, w):
    logits = normalize(x) @ normalize(y).T / temperature
    return mean(logits.logsumexp(1) - logits.diag(), w)


def nce_of_distinct(x, y, u, i, temperature, w):
    def of(ids):
        means = torch.stack([w[ids == node].mean() for node in ids.unique()])
        return nce(x[ids.unique()], y[ids.unique()], temperature, means)

    return of(u) + of(i)


def layers(a, first, depth, eps=0.0):
    result = [first]
    for _ in range(depth):
        m = a @ result[-1]
        result.append(m + eps * m.sign() * normalize(torch.rand_like(m)) if eps else m)
    return result


def intent(m, x):
    sides = zip(x.split([m.n_users, m.n_items]), m.intents.parameters(), strict=True)
    return torch.cat([(rows @ c).softmax(1) @ c.T for rows, c in sides])


def IMPGCN(m, a, e, u, i, j):
    s = m.settings
    features = leaky_relu((e + a @ e) @ m.w1 + m.b1, 0.2)
    group = (features @ m.w2 + m.b2).argmax(1)
    assert len(group[1 : m.n_users].unique()) > 1
    inside = [(group == g) | (torch.arange(len(e)) >= m.n_users) for g in range(s.groups)]
    parts, states, all_layers = [a * k * k[:, None] for k in inside], [e] * s.groups, [e, a @ e]
    for _ in range(2, s.n_layers + 1):
        ys = [part @ x for part, x in zip(parts, states, strict=True)]
        states = [x + y for x, y in zip(states, ys, strict=True)]
        all_layers.append(a @ sum(ys))
    z = sum(all_layers) / len(all_layers)
    return bpr(z, u, i, j) + s.reg_weight * squares(e, u, i, j) / (2 * len(u)), z


def LayerGCN(m, a, e, u, i, j):
    z, layer = 0, e
    for _ in range(m.settings.n_layers):
        layer = cosine_similarity(a @ layer, e)[:, None] * (a @ layer)
        z = z + layer
    return len(u) * bpr(z, u, i, j) + m.settings.reg_weight * squares(e, u, i, j) / 2, z


def SimGCL(m, a, e, u, i, j):
    s = m.settings
    z, one, two = (sum(layers(a, e, s.n_layers, x)[1:]) / s.n_layers for x in (0, s.eps, s.eps))
    penalty = s.reg_weight * sum(e[ids].norm() for ids in (u, i, j)) / len(u)
    contrast = nce_of_distinct(one, two, u, i, s.temperature, focus(m, z, u, i))
    return bpr(z, u, i, j) + penalty + getattr(s, "lambda") * contrast, z


def XSimGCL(m, a, e, u, i, j):
    s, noisy = m.settings, layers(a, e, m.settings.n_layers, m.settings.eps)
    z = sum(noisy[1:]) / s.n_layers
    contrast = nce_of_distinct(z, noisy[s.layer_cl], u, i, s.temperature, focus(m, z, u, i))
    loss = bpr(z, u, i, j) + s.reg_weight * squares(e, u, i, j) / (2 * len(u))
    return loss + getattr(s, "lambda") * contrast, sum(layers(a, e, s.n_layers)[1:]) / s.n_layers


def LightGCL(m, a, e, u, i, j):
    s, n = m.settings, m.n_users
    low = m.user_factor @ m.item_factor.T
    best = torch.linalg.svdvals(a[:n, n:])[s.q :].norm()
    assert (a[:n, n:] - low).norm() < 1.001 * best
    main = layers(a, e, s.n_layers)
    z, g = sum(main), e + sum(torch.cat([low @ x[n:], low.T @ x[:n]]) for x in main[:-1])
    logits, items = g @ z.T / s.temp, torch.cat([i, j]) if s.contrast_negatives else i
    w = focus(m, z, u, i)
    contrast = sum(
        mean(
            logits[ids][:, pool].logsumexp(1) - logits[ids, ids].clamp(-5, 5),
            w.repeat(len(ids) // len(w)),
        )
        for ids, pool in ((u, slice(1, n)), (items, slice(n + 1, None)))
    )
    return bpr(z, u, i, j) + s.lambda1 * contrast + s.lambda2 * e.square().sum(), z


def DCCF(m, a, e, u, i, j):
    def reweighted(x):
        likeness = (1 + normalize(x) @ normalize(x).T) / 2 * (a > 0)
        return likeness / likeness.sum(1, keepdim=True).clamp(min=1e-30)

    s, z, layer, contrasted = m.settings, e, e, []
    for _ in range(s.n_layers):
        n, t = a @ layer, intent(m, layer)
        views = t, reweighted(n) @ layer, reweighted(t) @ layer
        contrasted += [(n, view) for view in views]
        layer = layer + n + sum(views)
        z = z + layer
    contrast = sum(nce_of_distinct(*xy, u, i, s.temp, focus(m, z, u, i)) for xy in contrasted)
    centres = sum(c.square().sum() for c in m.intents.parameters())
    penalties = s.emb_reg * squares(e, u, i, j) + s.cen_reg * centres
    return bpr(z, u, i, j) + penalties + s.ssl_reg * contrast, z


def BIGCF(m, a, e, u, i, j):
    s, centre = m.settings, sum(layers(a, e, m.settings.n_layers)[1:])
    t, used = intent(m, centre), torch.cat([u, i, j]).unique()
    z = centre + t * torch.zeros_like(e).index_copy(0, used, torch.randn_like(e[used]))
    w = focus(m, z, u, i)
    contrast = nce(z[u], z[i], s.temp, w) + sum(
        nce(x[k], x[k], s.temp, w) for x in (z, t) for k in (u, i)
    )
    centres = sum(c.square().sum() for c in m.intents.parameters()) / (2 * e.shape[1])
    penalty = s.reg_weight * (squares(e, u, i, j) / (2 * len(u)) + centres)
    return bpr(z, u, i, j) + penalty + s.ssl_reg * contrast, centre
