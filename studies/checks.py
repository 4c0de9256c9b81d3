"""Checks of a fit against the user's own data. Each is a table and a sentence."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy.special import ndtri

from treatwise.core.arrays import Floats
from treatwise.core.cohort import Cohort
from treatwise.core.conditioning import memberships
from treatwise.core.draws import Draws
from treatwise.core.labels import counted, quoted
from treatwise.core.mixtures import as_classes
from treatwise.core.rewards import Rewards
from treatwise.inference.selection import CLEARLY, manageable
from treatwise.studies.assumptions import Predictions, ScoreTest, markov_test, time_test
from treatwise.studies.check_caveats import caveats_of
from treatwise.studies.decision import Decision
from treatwise.studies.fitting import StudyFit, fit_study
from treatwise.studies.followers import against_followers
from treatwise.studies.held_out import LEVEL, HeldOut, window
from treatwise.studies.sensitivity import sensitivity
from treatwise.studies.shares import state_shares
from treatwise.studies.visit_grid import band_worth, followed_up
from treatwise.studies.yardsticks import NO_CHANGE, ONE_CHAIN, no_change, one_chain

FALSE_ALARMS = 0.01
"""How often each statistical check may fail a model that is right."""
TOLERANCE = 0.05
"""A share, or a coverage, that is out by less than this passes however sure the miss is."""
FEWEST_RANKS = 20
MOST_PATIENTS, FEWEST_PATIENTS = 3000, 400
"""Larger cohorts are checked on a random sample, which is smaller for a costly model."""
WORK = 400_000
"""Patients x steps x classes, and x states where those are hidden, that a sample may hold."""


@dataclass(frozen=True, eq=False)
class Check:
    """One question about the fit, its answer in a sentence, and the figures behind it."""

    title: str
    status: Literal["passed", "failed", "not possible"]
    sentence: str
    table: pd.DataFrame = field(default_factory=pd.DataFrame)

    @property
    def failed(self) -> bool:
        return self.status == "failed"


@dataclass(frozen=True, eq=False)
class Checks:
    """The checks by name: shares, coverage, score, markov, time, classes, followers, sensitivity.

    caveats   the failures that could overturn the verdict
    patients  how many were checked: fewer than the cohort if it was sampled
    refitted  whether patients were held out by refitting, and not by weighting
    """

    by_name: dict[str, Check]
    caveats: tuple[str, ...]
    patients: int
    cohort_size: int
    refitted: bool

    def __getitem__(self, name: str) -> Check:
        return self.by_name[name]

    def __repr__(self) -> str:
        return "\n".join(f"{c.title}: {c.status}. {c.sentence}" for c in self.by_name.values())

    def to_dict(self) -> dict[str, dict[str, Any]]:
        return {n: {"status": c.status, "text": c.sentence} for n, c in self.by_name.items()}

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame.from_dict(self.to_dict(), orient="index").rename_axis("check")


def check(fit: StudyFit, decision: Decision) -> Checks:
    """Run every check, on a sample whose size does not grow with the cohort."""
    cohort, draws, rewards = decision.cohort, fit.draws, decision.rewards
    rng = np.random.default_rng(fit.study.model.seed)
    n_classes = as_classes(draws[0]).n_classes
    work = cohort.lengths.mean() * n_classes * (len(draws.states) if draws.hidden else 1)
    size = int(np.clip(WORK / work, FEWEST_PATIENTS, MOST_PATIENTS))
    sample = cohort.at_most(size, rng)
    followed = followed_up(sample)
    # The shortcut's draws share one estimate of the classes, which no weights can undo.
    refitted = (
        fit.study.model.sampler == "em" and sample is cohort and len(followed) >= FEWEST_RANKS
    )
    if refitted:
        held_out = HeldOut.by_folds(
            lambda rest: fit_study(rest, fit.study, like=fit).draws.thinned(100), followed, rng
        )
    else:
        # The larger the cohort, the less one patient matters and the more even are the weights.
        some = draws.thinned(1000 if len(cohort) < 1000 else 250)
        held_out = HeldOut.by_weighting(
            some, followed.at_most(max(size // 2, FEWEST_PATIENTS), rng)
        )
    visits, worth = Predictions.of(draws.thinned(6), sample), band_worth(sample, rewards)
    checks = {
        "shares": check_shares(draws.thinned(60), sample),
        "coverage": check_coverage(held_out, rewards, decision.settings.horizon, rng),
        "score": check_score(held_out, manageable(cohort, rng), rng),
        "markov": _tested(
            "No memory (Markov)",
            markov_test(visits, worth),
            "The visit before last adds nothing clear to the prediction of the next",
        ),
        "time": _tested(
            "Constant within periods" if draws.breaks else "Constant in time",
            time_test(visits, worth, cohort.treatments),
            f"Moves show no clear change over time{' beyond the periods' * bool(draws.breaks)}",
        ),
        "classes": check_classes(fit.described.thinned(20), sample, len(cohort)),
        "followers": check_followers(decision, sample, rng),
        "sensitivity": check_sensitivity(fit, sample, decision, rng),
    }
    return Checks(checks, tuple(caveats_of(checks, decision)), len(sample), len(cohort), refitted)


def check_shares(draws: Draws, cohort: Cohort) -> Check:
    title, table = "State shares by step and arm", state_shares(draws, cohort)
    if table.empty:
        return Check(title, "not possible", "Too few patients of any arm were seen at one step.")
    gap = (table.observed - table.predicted).abs()
    usual, outside = np.average(gap, weights=table.patients), table.z.abs() > ndtri(0.95)
    missed = (table.z.abs() > _critical(len(table))) & (gap > TOLERANCE)
    # Many modest misses also count, by a wide margin, since neighbouring steps miss together.
    throughout = len(table) >= 20 and (table.z**2).mean() > 3 and usual > TOLERANCE / 2
    sentence = (
        f"Predicted from baseline, shares are out by {100 * usual:.1f} points on average, and "
        f"{outside.sum():,} of {len(table):,} fall clearly outside their 90% bands."
    )
    if not (missed.any() or throughout):
        return Check(title, "passed", sentence, table)
    worst = table.loc[table.z.abs().where(missed | (not missed.any())).idxmax()]
    sentence += (
        f" The clearest miss is {quoted(worst.state)} at step {worst.step} on "
        f"{quoted(worst.treatment)}: {worst.observed:.0%} observed, against "
        f"{worst.predicted:.0%} predicted."
    )
    return Check(title, "failed", sentence, table)


def check_coverage(
    held_out: HeldOut, rewards: Rewards, horizon: int, rng: np.random.Generator
) -> Check:
    """The table counts patients by the tenth of their forecast in which their outcome fell."""
    title = "Coverage of outcome ranges"
    steps, seen = window(held_out.patients, horizon)
    ranks = held_out.ranks(rewards, steps, rng) if steps else np.zeros(0)
    ranks = ranks[~np.isnan(ranks)]
    if len(ranks) < FEWEST_RANKS:
        return Check(title, "not possible", "Too few patients were seen again within the horizon.")
    counts = np.bincount((10 * ranks).astype(int).clip(0, 9), minlength=10)
    table = pd.DataFrame({"patients": counts}, pd.RangeIndex(1, 11, name="tenth"))
    worse, better = counts[[0, -1]] / len(ranks)
    covered, error = 1 - worse - better, np.sqrt(LEVEL * (1 - LEVEL) / len(ranks))
    failed = abs(covered - LEVEL) > max(_critical(1) * error, TOLERANCE)
    sentence = (
        f"Over {counted(steps, 'step')}, {LEVEL:.0%} ranges held the outcomes of {covered:.0%} of "
        f"{len(ranks):,} held-out patients (standard error {error:.1%}); {worse:.0%} did worse and "
        f"{better:.0%} better."
    )
    if failed:
        sentence += f" The ranges are too {'narrow' if covered < LEVEL else 'wide'}."
    if seen < 0.9:
        sentence += (
            f" The model filled in the {1 - seen:.0%} of visits that were missed or followed a "
            "switch, which makes the check less sharp."
        )
    return Check(title, "failed" if failed else "passed", sentence, table)


def check_score(held_out: HeldOut, cohort: Cohort, rng: np.random.Generator) -> Check:
    """Set the held-out log score beside those of the yardsticks, fitted to `cohort`."""
    title, draws, patients = "Held-out log score", held_out.draws, held_out.patients
    rivals = {NO_CHANGE: no_change(cohort, 50, rng)}
    if draws.n_classes > 1 or draws.hidden:
        rivals[ONE_CHAIN] = one_chain(cohort, len(draws), rng)
    scores = {name: HeldOut.by_weighting(rival, patients).scores for name, rival in rivals.items()}
    own = held_out.scores
    rows = [(each.sum(), *_total(own - each)) for each in (own, *scores.values())]
    index = pd.Index(["this model", *scores], name="model")
    table = pd.DataFrame(rows, index, ["log_score", "gain", "se"])
    findings = []
    for name, (_, gain, error) in table[1:].iterrows():
        clear = abs(gain) > max(CLEARLY * error, 2)
        word = "about as well as" if not clear else "better than" if gain > 0 else "worse than"
        rival = f'"{name}"' if name == NO_CHANGE else f"a {name}"
        findings.append(f"{word} {rival} ({gain:+z,.0f}, standard error {error:,.0f})")
    failed = (table.gain < -np.maximum(_critical(1) * table.se, 2)).any()
    sentence = f"The model predicts held-out patients' visits {' and '.join(findings)}."
    return Check(title, "failed" if failed else "passed", sentence, table)


def check_classes(draws: Draws, sample: Cohort, cohort_size: int) -> Check:
    """A class's `certainty` is the mean membership of the patients who are assigned to it."""
    title = "Class sizes and certainty"
    if draws.n_classes == 1:
        return Check(title, "not possible", "The model has one class.")
    shares = memberships(draws, sample)
    assigned, n = shares.argmax(axis=1), draws.n_classes
    counts = np.bincount(assigned, minlength=n)
    columns = {
        "share": shares.mean(axis=0),
        "patients": np.rint(shares.mean(axis=0) * cohort_size).astype(int),
        "certainty": np.bincount(assigned, shares.max(axis=1), n)
        / np.where(counts, counts, np.nan),
    }
    table = pd.DataFrame(columns, pd.RangeIndex(1, n + 1, name="class"))
    smallest, certainty = table.patients.min(), shares.max(axis=1).mean()
    sentence = (
        f"The smallest of the {n} classes has {table.share.min():.0%} of the patients, about "
        f"{smallest:,}. A patient's "
        f"{'largest share' if draws.mixed else 'chance of being in their likeliest class'} "
        f"averages {certainty:.0%}."
    )
    failed = smallest < 15 or not (draws.mixed or certainty >= 0.7)
    if failed:
        sentence += " Read the classes as a way to allow for differences, not as kinds of patient."
    return Check(title, "failed" if failed else "passed", sentence, table)


