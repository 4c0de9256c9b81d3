"""Draws with periods, against sums over every path."""

from dataclasses import replace

import numpy as np
import pytest

import treatwise as tw
from treatwise.core.conditioning import condition
from treatwise.core.mixtures import as_classes
from treatwise.robust.evaluation import values
from treatwise.robust.policy import END, standing
from treatwise.studies.assumptions import Predictions

PERIOD_OF_STEP = [0, 1, 1, 2, 2, 2, 2, 2]
WISHES = {"state 1": "treatment 1", "state 2": "treatment 2", "state 3": "treatment 1"}


def in_periods(draws):
    rows = np.random.default_rng(0).dirichlet(np.ones(3), (*draws.weight.shape, 3, 2, 3))
    return replace(draws, breaks=(1, 3), transition=rows.mean(axis=2), period_transition=rows)


@pytest.fixture(params=[False, True], ids=["observed", "hidden"])
def world(request):
    return in_periods(tw.random_world(2, 3, 2, hidden=request.param, seed=4))


@pytest.fixture
def patients(world):
    cohort = tw.simulate(world, 10, 5, missed=0.3, switching=0.4, seed=1).cohort
    return cohort.until(np.arange(10) % 5)


def matrix(world, kind, given, step):
    return world.period_transition[0, kind, PERIOD_OF_STEP[step], given]


def joint(world, record):
    """The chance of one record, and of each class and state at its last visit."""
    mass = world.weight[0, :, None] * world.start[0]
    for step, band in enumerate(record.outcome[: record.last_visit[0] + 1]):
        if step:
            given = record.treatment[step - 1]
            mass = np.array([mass[k] @ matrix(world, k, given, step - 1) for k in range(2)])
        if band >= 0:
            mass = mass * world.band_probability[0, :, :, band]
    return mass


def futures(policy, world, kind, node, state, step, previous):
    """Each path's chance and return, under the `priced` rewards."""
    if node == END:
        yield 1.0, 0.0
        return
    given = policy.treatment[node]
    spent = 0.4 * (given == 0) + 0.2 * (previous not in (-1, given))
    for (following, band), shown in np.ndenumerate(world.band_probability[0, kind]):
        move = shown * matrix(world, kind, given, step)[state, following]
        child = policy.successor[node, band]
        rest = futures(policy, world, kind, child, following, step + 1, given) if move else ()
        for chance, later in rest:
            yield move * chance, [10, 6, 1][following] - spent + later / 1.05


def mean_and_variance(policy, world, record):
    belief, node = joint(world, record), policy.first_nodes(record)[0]
    now, previous = record.last_visit[0], standing(record)[1][0]
    chances, returns = np.transpose(
        [
            (share * chance, total)
            for (kind, state), share in np.ndenumerate(belief / belief.sum())
            for chance, total in futures(policy, world, kind, node, state, now, previous)
        ]
    )
    return chances @ returns, chances @ returns**2 - (chances @ returns) ** 2


def test_records_are_read_with_each_steps_own_matrices(world, patients):
    beliefs = condition(world, patients)
    for number in range(len(patients)):
        mass = joint(world, patients[number])
        assert beliefs.log_likelihood[0, number] == pytest.approx(np.log(mass.sum()))
        assert beliefs.belief[0, number] == pytest.approx(mass / mass.sum())
    filtered = tw.state_probabilities(world, patients)["filtered"].groupby("patient", sort=False)
    assert filtered.last().to_numpy() == pytest.approx(beliefs.belief[0].sum(axis=1))

    visits = Predictions.of(world, patients)
    later = beliefs.log_likelihood - condition(world, patients.until(0)).log_likelihood
    chances = visits.chances[np.arange(len(visits.band)), visits.band]
    assert np.log(chances).sum() == pytest.approx(later.sum(), rel=1e-5)


