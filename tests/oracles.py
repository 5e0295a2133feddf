"""Slow, plain references that share no code with the library."""

import numpy as np
from scipy.optimize import linprog


def distances(
    a, b, norm="euclidean", scale=1.0, holder=1.0, increasing=(), decreasing=(), categorical=()
):
    """How far a function may be higher at each row of `a` than at each row of `b`, for L = 1."""
    steps = np.asarray(a, float)[:, None, :] - np.asarray(b, float)[None, :, :]
    scale = np.broadcast_to(scale, steps.shape[-1])
    costs = np.abs(steps) / scale
    for j in increasing:
        costs[..., j] = np.maximum(steps[..., j], 0) / scale[j]
    for j in decreasing:
        costs[..., j] = np.maximum(-steps[..., j], 0) / scale[j]
    for j in categorical:
        costs[..., j] = (steps[..., j] != 0) * scale[j]
    order = {"euclidean": 2, "manhattan": 1, "chebyshev": np.inf}[norm]
    return np.linalg.norm(costs, order, axis=-1) ** holder


def times(lipschitz, distance):
    return np.multiply(lipschitz, distance, out=np.zeros_like(distance), where=distance > 0)


def envelopes(points, values, queries, lipschitz, **metric):
    lower = values[:, None] - times(lipschitz, distances(points, queries, **metric))
    upper = values[None, :] + times(lipschitz, distances(queries, points, **metric))
    return lower.max(axis=0), upper.min(axis=1)


def steepest(points, values, **metric):
    rise, run = values[:, None] - values[None, :], distances(points, points, **metric)
    with np.errstate(divide="ignore"):
        return (rise[rise > 0] / run[rise > 0]).max(initial=0.0)


def programme(points, known, values, mass, lipschitz, limits=(None, None), **metric):
    """The least and greatest of mass . t over Lipschitz t that take `values` where `known`."""
    n = len(points)
    i, j = np.nonzero(~np.eye(n, dtype=bool))
    pairs = np.eye(n)[i] - np.eye(n)[j]
    room = lipschitz * distances(points, points, **metric)[i, j]
    bounds = [(v, v) if k else limits for k, v in zip(known, values, strict=True)]
    solved = [linprog(sign * mass, pairs, room, bounds=bounds) for sign in (1, -1)]
    assert all(result.success for result in solved)
    return solved[0].fun, -solved[1].fun