def check_followers(decision: Decision, sample: Cohort, rng: np.random.Generator) -> Check:
    title, draws = "Value without the model", decision.draws.thinned(100)
    policies = dict(zip(draws.treatments, decision.fixed, strict=True))
    if len(policies) > 1:
        policies[decision.name_of("policy")] = decision.policy
    table = against_followers(policies, draws, decision.rewards, sample, decision.population, rng)
    if table.empty:
        return Check(title, "not possible", "Too few patients followed any one strategy.")
    gap = table.observed - table.modelled
    error = np.maximum(table.observed_se, table.modelled_se)
    stakes = np.ptp(band_worth(sample, decision.rewards)) * table.steps
    missed = gap.abs() > np.maximum(_critical(len(table)) * error, TOLERANCE / 2 * stakes + 1e-9)
    opening = f"Over {counted(table.steps.iloc[0], 'step')}, the patients who followed"
    if missed.any():
        name = gap.abs().where(missed).idxmax()
        sentence = (
            f"{opening} {quoted(name)} did {'better' if gap[name] > 0 else 'worse'} than the model "
            f"says, by {_amount(abs(gap[name]))} (standard error {_amount(error[name])})."
        )
    else:
        which = quoted(table.index[0]) if len(table) == 1 else f"each of {len(table)} strategies"
        sentence = f"{opening} {which} did about as well as the model says."
    if len(policies) > 1 and decision.name_of("policy") not in table.index:
        sentence += " Too few followed the adaptive policy to check it."
    return Check(title, "failed" if missed.any() else "passed", sentence, table)