def test_each_patients_future_starts_at_their_own_step(world, patients, priced):
    policy = tw.by_band(world, WISHES, 3)
    mean, variance = np.transpose([mean_and_variance(policy, world, each) for each in patients])
    assert tw.advise(policy, world, priced, patients).expected.to_numpy() == pytest.approx(mean)
    split = tw.variance_split(policy, world, priced, patients)
    assert split.total.to_numpy() == pytest.approx(variance)
    for paths in (False, True):
        told = tw.forecast(policy, world, priced, patients, rollouts=20_000, paths=paths)
        assert (abs(told.table.expected - mean) < 4 * np.sqrt(variance / 20_000)).all()


def test_graphs_lotteries_and_simulated_rules_agree_for_newcomers(world, patients, priced):
    policy = tw.by_band(world, WISHES, 4)
    odds = np.eye(2)[[0, 1, 0, 0], None].repeat(3, axis=1)
    lottery = replace(tw.at_random(world, 4), odds=odds)
    function = tw.from_function(world, lambda visit: WISHES[visit.outcome], 4)
    newcomers = patients[:2].until(0)
    expected = np.mean([mean_and_variance(policy, world, each)[0] for each in newcomers])
    *exact, simulated = values([policy, lottery, function], world, priced, newcomers)[:, 0]
    assert exact == pytest.approx([expected] * 2)
    assert simulated == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize("kind", [{}, {"hidden": True}, {"mixed": True}])
def test_flows_match_simulated_patients(kind):
    world = in_periods(tw.random_world(2, 3, 2, seed=4, **kind))
    cohort = tw.simulate(world, 20_000, 5, prescriber=lambda _, band, *__: band % 2, seed=0).cohort
    policy = tw.by_band(world, WISHES, 5)
    on_second = cohort.treatment.reshape(-1, 5).mean(axis=0)
    assert tw.flows(policy, world).share[:, 1] == pytest.approx(on_second, abs=0.015)


def test_a_belief_rule_reads_new_visits_as_it_would_a_record(world, patients, priced):
    seen = []
    rule = tw.belief_threshold(
        world, "state 3", 0.3, below="treatment 1", above="treatment 2", horizon=2
    )
    rule = replace(
        rule, wish=lambda belief: seen.append(belief.copy()) or np.zeros(len(belief), int)
    )
    record = patients[2]
    now = record.last_visit[0]
    band = tw.forecast(rule, world, priced, record, rollouts=1, paths=True).paths.band[0, 0, 0]
    longer = tw.Cohort.from_arrays(
        [[*record.outcome[: now + 1], band]],
        [[*record.treatment[:now], 0, 0]],
        states=world.bands,
        treatments=world.treatments,
    )
    assert seen[1] == pytest.approx(condition(world, longer).belief[0])


def test_periods_survive_saving_and_pooling(world, priced):
    policy = tw.Policy.from_json(replace(tw.fixed(world, "treatment 1", 4), model=world).to_json())
    for copy in (tw.Draws.from_dataset(world.to_dataset()), policy.model):
        assert copy.breaks == (1, 3)
        assert copy.timed_transition == pytest.approx(world.timed_transition)
    other = in_periods(tw.random_world(2, 3, 2, mixed=True, seed=5))
    pooled = tw.stack([world[[0, 0]], other], [0.5, 0.5])
    fixed = [tw.fixed(world, "treatment 1", 5)]
    apart = [values(fixed, as_classes(each), priced).item() for each in (world, other)]
    assert sorted(values(fixed, pooled, priced)[0]) == pytest.approx(sorted(apart))
    with pytest.raises(tw.InputError, match="periods"):
        tw.stack([world, replace(world, breaks=(1, 2))], [0.5, 0.5])


def test_a_derived_treatment_has_its_effect_in_every_period(world):
    derived = tw.with_derived_treatment(world, "new", base="treatment 2", factor=0.75)
    expected = 0.75 * world.period_transition[:, :, :, 1] + [0.25, 0, 0]
    assert derived.period_transition[:, :, :, 2] == pytest.approx(expected)
