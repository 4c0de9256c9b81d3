import numpy as np
import pytest

from treatwise.core.cohort import Cohort
from treatwise.core.conditioning import condition
from treatwise.core.errors import InputError
from treatwise.core.simulation import random_world, simulate
from treatwise.robust import graphs
from treatwise.robust.clinical_limits import Limits
from treatwise.robust.evaluation import evaluate
from treatwise.robust.forecasting import forecast
from treatwise.robust.rules import at_random, belief_threshold, from_function, observed_practice


def treat_the_sickest(visit):
    return "treatment 2" if visit.outcome == "state 3" else "treatment 1"


def strict(draws):
    return Limits.of(
        draws.bands,
        draws.treatments,
        forbidden={"state 1": ["treatment 2"]},
        no_switch=[("treatment 3", "treatment 1")],
    )


@pytest.mark.parametrize("hidden", [False, True])
def test_a_function_has_the_value_of_the_same_rule_as_a_graph(scattered, priced, hidden):
    draws = scattered(10, 2, 3, 3, hidden=hidden)
    graph = graphs.threshold(draws, "state 3", "treatment 1", "treatment 2", 5, strict(draws))
    rule = from_function(draws, treat_the_sickest, 5, limits=strict(draws))
    patients = simulate(draws, 5, 3, seed=0).cohort
    simulated, exact = (forecast(each, draws, priced, patients).table for each in (rule, graph))
    np.testing.assert_allclose(simulated, exact)
    simulated, exact = (evaluate(each, draws, priced).draws for each in (rule, graph))
    np.testing.assert_allclose(simulated, exact, rtol=0.01)


@pytest.mark.parametrize("hidden", [False, True])
def test_the_exact_value_of_a_lottery_agrees_with_its_rollouts(scattered, priced, hidden):
    draws = scattered(10, 2, 3, 3, hidden=hidden)
    cohort = simulate(draws, 200, 5, switching=0.3, missed=0.1, seed=0).cohort
    newcomers = cohort[:5].until(0)
    for rule in (at_random(draws, 5, limits=strict(draws)), observed_practice(draws, cohort, 5)):
        returns = forecast(rule, draws, priced, newcomers, rollouts=20_000, returns=True).returns
        exact = evaluate(rule, draws, priced, cohort=newcomers).mean
        assert returns.mean() == pytest.approx(exact, abs=4 * returns.std() / np.sqrt(20_000))


def test_observed_practice_recovers_how_patients_were_treated():
    world = random_world(1, 3, 2, seed=0)

    def escalate(step, band, treatment, rng):
        return np.where((band == 2) & (rng.random(len(band)) < 0.4), 1, treatment * (step > 0))

    cohort = simulate(world, 5000, 6, prescriber=escalate, dropout=0.1, seed=0).cohort
    chance_of_second = observed_practice(world, cohort, 3).chances[:-1, :, 1]
    np.testing.assert_allclose(chance_of_second, [[0, 1, 0], [0, 1, 0], [0.4, 1, 0.4]], atol=0.04)


def test_every_rule_keeps_within_the_limits(scattered, priced):
    draws = scattered(4, 2, 3, 3)
    limits, patients = strict(draws), simulate(draws, 60, 4, switching=0.5, seed=1).cohort
    ends = {"below": "treatment 2", "above": "treatment 1"}
    for rule in (
        at_random(draws, 4, limits=limits),
        observed_practice(draws, patients, 4, limits=limits),
        belief_threshold(draws, "state 3", 0.5, **ends, horizon=4, limits=limits),
        from_function(draws, lambda visit: f"treatment {3 - visit.step % 3}", 4, limits=limits),
    ):
        paths = forecast(rule, draws, priced, patients, rollouts=40, paths=True).paths
        given, band = paths.treatment, paths.band
        assert limits.allowed[band[..., :-1], given[..., :-1], given[..., 1:]].all()
        assert len(np.unique(given)) == 3


def test_a_belief_rule_acts_on_the_filtered_record(priced):
    world = random_world(2, 3, 2, hidden=True, seed=1)
    labels = {"states": world.bands, "treatments": world.treatments}
    ends = {"below": "treatment 1", "above": "treatment 2"}
    rule = belief_threshold(world, ["state 2", "state 3"], 0.2, **ends, horizon=4)
    patient = Cohort.from_arrays([[0]], **labels)
    paths = forecast(rule, world, priced, patient, rollouts=300, paths=True).paths
    records = Cohort.from_arrays(
        np.insert(paths.band[0, :, :3], 0, 0, 1), paths.treatment[0], **labels
    )
    unwell = condition(world, records).belief[0, :, :, 1:].sum(axis=(1, 2))
    assert 0 < (unwell >= 0.2).mean() < 1
    np.testing.assert_array_equal(paths.treatment[0, :, 3], unwell >= 0.2)


def test_a_function_sees_the_record_in_the_users_labels(priced):
    world, seen = random_world(1, 3, 2, n_features=1, seed=0), []
    patient = simulate(world, 1, 4, shares=[0, 1], seed=0).cohort
    patient.outcome[:] = [2, -1, 0, -1]
    rule = from_function(world, lambda visit: seen.append(visit) or "treatment 1", 2)
    forecast(rule, world, priced, patient)
    assert seen[0].outcomes == ("state 3", None, "state 1")
    assert seen[0].covariates == {"x1": patient.covariates.numeric[0, 0]}
    assert {visit.given for visit in seen[1:]} == {("treatment 2", "treatment 2", "treatment 1")}
    with pytest.raises(InputError, match="no treatment 'rest'"):
        forecast(from_function(world, lambda visit: "rest", 2), world, priced, patient)