def check_sensitivity(
    fit: StudyFit, sample: Cohort, decision: Decision, rng: np.random.Generator
) -> Check:
    title = "Other bins, priors and classes"
    if len(decision.comparison.ranking) < 2:
        return Check(title, "not possible", "Only one treatment can lead.")
    table = sensitivity(fit, sample, decision, rng)
    changed = table[table.lead < -1e-9 * np.abs(decision.policy_values).max()]
    if changed.empty:
        sentence = (
            f"{quoted(decision.leader)} leads in all {len(table) - 1} other models, by "
            f"{_amount(table.lead[1:].min())} to {_amount(table.lead[1:].max())}."
        )
        return Check(title, "passed", sentence, table)
    variant = changed.lead.idxmin()
    sentence = (
        f"The leader changes in {len(changed)} of {len(table) - 1} other models: with {variant}, "
        f"{quoted(changed.leader[variant])} leads instead, by {_amount(-changed.lead[variant])}."
    )
    return Check(title, "failed", sentence, table)


def _tested(title: str, test: ScoreTest | None, all_clear: str) -> Check:
    if test is None:
        return Check(title, "not possible", "The records have too few visits to test this.")
    figures = {"statistic": test.statistic, "degrees": test.degrees, "p": test.p_value}
    p = "p < 0.001" if test.p_value < 0.001 else f"p = {test.p_value:.2g}"
    if test.p_value >= FALSE_ALARMS:
        return Check(title, "passed", f"{all_clear} ({p}).", pd.DataFrame([figures]))
    return Check(title, "failed", f"{test.finding} ({p}).", pd.DataFrame([figures]))


def _critical(n_tests: int) -> float:
    """The two-sided limit on a z score that holds false alarms down over `n_tests` together."""
    return float(-ndtri(FALSE_ALARMS / 2 / n_tests))


def _total(by_patient: Floats) -> tuple[float, float]:
    return float(by_patient.sum()), float(by_patient.std() * np.sqrt(len(by_patient)))


def _amount(value: float) -> str:
    return (
        f"{value:z,.0f}"
        if abs(value) >= 100
        else np.format_float_positional(value, 2, fractional=False, trim="-")
    )
