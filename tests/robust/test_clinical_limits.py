import numpy as np
import pytest

from treatwise.core.cohort import UNTREATED, Cohort
from treatwise.core.errors import InputError
from treatwise.robust import graphs
from treatwise.robust.clinical_limits import Limits
from treatwise.robust.pomdp import Pomdp

BANDS, TREATMENTS = ("well", "ill", "grave"), ("a", "b", "rare")


@pytest.fixture
def cohort():
    """Six patients move from a to b while ill; two take `rare`; one on b was seen when grave."""
    outcome = [[1, 1, 0, 0]] * 6 + [[1, 1, -1, -1]] * 2 + [[2, 1, -1, -1]]
    treatment = [[0, 1, 1, 2]] * 6 + [[2, 2, 2, 0]] * 2 + [[1, 1, 1, 1]]
    return Cohort.from_arrays(outcome, treatment, states=BANDS, treatments=TREATMENTS)


def names(limits, band, current):
    row = limits.allowed[
        BANDS.index(band), limits.treatments.index(current) if current else UNTREATED
    ]
    return set(np.array(limits.treatments)[row])


def test_a_treatment_starts_only_where_it_has_five_outcomes(cohort):
    limits = Limits.of(BANDS, TREATMENTS, cohort=cohort)
    assert names(limits, "ill", None) == {"a", "b"}
    assert names(limits, "well", None) == {"b"}
    assert limits.can_lead.tolist() == [True, True, False]


def test_only_switches_with_an_outcome_count_and_continuing_is_always_allowed(cohort):
    limits = Limits.of(BANDS, TREATMENTS, cohort=cohort)
    assert names(limits, "ill", "a") == {"a", "b"}
    assert names(limits, "ill", "b") == {"b"}
    assert names(limits, "ill", "rare") == {"rare"}


def test_a_band_with_no_support_falls_to_the_best_recorded_treatment(cohort):
    limits = Limits.of(BANDS, TREATMENTS, cohort=cohort)
    assert names(limits, "grave", None) == {"b"}
    assert names(limits, "grave", "a") == {"a"}


def test_a_study_may_lift_the_defaults(cohort):
    lifted = Limits.of(BANDS, TREATMENTS, cohort=cohort, min_outcomes=0, unseen_switches=True)
    assert lifted.allowed.all()
    assert lifted.can_lead.all()


def test_the_studys_rules_outrank_continuing_and_the_defaults(cohort):
    rules = {"forbidden": {"ill": ["b"]}, "no_switch": [("b", "a")]}
    limits = Limits.of(BANDS, TREATMENTS, cohort=cohort, **rules)
    assert names(limits, "ill", "b") == {"rare"}
    assert not limits.allowed[-1, :, 1].any()


def test_a_derived_treatment_follows_its_base(cohort):
    limits = Limits.of(BANDS, (*TREATMENTS, "new"), cohort=cohort, derived={"new": "b"})
    assert names(limits, "well", None) == {"b", "new"}
    assert names(limits, "ill", "a") == {"a", "b", "new"}
    assert not Limits.of(BANDS, (*TREATMENTS, "new"), cohort=cohort).can_lead[-1]


def test_rules_that_leave_nothing_or_name_nothing_are_refused():
    with pytest.raises(InputError, match="no treatment for a newcomer in state 'ill'"):
        Limits.of(BANDS, TREATMENTS, no_start={"ill": TREATMENTS})
    with pytest.raises(InputError, match="no state 'sick'"):
        Limits.of(BANDS, TREATMENTS, forbidden={"sick": ["a"]})


def test_a_rule_continues_where_the_limits_bar_its_choice():
    model = Pomdp.from_arrays(
        [np.eye(3)] * 3, np.eye(3), 0, treatments=TREATMENTS, observations=BANDS
    )
    limits = Limits.of(BANDS, TREATMENTS, no_start={"grave": ["a"]})
    policy = graphs.threshold(model, "ill", "rare", "a", 3, limits)
    node = policy.first_node([1.0], band=0)[0]
    assert policy.treatment[node] == 2
    assert policy.treatment[policy.successor[node]].tolist() == [2, 0, 2]


def test_a_bad_row_of_a_pomdp_is_named():
    with pytest.raises(InputError, match=r"`transition` for treatment 'a', state '1' sums to 0\.9"):
        Pomdp.from_arrays([[[1, 0], [0.5, 0.4]]], np.eye(2), 0, treatments=["a"])
    with pytest.raises(InputError, match=r"`reward` has shape \(3,\)"):
        Pomdp.from_arrays([np.eye(2)], np.eye(2), [1, 2, 3])
