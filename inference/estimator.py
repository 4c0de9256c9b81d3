"""What the EM estimators share: their checks, their account of a fit, and their scores."""

import warnings
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from treatwise.core import limits
from treatwise.core.arrays import Floats, Ints
from treatwise.core.cohort import Cohort
from treatwise.core.conditioning import log_score, memberships
from treatwise.core.draws import Draws
from treatwise.core.errors import InputError
from treatwise.inference.climbing import Run, best_of, n_near_best
from treatwise.inference.counts import Counts

if TYPE_CHECKING:
    import pandas as pd

LEAST = {
    "n_init": (Integral, 1),
    "max_iter": (Integral, 0),
    "max_classes": (Integral, 1),
    "n_neighbours": (Integral, 1),
    "smoothing": (Real, 0),
    "tol": (Real, -np.inf),
}
"""The kind and the smallest value of each numeric setting."""


class SurplusClassWarning(UserWarning):
    """The fit has more classes than the data can fill or tell apart."""


class Estimator(BaseEstimator):
    """A model fitted by EM. Its subclasses have these attributes once fitted.

    Attributes
    ----------
    draws
        The fit as one draw, which `plan` and `forecast` accept.
    log_likelihood_, objective_, n_iter_
        Of the best start. `objective_` includes any smoothing and penalty, and has the value at
        the start and after each iteration.
    converged_, ending_
        Whether it met `tol`, and why it stopped: "tolerance", "max_iter" or "objective fell".
    n_best_
        How many starts came within 0.01 of the best. If only one of many did, try more.
    support_
        How many moves each row of transitions rests on. A row with none comes from `smoothing`.
    """

    draws_: Draws

    @property
    def draws(self) -> Draws:
        check_is_fitted(self)
        return self.draws_

    def predict_proba(self, cohort: Cohort) -> Floats:
        """Each patient's expected share in each class, given their covariates and visits."""
        return memberships(self.draws, _checked(cohort))

    def predict(self, cohort: Cohort) -> Ints:
        """The position of each patient's most likely class."""
        return self.predict_proba(cohort).argmax(axis=1)

    def score_samples(self, cohort: Cohort) -> Floats:
        """Log-probability of each patient's later bands, given their covariates and first visit."""
        return log_score(self.draws, _checked(cohort))[0]

    def score(self, cohort: Cohort, y: None = None) -> float:
        """The mean of `score_samples`."""
        return float(self.score_samples(cohort).mean())

    def _begin(self, cohort: Cohort) -> None:
        """Check the cohort and the settings, and forget any earlier fit."""
        if not (_checked(cohort).last_visit > cohort.first_visit).any():
            raise InputError("No patient has two visits with an outcome, so there are no moves.")
        for name, value in self.get_params().items():
            if name in LEAST:
                kind, least = LEAST[name]
                if not (isinstance(value, kind) and float(value) >= least):
                    wanted = "a whole number" if kind is Integral else "a number"
                    bound = f" of {least} or more" if least >= 0 else ""
                    raise InputError(f"`{name}` is {value!r}; give {wanted}{bound}.")
            if name in ("n_classes", "n_bases", "max_classes") and isinstance(value, Integral):
                limits.CLASSES.check(int(value), f"`{name}` asks for", "")
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)

    def _keep_best[P](self, runs: list[Run[P]]) -> P:
        best = best_of(runs)
        best.warn_unless_converged()
        self.log_likelihood_ = best.log_likelihood
        self.objective_, self.n_iter_ = np.array(best.objective), len(best.objective) - 1
        self.ending_, self.converged_ = best.ending, best.ending == "tolerance"
        self.n_best_ = n_near_best(runs)
        return best.parameters

    def _describe(self, counts: Counts) -> None:
        """Note what the fitted rows rest on, and warn of classes that add nothing."""
        self.support_ = _support(self.draws_, counts)
        if reason := _surplus(self.draws_, counts):
            warnings.warn(
                f"{reason}; {self.draws_.n_classes - 1} would fit as well.",
                SurplusClassWarning,
                stacklevel=3,
            )


def _checked(cohort: Cohort) -> Cohort:
    if not isinstance(cohort, Cohort):
        raise InputError(f"Give a Cohort, not a {type(cohort).__name__}; see `Cohort.from_frame`.")
    if not len(cohort):
        raise InputError("The cohort has no patients.")
    return cohort


def _support(draws: Draws, counts: Counts) -> "pd.Series[Any]":
    import pandas as pd

    names = ["class", "treatment", "state"]
    index = pd.MultiIndex.from_product([draws.coords[name] for name in names], names=names)
    return pd.Series(counts.transition.sum(axis=-1).ravel(), index, name="moves")


def _surplus(draws: Draws, counts: Counts) -> str | None:
    sizes, moves = counts.patients[0], counts.transition[0].sum(axis=-1)
    if sizes.min() < 0.95:
        return f"Class {sizes.argmin() + 1} of {len(sizes)} holds less than one patient"
    rows = draws.transition[0]
    # How many of the moves that two classes both make would have gone elsewhere in the other.
    disputed = np.minimum(moves[:, None], moves) * np.abs(rows[:, None] - rows).sum(axis=-1) / 2
    shared = np.minimum(moves[:, None], moves).sum(axis=(2, 3))
    alike = np.argwhere(np.triu(disputed.sum(axis=(2, 3)) < 1e-3 * shared, 1)) + 1
    return f"Classes {alike[0, 0]} and {alike[0, 1]} move alike" if len(alike) else None
