"""The second stage of Gong (2019): a new patient's membership, with the bases fixed."""

from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import gammaln, softmax

from treatwise.core import limits
from treatwise.core.arrays import Floats, Seed, choose, dirichlet
from treatwise.core.cohort import Cohort
from treatwise.core.conditioning import memberships, records_for
from treatwise.core.covariates import CovariateSchema
from treatwise.core.draws import Draws, Fit
from treatwise.core.errors import InputError
from treatwise.core.events import Events, sample_records
from treatwise.core.filtering import no_counts
from treatwise.core.mixtures import AVERAGED
from treatwise.core.records import Records
from treatwise.inference.blending import Blend, best_shares

WARM_UP, SWEEPS_PER_DRAW = 30, 4
SHARES = limits.Limit(200_000_000, "sampled shares")


def fine_tune(fit: Fit, cohort: Cohort, *, n_draws: int = 500, seed: Seed = 0) -> "FineTuned":
    """Learn the memberships of new patients from their records, leaving `fit` as it is.

    fit      any fit of mixed membership: `CollaborativeEM`, a posterior, or their draws
    n_draws  of the posterior, which goes through the draws of `fit` evenly
    """
    draws = fit.draws
    if not draws.mixed:
        raise InputError(
            "Fine-tuning needs a fit of mixed membership. With latent classes a patient has class "
            "probabilities instead; see `predict_proba`."
        )
    if not len(cohort) or not isinstance(n_draws, Integral) or n_draws < 1:
        raise InputError("Fine-tuning needs a patient, and a whole `n_draws` of 1 or more.")
    SHARES.check(
        n_draws * len(cohort) * draws.n_classes, "That would be", "Lower `n_draws`, or split them."
    )
    memberships(draws[0], cohort)  # refuses a record that the model rules out
    used = draws[np.arange(n_draws) * len(draws) // n_draws]
    own_seed = int(np.random.default_rng(seed).integers(2**63))
    return FineTuned(draws.mean(), replace(used, serial=None), records_for(draws, cohort), own_seed)


@dataclass(frozen=True, eq=False, repr=False)
class FineTuned:
    """New patients' memberships. Each view is computed when it is first asked for."""

    _mean_bases: Draws
    _bases: Draws
    _records: Records
    _seed: int

    def __repr__(self) -> str:
        return f"FineTuned({len(self._records):,} patients, {self._bases.n_classes} bases)"

    @cached_property
    def estimate(self) -> pd.DataFrame:
        """The most likely membership given the visits alone, as in the thesis: (patient, basis).

        On a short record it tends to a corner. `mean` is nearer the truth.
        """
        run = best_shares(self._records, self._mean_bases, max_iter=5000, tol=1e-8)
        run.warn_unless_converged()
        labels = self._labels
        return pd.DataFrame(run.parameters.shares, labels["patient"], labels["basis"])

    @cached_property
    def posterior(self) -> xr.DataArray:
        """Memberships given covariates and visits: (draw, patient, basis)."""
        shares = _sample_shares(self._bases, self._records, np.random.default_rng(self._seed))
        return xr.DataArray(shares, self._labels, ("draw", "patient", "basis"), name="membership")

    @property
    def mean(self) -> pd.DataFrame:
        """The posterior mean membership: (patient, basis)."""
        return pd.DataFrame(self.posterior.mean("draw").to_pandas())

    @property
    def transitions(self) -> Floats:
        """Each patient's posterior mean matrices: (patient, treatment, state, next_state)."""
        return mean_transitions(self._bases, self.posterior.to_numpy())

    def draws_for(self, patient: str, *, point: bool = False) -> Draws:
        """One patient's own model, to plan on: their posterior, or with `point` their estimate."""
        if str(patient) not in self._labels["patient"]:
            raise InputError(f"Patient {patient} is not among those who were fine-tuned.")
        position = self._labels["patient"].get_indexer_for([str(patient)])[0]
        if point:
            return personal(self._mean_bases, self.estimate.to_numpy()[[position]])
        return personal(self._bases, self.posterior.to_numpy()[:, position])

    @cached_property
    def _labels(self) -> dict[str, pd.Index]:
        return {
            "patient": pd.Index(self._records.cohort.patients, name="patient"),
            "basis": pd.Index(self._bases.coords["class"], name="basis"),
        }


def personal(bases: Draws, shares: Floats) -> Draws:
    """One-class draws of a patient with `shares` (draw, basis). One draw of bases serves all."""
    if len(bases) == 1:
        bases = replace(bases[np.zeros(len(shares), int)], serial=None)
    arrays = {
        name: np.einsum("dk,dk...->d...", shares, array)[:, None]
        for name, array in bases.arrays.items()
        if name in AVERAGED
    }
    of_population = ("feature_mean", "feature_sd", "level_probability", "concentration", "pull")
    alone = {"weight": np.ones((len(shares), 1)), "covariates": CovariateSchema()}
    return bases.with_arrays(arrays | alone | dict.fromkeys(of_population))


def mean_transitions(bases: Draws, shares: Floats) -> Floats:
    """Average each patient's own matrices over draws of `shares` (draw, patient, basis).

    Bases and shares trade off against each other, so their means must not be taken apart.
    """
    return np.tensordot(shares, bases.transition, ([0, 2], [0, 1])) / len(bases)


def _sample_shares(draws: Draws, records: Records, rng: np.random.Generator) -> Floats:
    """One Markov chain for each patient, which meets each draw of the bases in turn."""
    assert draws.concentration is not None
    assert draws.pull is not None
    corner = np.eye(draws.n_classes)
    sampled = np.empty((len(draws), len(records), draws.n_classes))
    shares = draws.weight[:1].repeat(len(records), axis=0)
    for number in range(len(draws)):
        draw, pull = draws[number], draws.pull[number]
        base = draws.concentration[number] * draws.weight[number]
        own_class = records.by_covariates(draw)
        blend = Blend(draw, shares)
        bases = blend.bases(records)
        events = Events.of(records.stretches.lanes, blend.mixture, bases, no_counts(bases))
        shares, uses = events.mixture.shares, events.usage
        for _ in range(SWEEPS_PER_DRAW if number else WARM_UP):
            sample_records(events, rng)
            evidence = gammaln(base + pull + uses) - gammaln(base + uses)
            evidence -= gammaln(base + pull) - gammaln(base)
            own = choose(rng, softmax(np.log(own_class + 1e-300) + evidence, axis=1))
            shares[:] = dirichlet(rng, base + pull * corner[own] + uses)
        # Gibbs sweeps are slow to leave a corner, which a proposal from the prior does at once.
        proposed = dirichlet(rng, base + pull * corner[choose(rng, own_class)])
        gain = Blend(draw, proposed).log_likelihoods(records)
        gain -= Blend(draw, shares).log_likelihoods(records)
        shares = np.where((gain > -rng.exponential(size=len(gain)))[:, None], proposed, shares)
        sampled[number] = shares
    return sampled
