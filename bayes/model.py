"""The `pm.Model`, with classes and paths summed out so that NUTS can sample it too."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.sparse
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable
from scipy import sparse

from treatwise.bayes.prior import PARENT_FLOOR, POOLED_ROW, TREATMENT_DRIFT
from treatwise.bayes.problem import Problem
from treatwise.core.arrays import Bools, ranges
from treatwise.core.stretches import Stretches

type Variables = dict[str, Any]

FREE = "_free"
"""Ends the name of a variable from which one of `Problem.dims` follows by normalising."""


def build_model(problem: Problem, transformed: bool = True) -> pm.Model:
    """The model. The Gibbs step needs no transforms, and compiles sooner without them."""
    with pm.Model(coords=problem.coords) as model:
        variables = _priors(problem, {} if transformed else {"default_transform": None})
        pm.Potential("records", _log_likelihood(problem, variables).sum())
    return model


def _priors(problem: Problem, options: dict[str, None]) -> Variables:
    prior, dims, records = problem.prior, problem.dims, problem.records
    variables: Variables = dict(problem.constants)

    def shape(name: str) -> list[int]:
        return [len(problem.coords[dim]) for dim in dims[name]]

    def add(name: str, distribution: Any, **parameters: Any) -> None:
        if name in dims:
            variables[name] = distribution(name, **parameters, dims=dims[name] or None, **options)

    def add_rows(name: str, concentration: Any, possible: Bools | np.bool_ = np.True_) -> None:
        if name not in dims:
            return
        sizes = pt.broadcast_to(pt.where(possible, concentration, 1.0), shape(name))
        if possible.all():
            add(name, pm.Dirichlet, a=sizes)
            return
        # Some of a Dirichlet's entries, renormalised, are a Dirichlet of their own.
        kept = possible * pm.Dirichlet(name + FREE, sizes, dims=dims[name], **options)
        variables[name] = pm.Deterministic(
            name, kept / kept.sum(-1, keepdims=True), dims=dims[name]
        )

    def add_normals(kind: str, centre: Any, spread: Any) -> None:
        location, scale, least = prior.normal(np.asarray(centre), np.asarray(spread))
        add(f"{kind}_mean", pm.Normal, mu=location, sigma=scale)
        add(f"{kind}_sd", pm.TruncatedNormal, mu=0.0, sigma=scale, lower=least)

    for name in ("row_strength", "drift_strength", "parent_strength", "concentration", "pull"):
        if name in dims:
            median, sigma = problem.log_normal(name).T
            add(name, pm.LogNormal, mu=np.log(median), sigma=sigma)
    add_rows("weight", prior.class_weight)
    add_rows("start", 1.0)

    concentration: Any = problem.fixed_counts
    possible = concentration[0] > 0
    add_rows("pooled_row", POOLED_ROW, possible)
    add_rows("treatment_drift", TREATMENT_DRIFT)
    own, drift = variables.get("pooled_row"), variables.get("treatment_drift")
    if problem.n_parents == 2:
        around = PARENT_FLOOR + variables["parent_strength"] * own
        add_rows("class_row", around, possible)
        add_rows("treatment_row", around, possible)
        own = variables["class_row"][:, None]
        concentration = concentration + variables["row_strength"][1] * variables["treatment_row"]
        if drift is not None:
            add_rows("drift", PARENT_FLOOR + variables["parent_strength"] * drift)
            drift = variables["drift"]
    if drift is not None:
        drawn_to = pt.where(problem.drifts[:, None], drift[..., None, :], own)
        own = own + variables["drift_strength"] * drawn_to
    if problem.n_parents:
        concentration = concentration + variables["row_strength"][0] * own
    add_rows("transition", concentration, possible)

    if "emission" in dims:
        add_rows("emission", problem.emission_counts, problem.emission_counts > 0)
    if "score_mean" in dims:
        add_normals("score", *records.score_scale)
    if "feature_mean" in dims:
        add_normals("feature", records.centre, records.spread)
    if (name := "level_probability") in dims:
        # Normalised exponentials are flat Dirichlets, however many levels each covariate has.
        masses = pm.Exponential(name + FREE, 1.0, dims=dims[name], **options)
        sizes = np.diff(problem.cohort.covariates.schema.level_offsets)
        covariate = np.arange(len(sizes)).repeat(sizes)
        totals = masses @ (1.0 * (covariate[:, None] == covariate))
        variables[name] = pm.Deterministic(name, masses / totals, dims=dims[name])
    if "membership" in dims:
        add_rows("membership", variables["concentration"] * variables["weight"])
    return {name: pt.as_tensor(value) for name, value in variables.items()}


def _log_likelihood(problem: Problem, variables: Variables) -> TensorVariable:
    """Of each patient. It mirrors `Records.log_table`, in a form that has a gradient."""
    records, structure = problem.records, problem.structure
    n_classes, at = structure.n_classes, records.columns
    blocks = {"weight": pt.log(variables["weight"])[:, None]}
    if "feature_mean" in variables:
        sd, mean = (
            variables["feature_sd"],
            (variables["feature_mean"] - records.centre) / records.spread,
        )
        precision = (records.spread / sd) ** 2
        cost = pt.log(sd * np.sqrt(2 * np.pi)) + mean**2 * precision / 2
        blocks["weight"] -= cost.sum(axis=1, keepdims=True)
        blocks["moments"] = pt.concatenate([cost, mean * precision, -precision / 2], axis=1)
    if "level_probability" in variables:
        blocks["level"] = pt.log(variables["level_probability"])
    start = pt.broadcast_to(variables["start"], (n_classes, problem.fixed_counts.shape[-1]))
    if not structure.whole:
        blocks["start"] = pt.log(start)
        blocks["transition"] = pt.log(variables["transition"] + 1e-300).reshape((n_classes, -1))
    if len(records.distinct) and not structure.mixed:
        alone = np.eye(n_classes)[:, None].repeat(len(records.distinct), axis=1)
        blocks["stretch"] = _forward(
            problem, variables, start, records.distinct, pt.as_tensor(alone)
        )

    columns = np.concatenate([np.arange(at[name].start, at[name].stop) for name in blocks])
    design = (
        records.design if len(columns) == records.design.shape[1] else records.design[:, columns]
    )
    table = pt.concatenate(list(blocks.values()), axis=1).T
    joint = pytensor.sparse.structured_dot(sparse.csr_matrix(design), table)
    if not structure.mixed:
        return pt.logsumexp(joint, axis=1)

    shares = variables["membership"]
    log_likelihood = _forward(problem, variables, start, records.stretches, shares[None])[0]
    if "pull" not in problem.dims:
        return log_likelihood
    # How much likelier the membership is when its Dirichlet is pulled towards each class.
    total, pull = variables["concentration"], variables["pull"]
    base = total * variables["weight"]
    tilt = pull * pt.log(shares) + pt.gammaln(base) - pt.gammaln(base + pull)
    tilt += pt.gammaln(total + pull) - pt.gammaln(total)
    return log_likelihood + pt.logsumexp(joint + tilt, axis=1)


def _forward(
    problem: Problem, variables: Variables, start: Any, stretches: Stretches, shares: Any
) -> TensorVariable:
    """Log-probabilities (case, stretch), where stretches follow `shares` (case, stretch, class)."""
    records, n_states = problem.records, problem.fixed_counts.shape[-1]
    n_classes, lengths = problem.structure.n_classes, stretches.lengths
    within = np.arange(max(int(lengths.max()), 2)) < lengths[:, None]
    symbols, given = np.full((2, *within.shape), -1, np.int32)
    symbols[within] = np.maximum(stretches.symbol[ranges(stretches.starts, lengths)], -1)
    given[within] = stretches.treatment[ranges(stretches.starts, lengths)]

    if records.scores is not None:
        density = pm.Normal.dist(variables["score_mean"], variables["score_sd"])
        evidence = pt.exp(pm.logp(density, records.scores[:, None]))
    else:
        evidence = pt.as_tensor(variables.get("emission", np.eye(n_states))).mT
    evidence = pt.broadcast_to(evidence, (n_classes, *evidence.shape[-2:]))
    # Symbol -1 picks the last row: nothing was seen, so every state is as likely.
    evidence = pt.concatenate([evidence, pt.ones((n_classes, 1, n_states))], axis=1)

    first = pt.where(stretches.opens[:, None], shares @ start, 1.0)
    belief, log_mass = _observe(first, symbols[:, 0], evidence, shares)
    _, later = pytensor.scan(
        _step,
        sequences=[pt.as_tensor(symbols.T[1:]), pt.as_tensor(given.T[:-1])],
        outputs_info=[belief, None],
        non_sequences=[variables["transition"], evidence, shares],
        strict=True,
        return_updates=False,
    )
    return log_mass + later.sum(axis=0)


def _observe(belief: Any, symbol: Any, evidence: Any, shares: Any) -> tuple[Any, Any]:
    belief = belief * (shares[..., None] * evidence[:, symbol].dimshuffle(1, 0, 2)).sum(axis=2)
    mass = belief.sum(axis=-1)
    return belief / mass[..., None], pt.log(mass)


def _step(
    symbol: Any, treatment: Any, belief: Any, transition: Any, evidence: Any, shares: Any
) -> tuple[Any, Any]:
    # Steps past a record's end see nothing, so moving through them changes no likelihood.
    rows = transition[:, treatment].dimshuffle(1, 0, 2, 3)
    flow = shares[..., None, None] * belief[:, :, None, :, None] * rows
    moved, log_mass = _observe(flow.sum(axis=(2, 3)), symbol, evidence, shares)
    return pt.specify_shape(moved, belief.type.shape), log_mass
