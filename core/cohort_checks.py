"""Whether a study's model can learn from its cohort, and speak of new patients."""

import numpy as np

from treatwise.core import limits
from treatwise.core.account import Account
from treatwise.core.cohort import UNPLANNED, Cohort
from treatwise.core.columns import USUAL_MISSING_CODES
from treatwise.core.draws import Draws
from treatwise.core.errors import InputError
from treatwise.core.labels import quoted
from treatwise.core.study import Study
from treatwise.core.tables import Table

FAR = 8.0
"""How many standard deviations from the study's mean make a covariate's value suspect."""


def check_has_moves(cohort: Cohort, account: Account) -> None:
    seen = np.add.reduceat(cohort.outcome >= 0, cohort.offsets[:-1], dtype=np.int32)
    if seen.max() < 2:
        raise InputError(
            f"No patient in {account.source} has two outcomes, so there is no change to learn "
            "from. Check `patient`, `time` and `step`."
        )
    counts = cohort.transition_counts().sum(axis=(0, 2))
    account.note("Moves between neighbouring steps that were both observed", counts.sum())
    visited = np.bincount(cohort.outcome[cohort.outcome >= 0], minlength=len(cohort.states))
    for state in np.flatnonzero(visited == 0):
        account.notes.append(
            f"Nobody is seen in {quoted(cohort.states[state])}: moves from it rest on the prior."
        )


def check_model_size(cohort: Cohort, study: Study) -> None:
    """Sizes that are each within their limit may still be too much together."""
    model = study.model
    draws = (model.draws or limits.USUAL_DRAWS) * (model.chains or limits.USUAL_CHAINS)
    classes = model.max_classes if model.classes == "auto" else model.classes
    treatments = len(cohort.treatments) + len(study.derived)
    states = model.hidden_states or len(cohort.states)
    limits.POSTERIOR.check(
        draws * classes * treatments * states**2,
        f"With draws {draws:,}, classes {classes}, treatments {treatments} and states {states}, "
        "the model has",
        "Use fewer states or treatments, or lower `classes` or `draws` in [model].",
    )
    limits.check_plan_size(study.decision.horizon, treatments, max(states, len(cohort.states)))


def check_step_of_dates(cohort: Cohort, study: Study, table: Table, *, is_new: bool) -> None:
    """Dates make daily steps by default, which must not be priced as weeks or months."""
    data, per_year = study.data, study.decision.steps_per_year or 1
    by_default = "step" not in data.model_fields_set and data.spacing == "time"
    if not (by_default and data.time and data.time in table and 1 < per_year < 300):
        return
    if (cohort.outcome == UNPLANNED).any() and table.times(data.time, data.date_format)[1]:
        remedy = f"Add `step = {round(365.25 / per_year)}` to [data], or set `steps_per_year = 365`"
        if is_new:
            remedy = "Give times as numbers, in the units of the study's table"
        raise InputError(
            f"{table.name}: {quoted(data.time)} holds dates, so a step is one day, but "
            f"`steps_per_year` is {per_year:g}. {remedy}."
        )


def check_covariates_are_familiar(patients: Cohort, draws: Draws, account: Account) -> None:
    """Other units, or a code for "not measured", would decide a new patient's class outright.

    One extreme patient among ordinary ones passes, as they would have in the study.
    """
    if draws.feature_mean is None or draws.feature_sd is None or draws.n_classes == 1:
        return
    weight = draws.weight[..., None] / len(draws)
    means = (weight * draws.feature_mean).sum(axis=(0, 1))
    squares = draws.feature_sd**2 + (draws.feature_mean - means) ** 2
    spreads = np.sqrt((weight * squares).sum(axis=(0, 1)))
    columns = patients.covariates.described_by(draws.covariates).numeric.T
    for name, values, mean, sd in zip(
        draws.covariates.numeric, columns, means, spreads, strict=True
    ):
        far = np.abs(values - mean) > FAR * sd
        if far.sum() <= np.isfinite(values).sum() / 2:
            far &= np.isin(values, USUAL_MISSING_CODES)
        if far.any():
            first = far.argmax()
            raise InputError(
                f"{account.source}: patient {quoted(patients.patients[first])} has "
                f"{values[first]:g} in column {quoted(name)}, where the study had about {mean:.3g} "
                f"with a standard deviation of {sd:.2g}. Use the study's units, or leave the cell "
                "empty for unknown."
            )


def check_moves_are_possible(cohort: Cohort, study: Study, account: Account) -> None:
    """An observed move that the prior rules out would leave the data with no probability."""
    prior, names = study.model.prior, cohort.states
    if study.model.hidden or not (prior.impossible or prior.absorbing):
        return
    one_step = np.ones((len(names), len(names)), bool)
    for state in map(names.index, prior.absorbing):
        one_step[state] = np.arange(len(names)) == state
    for start, end in prior.impossible:
        one_step[names.index(start), names.index(end)] = False
    seen = np.flatnonzero(cohort.outcome >= 0)
    owner = cohort.owners(seen)
    paired = owner[1:] == owner[:-1]
    before, after, owner = seen[:-1][paired], seen[1:][paired], owner[1:][paired]
    for gap in np.unique(after - before):
        pairs = np.flatnonzero(after - before == gap)
        starts, ends = cohort.outcome[before[pairs]], cohort.outcome[after[pairs]]
        ruled_out = ~np.linalg.matrix_power(one_step, gap)[starts, ends]
        if ruled_out.any():
            first = ruled_out.argmax()
            raise InputError(
                f"{account.source}: patient {quoted(cohort.patients[owner[pairs[first]]])} moves "
                f"from {quoted(names[starts[first]])} to {quoted(names[ends[first]])}, which "
                "[model.prior] rules out. Correct the record, or `impossible` and `absorbing`."
            )
