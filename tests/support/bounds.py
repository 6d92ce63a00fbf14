"""A block model's bound by brute force on its dense Pyro program, from the fit's posterior."""

import itertools

import numpy as np
import pyro.distributions as dist
import torch

from cobayes.data import Relations
from cobayes.inference.core.posterior import BetaFactor, DirichletFactor, FreeFactor, GammaFactor, WishartFactor
from cobayes.models import Wishart
from cobayes.models.core.isolation import isolated
from cobayes.models.core.tracing import trace_of


def as_distribution(factor, values):
    if isinstance(factor, FreeFactor) and not factor.is_point:
        return dist.TransformedDistribution(dist.Normal(factor.loc, factor.scale), [factor.transform])
    if isinstance(factor, FreeFactor):  # a point, in unconstrained coordinates
        return dist.Delta(factor.mean, -factor.transform.log_abs_det_jacobian(factor.loc, factor.mean))
    if isinstance(factor, BetaFactor):
        return dist.Beta(*factor.weights.unbind(-1))
    if isinstance(factor, DirichletFactor):
        return dist.Dirichlet(factor.weights)
    if isinstance(factor, GammaFactor):
        return dist.Gamma(factor.shape, factor.rate)
    if isinstance(factor, WishartFactor):
        return Wishart(factor.df, factor.scale)
    precision = factor.precision[..., None, None] * values[factor.given] if factor.given else factor.precision
    return dist.MultivariateNormal(factor.loc, precision_matrix=precision)


def parts_of(result):
    names = list(result.data) if isinstance(result.data, Relations) else [""]
    return [(f"{name}/", result[name]) if name else ("", result) for name in names]


def log_ratio(result, clusters, drawn):
    """The dense program's log density, less the posterior's of the continuous sites. Unused blocks are left out."""
    shaped = {}
    for name, value in clusters.items():
        data = next(part.data for _, part in parts_of(result) if name in part.data.axes)
        spare = [1] * (len(data.axes) - data.axes.index(name) - 1)
        shaped[f"{name}_cluster"] = value.reshape(len(data.labels[name]), *spare, *[-1] * (name in data.moving))
    trace = trace_of(lambda: result.model.model(result.data), drawn | shaped)
    trace.compute_log_prob()
    logs = {name: site["log_prob"] for name, site in trace.nodes.items() if site["type"] == "sample"}
    for name, factor in result.restarts[0].posterior.items():
        prefix, part = next((each for each in parts_of(result) if name.startswith(each[0])), ("", None))
        values = {site.removeprefix(prefix): value for site, value in drawn.items()}
        own = as_distribution(factor, values).log_prob(drawn[name])
        logs[name] = logs[name] - own.reshape(*logs[name].shape, -1).sum(-1)
        if part and not part.data.directed and len(trace.nodes[name]["cond_indep_stack"]) == len(part.data.axes):
            logs[name] = logs[name].movedim(part.data.pair, [-2, -1]).triu()
    return {name: float(each.sum()) for name, each in logs.items()}


def draw(result):
    found = {}
    for prefix, part in parts_of(result):
        found |= {prefix + name: value[0] for name, value in part.restarts[0].posterior.draw(1).items()}
    joint = result.restarts[0].posterior
    return {name: found[name] if name in found else factor.sample(1, {}, False)[0] for name, factor in joint.items()}


def over_all_assignments(result):
    """Exact where all sites are conjugate, since the sum is then the same for any draw of them."""
    shares, total = result.restarts[0].responsibilities, 0.0
    rows = [row for each in shares.values() for row in each]
    with isolated(0):
        drawn = draw(result)
        for every in itertools.product(*(row.nonzero()[:, 0].tolist() for row in rows)):
            chance = float(np.prod([row[at] for row, at in zip(rows, every, strict=True)]))
            clusters = dict(
                zip(shares, torch.tensor(every).split([len(each) for each in shares.values()]), strict=True)
            )
            total += chance * (sum(log_ratio(result, clusters, drawn).values()) - np.log(chance))
    return total


def on_average(result, count, without=()):
    """The mean and its standard error, over draws of everything. Some sites' terms may be left out."""
    shares, found = result.restarts[0].responsibilities, []
    with isolated(0):
        for _ in range(count):
            clusters, total = {}, 0.0
            for name, each in shares.items():
                chosen = dist.Categorical(each).sample()
                total -= float(dist.Categorical(each).log_prob(chosen).sum()) * (f"{name}_cluster" not in without)
                clusters[name] = chosen.view(-1, len(result.data.labels[name])).T
            logs = log_ratio(result, clusters, draw(result))
            found.append(total + sum(each for name, each in logs.items() if name not in without))
    return np.mean(found), np.std(found) / count**0.5
