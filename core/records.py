"""A cohort reduced to what its likelihood needs.

Given their class, a patient's log-likelihood is linear in a few statistics: counts of their
moves, their first state, their covariates' levels and moments. So one sparse matrix product scores
every patient in every class. Whatever is not a plain count (a run of missed visits, or the whole
record when states are hidden) is a *stretch*. Each distinct stretch is one more column, whose
log-probability comes from the forward pass.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Literal, NamedTuple, Self

import numpy as np
from scipy import sparse

from treatwise.core.arrays import Floats, Ints, offsets_of
from treatwise.core.cohort import Cohort
from treatwise.core.draws import Draws
from treatwise.core.stretches import Stretches, in_blocks, side_by_side

if TYPE_CHECKING:
    from treatwise.core.filtering import Bases, Mixture

type Gaps = Literal["sum", "skip"]

# A stand-in for log(0) that keeps 0 * log(0) at 0 in matrix products.
LOG_OF_ZERO = -1e30


class DesignLanes(NamedTuple):
    """A design's rows side by side. Block ``b`` owns ``block_rows[b]:block_rows[b + 1]``.

    Indices are unsigned, which spares a kernel the check for negative ones.

    patient        (block, lane)
    column, value  (row, lane): a patient's entries, then zeros
    """

    patient: Ints
    block_rows: Ints
    column: Ints
    value: Floats

    @classmethod
    def of(cls, design: sparse.csr_array) -> Self:
        lengths = np.diff(design.indptr)
        patient, block_rows = in_blocks(lengths)
        layout = patient, block_rows, design.indptr, lengths
        return cls(
            patient.astype(np.uint32),
            block_rows.astype(np.uint64),
            side_by_side(design.indices, *layout, np.uint32(0)),
            side_by_side(design.data, *layout, np.float64(0)),
        )


@dataclass(frozen=True, eq=False)
class Records:
    """The statistics of each patient, for a model's likelihood.

    design     (patient, column); `columns` names its blocks
    stretches  every patient's stretches; `distinct` has one of each kind, as in the columns
    scores     the raw score that each symbol stands for; None where symbols are bands
    centre, spread
               what the numeric covariates were standardised with
    """

    cohort: Cohort
    design: sparse.csr_array
    columns: dict[str, slice]
    stretches: Stretches
    distinct: Stretches
    scores: Floats | None
    centre: Floats
    spread: Floats

    @classmethod
    def of(
        cls,
        cohort: Cohort,
        *,
        whole: bool = False,
        scores: bool = False,
        first_state: bool = True,
        gaps: Gaps = "sum",
    ) -> Self:
        """Reduce `cohort`. Steps after a patient's last outcome say nothing, and are left out.

        whole        keep each record as one stretch, as hidden states and mixed membership need
        scores       the symbols are raw scores, not bands
        first_state  False conditions on each patient's first outcome
        gaps         "skip" uses only neighbouring visits
        """
        symbol, values = _score_symbols(cohort) if scores else (cohort.outcome, None)
        n_states, n_patients = len(cohort.states), len(cohort)
        if whole:
            lengths = np.maximum(cohort.last_visit + 1, 1)
            everyone, opens = np.arange(n_patients), np.ones(n_patients, bool)
            stretches = Stretches(
                symbol, cohort.treatment, cohort.offsets[:-1], lengths, everyone, opens
            )
            starts = moves = sparse.csr_array((n_patients, 0))
        else:
            stretches = _gaps(cohort, first_state, gaps)
            first = cohort.outcome[cohort.offsets[:-1]]
            known = np.flatnonzero((first >= 0) & first_state)
            starts = _tally(known, first[known], n_patients, n_states)
            moves = _tally(*cohort.moves(), n_patients, len(cohort.treatments) * n_states**2)
        distinct, kind = stretches.distinct()

        covariates = cohort.covariates
        centre, spread = centre_and_spread(covariates.numeric)
        measured = ~np.isnan(covariates.numeric)
        standard = np.where(measured, (covariates.numeric - centre) / spread, 0.0)
        patient, column = np.nonzero(covariates.categorical >= 0)
        edges = covariates.schema.level_offsets
        levels = edges[column] + covariates.categorical[patient, column]
        blocks = {
            "weight": sparse.csr_array(np.ones((n_patients, 1))),
            # Gaps are counted, not measurements, because they are fewer.
            "moments": sparse.csr_array(np.hstack([~measured, standard, standard**2])),
            "level": _tally(patient, levels, n_patients, edges[-1]),
            "start": starts,
            "transition": moves,
            "stretch": _tally(stretches.owner, kind, n_patients, len(distinct)),
        }
        ends = offsets_of(np.array([block.shape[1] for block in blocks.values()])).tolist()
        columns = {name: slice(*ends[i : i + 2]) for i, name in enumerate(blocks)}
        design = sparse.hstack(list(blocks.values()), format="csr")
        return cls(cohort, design, columns, stretches, distinct, values, centre, spread)

    def __len__(self) -> int:
        return len(self.cohort)

    @cached_property
    def transposed(self) -> sparse.csc_array:
        return self.design.T

    @cached_property
    def design_lanes(self) -> DesignLanes:
        return DesignLanes.of(self.design)

    @cached_property
    def totals(self) -> Floats:
        return np.asarray(self.design.sum(axis=0))

    @cached_property
    def score_scale(self) -> tuple[float, float]:
        """The mean and standard deviation of the raw scores."""
        assert self.cohort.score is not None
        centre, spread = centre_and_spread(self.cohort.score[:, None])
        return centre.item(), spread.item()

    @cached_property
    def standard_scores(self) -> Floats:
        assert self.scores is not None
        return (self.scores - self.score_scale[0]) / self.score_scale[1]

    @cached_property
    def one_basis(self) -> "Mixture":
        """Every distinct stretch follows a single basis, which the pass chooses."""
        from treatwise.core.filtering import Mixture

        return Mixture(np.zeros(len(self.distinct), np.int64), np.ones((len(self.distinct), 1)))

    def bases(self, draws: Draws) -> "Bases":
        """Each class of each draw as one basis of the forward pass."""
        from treatwise.core.filtering import Bases

        n_states = len(draws.states)
        if self.scores is not None and draws.score_mean is not None and draws.score_sd is not None:
            sd = draws.score_sd[:, None]
            distance = (self.scores[:, None] - draws.score_mean[:, None]) / sd
            evidence = np.exp(-np.minimum(distance**2 / 2, 200)) / (sd * np.sqrt(2 * np.pi))
            evidence = evidence.repeat(draws.n_classes, axis=0)
        elif draws.emission is not None:
            evidence = draws.emission.reshape(-1, n_states, len(draws.bands)).swapaxes(1, 2)
        else:
            evidence = np.eye(n_states)[None]
        start, moves = (
            each.reshape(-1, *each.shape[2:]) for each in (draws.start, draws.timed_transition)
        )
        # Kernels would be compiled again for an array that is strided or read-only.
        return Bases(*(np.require(each, float, ["C", "W"]) for each in (start, moves, evidence)))

    def filter_stretches(self, draws: Draws) -> tuple[Floats, Floats]:
        """Each distinct stretch's log-probability and last belief, by (draw x class)."""
        from treatwise.core.filtering import filter_records

        lanes = self.distinct.lanes
        return filter_records(lanes, self.bases(draws), self.one_basis, draws.weight.size)

    def log_table(self, draws: Draws, of_stretches: Floats | None = None) -> Floats:
        """What each column adds to the log-probability of each class: (draw x class, column)."""
        n_rows, at = draws.weight.size, self.columns
        table = np.zeros((n_rows, self.design.shape[1]))
        chances = {
            "weight": draws.weight,
            "level": draws.level_probability,
            "start": draws.start,
            "transition": draws.timed_transition,
        }
        with np.errstate(divide="ignore"):
            for name, values in chances.items():
                if values is not None and at[name].stop > at[name].start:
                    np.log(values.reshape(n_rows, -1), out=table[:, at[name]])
        if draws.feature_mean is not None and draws.feature_sd is not None:
            sd = draws.feature_sd.reshape(n_rows, -1)
            mean = (draws.feature_mean.reshape(n_rows, -1) - self.centre) / self.spread
            precision = (self.spread / sd) ** 2
            cost = np.log(sd * np.sqrt(2 * np.pi)) + mean**2 * precision / 2
            table[:, 0] -= cost.sum(axis=1)
            table[:, at["moments"]] = np.concatenate([cost, mean * precision, -precision / 2], 1)
        if len(self.distinct):
            table[:, at["stretch"]] = (
                self.filter_stretches(draws)[0] if of_stretches is None else of_stretches
            )
        return np.maximum(table, LOG_OF_ZERO, out=table)

    def classify(self, draws: Draws, of_stretches: Floats | None = None) -> tuple[Floats, Floats]:
        """Class probabilities (patient, class, draw) and log-likelihoods (patient, draw)."""
        table = self.log_table(draws, of_stretches).reshape(*draws.weight.shape, -1)
        # With draws innermost, the sums over a few classes run on long vectors.
        joint = self.design @ table.T.reshape(table.shape[-1], -1)
        joint = joint.reshape(len(self), draws.n_classes, len(draws))
        peak = joint.max(axis=1, keepdims=True)
        joint -= peak
        np.exp(joint, out=joint)
        total = joint.sum(axis=1, keepdims=True)
        joint /= total
        return joint, (peak + np.log(total))[:, 0]

    def by_covariates(self, draw: Draws) -> Floats:
        """For whole records, one draw's class probabilities before any visit: (patient, class)."""
        return self.classify(draw, np.zeros((draw.n_classes, len(self.distinct))))[0][..., 0]


