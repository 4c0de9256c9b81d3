"""Clinical limits: which treatment may follow which, in which band."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from treatwise.core.arrays import Bools, Floats, Ints, ranges
from treatwise.core.cohort import UNTREATED, Cohort
from treatwise.core.errors import InputError

LEADING_SHARE = 0.5
"""A treatment can lead if it may be started for this share of newcomers, or as many as any."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Limits:
    """What a policy may do. Build one with `Limits.of`; the price of a switch is in `Rewards`.

    allowed   (band + 1, current treatment + 1, treatment). The extra positions come last, so -1
              picks them: a patient whose band is unknown, and one not yet treated. Every row
              allows something.
    can_lead  (treatment,): whether it may be started widely enough to be advised for everyone
    """

    bands: tuple[str, ...]
    treatments: tuple[str, ...]
    allowed: Bools
    can_lead: Bools

    @classmethod
    def of(
        cls,
        bands: Sequence[str],
        treatments: Sequence[str],
        *,
        forbidden: Mapping[str, Iterable[str]] | None = None,
        no_start: Mapping[str, Iterable[str]] | None = None,
        no_switch: Iterable[tuple[str, str]] = (),
        cohort: Cohort | None = None,
        min_outcomes: int = 5,
        unseen_switches: bool = False,
        derived: Mapping[str, str] | None = None,
    ) -> Self:
        """Combine a study's own rules with the safe defaults that `cohort` implies.

        forbidden        for a band, the treatments never given there, not even continued
        no_start         for a band, the treatments that may be continued there but not started
        no_switch        pairs (from, to)
        min_outcomes     start a treatment only in bands where it has this many; 0 lifts the rule
        unseen_switches  allow the switches that nobody in `cohort` made
        derived          for a treatment with no records, the one whose records stand in for it

        The study's rules always hold. Where the defaults would leave a patient with nothing, they
        yield to the treatment with the most outcomes in that band.
        """
        bands, treatments = tuple(bands), tuple(treatments)
        continuing = np.eye(len(treatments) + 1, len(treatments), dtype=bool)
        switchable = np.ones(continuing.shape, bool)
        for before, after in no_switch:
            switchable[position(before, treatments), position(after, treatments)] = False
        startable = ~_marked(no_start, bands, treatments)[:, None] & switchable
        lawful = ~_marked(forbidden, bands, treatments)[:, None] & (continuing | startable)
        _require_a_choice(lawful, bands, treatments)

        allowed = supported = lawful
        arrivals: Floats = np.ones(len(bands))
        if cohort is not None:
            outcomes, made = experience(cohort, bands, treatments, derived or {})
            known = (outcomes >= min_outcomes)[:, None] & (made | unseen_switches)
            supported = lawful & (continuing | known)
            record = np.where(lawful, outcomes[:, None], -1)
            best_known = record == record.max(axis=-1, keepdims=True)
            allowed = np.where(supported.any(axis=-1, keepdims=True), supported, best_known)
            first = cohort.outcome[cohort.offsets[:-1]]
            arrivals = np.bincount(first[first >= 0], minlength=len(bands)).astype(float) + 1e-9
        reach = arrivals @ supported[:, UNTREATED]
        return cls(
            bands=bands,
            treatments=treatments,
            allowed=np.concatenate([allowed, _whatever_the_band(lawful, allowed, arrivals)[None]]),
            can_lead=reach >= min(LEADING_SHARE * arrivals.sum(), reach.max()),
        )

    def require_labels(self, bands: Sequence[str], treatments: Sequence[str]) -> None:
        if (self.bands, self.treatments) != (tuple(bands), tuple(treatments)):
            raise InputError(
                f"The limits are for bands {list(self.bands)} and treatments "
                f"{list(self.treatments)}, but the model has {list(bands)} and {list(treatments)}."
            )


def position(label: str, labels: Sequence[str], kind: str = "treatment") -> int:
    """Where a name that the user gave stands among `labels`."""
    if str(label) not in labels:
        raise InputError(f"There is no {kind} {label!r}. Choose from {list(labels)}.")
    return labels.index(str(label))


def _marked(
    rules: Mapping[str, Iterable[str]] | None, bands: Sequence[str], treatments: Sequence[str]
) -> Bools:
    marked = np.zeros((len(bands), len(treatments)), bool)
    for band, names in (rules or {}).items():
        for name in [names] if isinstance(names, str) else names:
            marked[position(band, bands, "state"), position(name, treatments)] = True
    return marked


def _require_a_choice(lawful: Bools, bands: Sequence[str], treatments: Sequence[str]) -> None:
    for band, current in np.argwhere(~lawful.any(axis=-1))[-1:]:
        who = f"a patient on {treatments[current]!r}" if current < len(treatments) else "a newcomer"
        raise InputError(
            f"The limits leave no treatment for {who} in state {bands[band]!r}. Allow at least one."
        )


def _whatever_the_band(lawful: Bools, allowed: Bools, arrivals: Floats) -> Bools:
    """With the band unknown: what is lawful in the most bands, then allowed for most patients."""
    merit = 2 * lawful.sum(axis=0) + np.tensordot(arrivals / arrivals.sum(), allowed, 1)
    return np.asarray(merit >= merit.max(axis=-1, keepdims=True) - 1e-6)


def experience(
    cohort: Cohort, bands: Sequence[str], treatments: Sequence[str], derived: Mapping[str, str]
) -> tuple[Ints, Bools]:
    """Outcomes by (band, treatment), and the switches made, by (current + 1, treatment)."""
    if tuple(bands) != cohort.states:
        raise InputError(f"The cohort has states {list(cohort.states)}, not {list(bands)}.")
    # One spare column stands for the treatments that have no records.
    width = len(cohort.treatments) + 1
    outcomes, made = np.zeros((len(bands), width), int), np.eye(width, dtype=bool)
    for block in cohort.blocks():
        # Only steps that lead on to an outcome tell us anything about a treatment.
        lengths = np.maximum(block.last_visit, 0)
        steps = ranges(block.offsets[:-1], lengths)
        band, given = block.outcome[steps].astype(int), block.treatment[steps].astype(int)
        cells = (band * width + given)[(band >= 0) & (given >= 0)]
        outcomes += np.bincount(cells, minlength=outcomes.size).reshape(outcomes.shape)
        switched = (np.diff(steps) == 1) & (given[:-1] != given[1:])
        made[given[:-1][switched], given[1:][switched]] = True
    made[-1] = made[:, -1] = False
    recorded = {name: at for at, name in enumerate(cohort.treatments)}
    source = np.array([recorded.get(derived.get(name, name), -1) for name in treatments])
    # A derived treatment borrows its base's switches, but nobody has moved between the two.
    switches = made[np.ix_(source, source)] & (source[:, None] != source)
    return outcomes[:, source], np.vstack([switches, np.ones(len(treatments), bool)])
