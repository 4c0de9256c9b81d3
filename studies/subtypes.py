"""The whole exploration of irregular scores: curves, subtypes, lags and patterns of change."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.manifold import TSNE

from treatwise.core.account import Account
from treatwise.core.arrays import Floats, Ints
from treatwise.core.errors import InputError
from treatwise.core.labels import quoted
from treatwise.core.progress import working_on
from treatwise.core.tables import Source
from treatwise.inference import changes
from treatwise.inference.clustering import best_count
from treatwise.inference.lags import LagAnalysis
from treatwise.inference.smoothing import GaussianSmoother
from treatwise.inference.stability import Stability, measure_stability
from treatwise.inference.subtypes import LEAST_PATIENTS, CurveSubtypes
from treatwise.inference.threads import one_thread
from treatwise.inference.trajectories import Trajectories, at_most
from treatwise.studies.subtypes_model import SubtypeModel
from treatwise.studies.subtypes_pairs import (
    OppositeChanges,
    TooShortError,
    across_groups,
    study_lags,
    study_opposites,
)
from treatwise.studies.subtypes_reading import Scores, Settings, read_scores
from treatwise.studies.subtypes_window import FEWEST_VISITS, Window

PICTURED = 800
type ByTerm = dict[int, changes.Association | None]


@dataclass(frozen=True, eq=False)
class Grouping:
    """The subtypes, and the evidence for them.

    stability  None with a single subtype
    embedding  `x`, `y` (t-SNE of the activations) and `subtype`, for a sample of patients
    tests      homogeneity of the subtypes across each group
    """

    model: SubtypeModel
    stability: Stability | None
    embedding: pd.DataFrame
    tests: pd.DataFrame

    @property
    def supported(self) -> int:
        """The number of subtypes that the data support, whatever number was asked for."""
        return best_count(self.model.subtypes.counts_)


@dataclass(frozen=True, eq=False)
class Exploration:
    """Everything that was found. An analysis that is None has its reason in `skipped`.

    patients        a row for every patient; the subtype is empty with too few visits
    records         by score, the visits of the patients who have enough of the first score
    smoothers       by score, if it could be smoothed
    joint_changes   by steps spanned, the second score's change against the first's
    early_and_late  by score and steps spanned, short-term against long-term change
    """

    settings: Settings
    account: Account
    window: Window
    patients: pd.DataFrame
    records: dict[str, Trajectories]
    smoothers: dict[str, GaussianSmoother]
    grouping: Grouping | None
    lags: LagAnalysis | None
    joint_changes: ByTerm
    early_and_late: dict[str, ByTerm]
    opposites: OppositeChanges | None
    skipped: dict[str, str]

    @property
    def n_subtypes(self) -> int:
        """1 if there are no real subtypes, and 0 if the records are too few to tell."""
        return len(self.grouping.model.labels) if self.grouping else 0

    @property
    def labels(self) -> Ints:
        """The position of each subtype, for the patients in `records`."""
        codes = self.patients["subtype"].cat.codes.to_numpy()
        return np.asarray(codes[self.patients["visits"] >= self.window.min_visits])

    def typical_band(self, score: str, level: float = 0.9) -> float:
        """The median reach of a band to either side of its curve."""
        records = self.records[score]
        sample = records[at_most(PICTURED, len(records), np.random.default_rng(0))]
        lower, upper = self.smoothers[score].bands(sample, level)
        return float(np.median(upper - lower) / 2)

    def curves(self, level: float = 0.9) -> pd.DataFrame:
        """Every smoothed curve and its band, with a row for each patient, score and time."""
        grid, parts = self.window.grid, []
        for name, smoother in self.smoothers.items():
            records = self.records[name][self.records[name].lengths > 0]
            lower, upper = (edge.ravel() for edge in smoother.bands(records, level))
            owner = np.repeat(np.arange(len(records)), len(grid))
            columns = {
                "patient": pd.Index(records.patients).take(owner),
                "score": name,
                "time": np.tile(grid, len(records)),
            }
            parts.append(
                pd.DataFrame(columns).assign(mean=(lower + upper) / 2, lower=lower, upper=upper)
            )
        return pd.concat(parts, ignore_index=True)


def explore(table: Source, settings: Settings) -> Exploration:
    with working_on("Reading the visits"):
        scores = read_scores(table, settings)
        window = Window.chosen_for(scores, settings)
        scores = window.applied(scores)
    # A stream for each analysis, so that naming a group or a second score changes no other result.
    streams = iter(np.random.default_rng(settings.seed).spawn(6))
    everyone = {name: scores.records(place) for place, name in enumerate(settings.score)}
    first = everyone[settings.score[0]]
    enough = _enough_visits(first, window, settings, scores.account)
    records = {name: one[enough] for name, one in everyone.items()}
    with working_on("Smoothing"):
        smoothers = {
            name: GaussianSmoother(window.grid, random_state=settings.seed).fit(one)
            for name, one in records.items()
            if len(one.score)
        }

    skipped: dict[str, str] = {}
    grouping = lags = opposites = None
    patients = pd.DataFrame(
        {
            "patient": first.patients,
            "subtype": pd.Categorical([None] * len(first)),
            "visits": first.lengths,
        }
    )
    with working_on("Looking for subtypes"), _unless_too_short("Subtypes", skipped):
        smoother = smoothers[settings.score[0]]
        grouping, patients = _group(scores, smoother, window, settings, next(streams))

    with working_on("Comparing changes"):
        joint: ByTerm = {}
        early_and_late = {
            name: changes.early_and_late(one, window.step, next(streams))
            for name, one in everyone.items()
        }
        if len(everyone) == 2:
            with _unless_too_short("Cross-correlation and lags", skipped):
                lags = study_lags(scores, list(smoothers.values()), window, next(streams))
            paired = scores.records(0, 1), scores.records(1, 0)
            joint = changes.joint_changes(*paired, window.step, next(streams))
            with _unless_too_short("Opposite changes", skipped):
                opposites = study_opposites(scores, settings, next(streams))
    skipped |= _unmeasured(joint, early_and_late)
    return Exploration(
        settings=settings,
        account=scores.account,
        window=window,
        patients=patients,
        records=records,
        smoothers=smoothers,
        grouping=grouping,
        lags=lags,
        joint_changes=joint,
        early_and_late=early_and_late,
        opposites=opposites,
        skipped=skipped,
    )


def describe(curve: Floats, scale: float) -> str:
    """A mean curve in a few words. `scale` is the deviation of the score over all visits."""
    places = int(np.clip(np.ceil(0.5 - np.log10(scale)), 0, 8))
    start, end, top, bottom = (
        f"{value:z,.{places}f}" for value in (curve[0], curve[-1], curve.max(), curve.min())
    )
    change = curve[-1] - curve[0]
    notable = max(0.5 * scale, 0.3 * abs(change))
    if curve.max() - max(curve[0], curve[-1]) > notable:
        return f"rises to {top}, then falls"
    if min(curve[0], curve[-1]) - curve.min() > notable:
        return f"falls to {bottom}, then rises"
    if abs(change) < 0.4 * scale:
        return f"steady near {curve.mean():z,.{places}f}"
    behind = np.mean((curve[-1] - curve) / change)
    when = " early" if behind < 0.38 else " late" if behind > 0.62 else ""
    return f"{'rises' if change > 0 else 'falls'}{when} from {start} to {end}"


@contextmanager
def _unless_too_short(analysis: str, skipped: dict[str, str]) -> Iterator[None]:
    try:
        yield
    except TooShortError as error:
        skipped[analysis] = str(error)


def _enough_visits(
    first: Trajectories, window: Window, settings: Settings, account: Account
) -> np.ndarray:
    enough, name = first.lengths >= window.min_visits, quoted(settings.score[0])
    if not enough.any():
        raise InputError(
            f"{account.source}: no patient has {window.rule}; the most visits with {name} is "
            f"{first.lengths.max()}. Lower `min_visits`, or check `step` and `periods`."
        )
    if np.ptp(first[enough].score) == 0:
        raise InputError(
            f"{account.source}: {name} is the same at every visit. Name another score."
        )
    account.note("Patients with too few visits for a curve or a subtype", (~enough).sum())
    return enough


def _group(
    scores: Scores,
    smoother: GaussianSmoother,
    window: Window,
    settings: Settings,
    rng: np.random.Generator,
) -> tuple[Grouping, pd.DataFrame]:
    everyone = scores.records(0)
    enough = everyone.lengths >= window.min_visits
    records = everyone[enough]
    if window.periods < FEWEST_VISITS:
        raise TooShortError(
            f"A shape needs {FEWEST_VISITS} periods, and there are {window.periods}."
        )
    if len(records) < LEAST_PATIENTS:
        raise TooShortError(
            f"They need {LEAST_PATIENTS} patients with {window.rule}. There are {len(records)}."
        )
    curves = smoother.transform(records)
    subtypes = CurveSubtypes(
        settings.n_subtypes or "auto", compare=settings.compare, random_state=settings.seed
    ).fit(curves, unrounded=smoother.transform(records.unrounded(rng)))
    descriptions = tuple(
        describe(curves[subtypes.labels_ == label].mean(axis=0), records.score.std())
        for label in range(subtypes.n_subtypes_)
    )
    model = SubtypeModel(settings, window, smoother, subtypes, descriptions)
    stability = None
    if subtypes.n_subtypes_ > 1:
        stability = measure_stability(smoother, subtypes, records[subtypes.sample_], rng)
    pictured = at_most(PICTURED, len(records), rng)
    layout = TSNE(perplexity=min(30, len(pictured) / 4), max_iter=500, random_state=settings.seed)
    with one_thread():
        x, y = layout.fit_transform(subtypes.transform(curves[pictured])).T
    embedding = pd.DataFrame({"x": x, "y": y, "subtype": subtypes.labels_[pictured]})
    tests = across_groups({"subtype": subtypes.labels_}, scores.groups, enough, rng)
    return Grouping(model, stability, embedding, tests), model.assigned(everyone)


def _unmeasured(joint: ByTerm, early_and_late: dict[str, ByTerm]) -> dict[str, str]:
    """Name each span of time once, with the comparisons that had too few pairs for it."""
    comparisons = {"the two scores": joint} | {
        f"short against long term in {name}": terms for name, terms in early_and_late.items()
    }
    lacking: dict[int, list[str]] = {}
    for name, terms in comparisons.items():
        for steps in (steps for steps, pairs in terms.items() if pairs is None):
            lacking.setdefault(steps, []).append(name)
    need = f"It needs {changes.LEAST_PAIRS} pairs of visits that far apart, with differing changes"
    return {
        f"Change over {steps} periods": f"{need}."
        if len(names) == sum(steps in terms for terms in comparisons.values())
        else f"{need}, to compare {' and '.join(names)}."
        for steps, names in sorted(lacking.items())
    }