def centre_and_spread(values: Floats) -> tuple[Floats, Floats]:
    """Each column's mean and standard deviation, ignoring gaps; 0 and 1 where there are none."""
    measured = ~np.isnan(values)
    n = np.maximum(measured.sum(axis=0), 1)
    centre = np.nansum(values, axis=0) / n
    spread = np.sqrt(np.nansum((values - centre) ** 2, axis=0) / n)
    return centre, np.where(spread > 1e-12 * np.abs(centre), spread, 1.0)


def _tally(patients: Ints, columns: Ints, n_patients: int, n_columns: int) -> sparse.csr_array:
    """Count (patient, column) pairs."""
    pairs = (patients.astype(np.int32, copy=False), columns.astype(np.int32, copy=False))
    return sparse.csr_array((np.ones(len(patients)), pairs), shape=(n_patients, n_columns))


def _score_symbols(cohort: Cohort) -> tuple[Ints, Floats]:
    assert cohort.score is not None
    seen = ~np.isnan(cohort.score)
    symbol = np.full(len(seen), -1, np.int32)
    values, symbol[seen] = np.unique(cohort.score[seen], return_inverse=True)
    return symbol, values if len(values) else np.zeros(1)


def _gaps(cohort: Cohort, first_state: bool, gaps: Gaps) -> Stretches:
    """Each run of unseen steps that ends in a visit, with the visits on either side of it."""
    unseen = cohort.outcome < 0
    after_unseen = np.concatenate([[False], unseen[:-1]])
    after_unseen[cohort.offsets[:-1]] = False
    begins = np.flatnonzero(unseen & ~after_unseen)
    ends = np.flatnonzero(~unseen & after_unseen)
    begins = begins[np.searchsorted(begins, ends) - 1]
    owner = cohort.owners(ends)
    opens = begins == cohort.offsets[owner]
    starts = np.where(opens, begins, begins - 1)
    kept = (gaps == "sum") & (first_state | ~opens)
    lengths = ends - starts + 1
    symbol = np.maximum(cohort.outcome, -1)
    return Stretches(
        symbol, cohort.treatment, starts[kept], lengths[kept], owner[kept], opens[kept]
    )
