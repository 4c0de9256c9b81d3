import itertools
from dataclasses import replace

import numpy as np
import pytest
from hmmlearn.hmm import CategoricalHMM
from scipy import stats

from treatwise.core.cohort import Cohort
from treatwise.core.conditioning import condition, log_score, memberships
from treatwise.core.errors import InputError
from treatwise.core.events import Events, sample_records
from treatwise.core.filtering import Mixture, filter_records, no_counts, smooth_records
from treatwise.core.mixtures import as_classes, stack
from treatwise.core.records import Records
from treatwise.core.simulation import random_world, simulate


def path_probabilities(start, transition, emission, outcomes, treatments):
    """The joint probability of the record and each path of states, by brute force."""
    return {
        path: start[path[0]]
        * transition[treatments[: len(path) - 1], path[:-1], path[1:]].prod()
        * np.prod([emission[s, o] for s, o in zip(path, outcomes, strict=True) if o >= 0])
        for path in itertools.product(range(len(start)), repeat=len(outcomes))
    }


def ragged_cohort(world, n_patients, seed):
    cohort = simulate(world, n_patients, 5, switching=0.5, missed=0.3, seed=seed).cohort
    cohort.outcome[cohort.offsets[:6]] = -1
    return cohort.until(np.random.default_rng(seed).integers(5, size=n_patients))


@pytest.mark.parametrize("hidden", [False, True])
def test_conditioning_equals_the_sum_over_all_paths(hidden):
    world = random_world(2, 3, 2, n_features=2, hidden=hidden, seed=1)
    cohort = ragged_cohort(world, 90, seed=2)
    cohort.covariates.numeric[::3, 0] = np.nan
    beliefs = condition(world, cohort)

    for number in range(len(cohort)):
        patient = cohort[number].until(cohort.last_visit[number])
        joint = np.zeros((2, 3))
        for k in range(2):
            parameters = world.start[0, k], world.transition[0, k], world.band_probability[0, k]
            densities = stats.norm.pdf(patient.covariates.numeric, world.feature_mean[0, k])
            for path, p in path_probabilities(
                *parameters, patient.outcome, patient.treatment
            ).items():
                joint[k, path[-1]] += world.weight[0, k] * np.nanprod(densities) * p
        assert beliefs.log_likelihood[0, number] == pytest.approx(np.log(joint.sum()), abs=1e-10)
        np.testing.assert_allclose(beliefs.belief[0, number], joint / joint.sum(), atol=1e-12)


@pytest.fixture
def mixed_case():
    world = random_world(2, 3, 2, hidden=True, mixed=True, seed=3)
    rng = np.random.default_rng(4)
    world = replace(world, emission=rng.dirichlet(np.ones(3), size=(1, 2, 3)))
    records = Records.of(ragged_cohort(world, 70, seed=5), whole=True)
    mixture = Mixture(np.zeros(70, np.int64), rng.dirichlet(np.ones(2), size=70))
    return records, records.bases(world), mixture


def test_expected_counts_are_the_likelihoods_log_derivatives(mixed_case):
    records, bases, mixture = mixed_case

    def smooth(bases, mixture):
        return smooth_records(records.stretches.lanes, bases, mixture, np.ones((1, 70)))

    result = smooth(bases, mixture)
    for name, array in bases._asdict().items():
        for cell in np.ndindex(array.shape):
            nudged = array.copy()
            nudged[cell] *= np.exp(1e-6)
            change = smooth(bases._replace(**{name: nudged}), mixture).log_likelihood
            slope = (change - result.log_likelihood).sum() / 1e-6
            assert getattr(result.counts, name)[cell] == pytest.approx(slope, abs=1e-3)
    nudged = mixture._replace(shares=mixture.shares * [np.exp(1e-6), 1])
    slopes = (smooth(bases, nudged).log_likelihood - result.log_likelihood)[0] / 1e-6
    np.testing.assert_allclose(result.usage[:, 0], slopes, atol=1e-4)


def test_sampled_counts_average_to_the_expected_ones(mixed_case):
    records, bases, mixture = mixed_case
    lanes, rng = records.stretches.lanes, np.random.default_rng(0)
    expected = smooth_records(lanes, bases, mixture, np.ones((1, 70)))
    samples = [Events.of(lanes, mixture, bases, no_counts(bases)) for _ in range(3000)]
    log_likelihoods = [sample_records(events, rng) for events in samples]

    drawn = zip(*([*events.counts, events.usage] for events in samples), strict=True)
    for values, mean in zip(drawn, [*expected.counts, expected.usage], strict=True):
        error = np.sqrt((np.var(values, axis=0) + 1e-3) / len(samples))
        assert (np.abs(np.mean(values, axis=0) - mean) < 4.5 * error).all()
    assert log_likelihoods[0] == pytest.approx(expected.log_likelihood.sum())


def test_offered_shares_are_taken_up_by_their_likelihood_given_the_path():
    world = random_world(2, 3, 2, mixed=True, seed=2)
    records = Records.of(simulate(world, 70, 300, switching=0.2, seed=2).cohort, whole=True)
    lanes, bases, rng = records.stretches.lanes, records.bases(world), np.random.default_rng(0)
    held, offered = (Mixture(np.zeros(70, int), rng.dirichlet([1, 1], 70)) for _ in range(2))
    before, after = (filter_records(lanes, bases, each)[0][0] for each in (held, offered))
    events = Events.of(lanes, held._replace(shares=held.shares.copy()), bases, no_counts(bases))
    generous = rng.random(70) < 0.5
    events.offered[:], events.hurdle[:] = offered.shares, after - before + 1e-6 * (0.5 - generous)

    sample_records(events, rng)

    expected = np.where(generous[:, None], offered.shares, held.shares)
    np.testing.assert_array_equal(events.mixture.shares, expected)


def test_a_record_of_ten_thousand_steps_matches_hmmlearn():
    world = random_world(1, 3, 1, hidden=True, seed=0)
    cohort = simulate(world, 1, 10_000, seed=0).cohort
    peer = CategoricalHMM(3)
    peer.startprob_, peer.transmat_ = world.start[0, 0], world.transition[0, 0, 0]
    peer.emissionprob_ = world.emission[0, 0]
    symbols = cohort.outcome[:, None].astype(int)

    records = Records.of(cohort, whole=True)
    lanes, bases = records.stretches.lanes, records.bases(world)
    result = smooth_records(lanes, bases, records.one_basis, np.ones((1, 1)), keep_steps=True)

    assert result.log_likelihood.item() == pytest.approx(peer.score(symbols), rel=1e-12)
    smoothed = records.stretches.by_step(result.smoothed)
    np.testing.assert_allclose(smoothed, peer.predict_proba(symbols), atol=1e-9)


def test_the_first_state_informs_the_class():
    world = replace(
        random_world(2, 2, 1, seed=0),
        weight=np.array([[0.5, 0.5]]),
        start=np.array([[[0.9, 0.1], [0.2, 0.8]]]),
    )
    patient = Cohort.from_arrays([[0]], states=world.states, treatments=world.treatments)
    np.testing.assert_allclose(memberships(world, patient), [[9 / 11, 2 / 11]])


def test_an_impossible_record_is_refused_by_name():
    world = replace(random_world(1, 2, 1, seed=0), transition=np.eye(2)[None, None, None])
    cohort = Cohort.from_arrays([[0, 0], [0, 1]], states=world.states, treatments=world.treatments)
    with pytest.raises(InputError, match="Patient 2"):
        condition(world, cohort)


@pytest.mark.parametrize("pull", [0.0, 2.0])
def test_types_reproduce_the_mixed_membership_likelihood(pull):
    world = random_world(3, 3, 1, mixed=True, likeness=2.0, seed=6)
    world = replace(world, pull=np.array([pull]))
    cohort = simulate(world, 300, 8, seed=7).cohort
    sampled = simulate(world, 5000, 1, seed=8).membership
    paths = cohort.outcome.reshape(300, 8)
    starts = sampled @ world.start[0][:, paths[:, 0]]
    moves = np.einsum(
        "mk,kpt->mpt", sampled, world.transition[0, :, 0][:, paths[:, :-1], paths[:, 1:]]
    )
    expected = np.log((starts * moves.prod(axis=2)).mean(axis=0) / starts.mean(axis=0))

    assert np.abs(log_score(world, cohort)[0] - expected).mean() < 0.05
    assert np.abs(log_score(as_classes(world, 200), cohort)[0] - expected).mean() < 0.02
    types = as_classes(world)
    np.testing.assert_allclose(types.weight[0] @ types.blend[0], world.weight[0], atol=1e-3)


def test_stacking_changes_no_models_predictions():
    models = [
        random_world(1, 3, 2, seed=0),
        random_world(3, 3, 2, hidden=True, seed=1),
        random_world(2, 3, 2, mixed=True, seed=2),
    ]
    cohort = simulate(models[0], 20, 4, missed=0.2, seed=0).cohort
    pooled = stack([model[np.zeros(10, int)] for model in models], [0.5, 0.3, 0.2])

    scores = log_score(pooled, cohort)
    matches = [np.isclose(scores, log_score(model, cohort)).all(axis=1).sum() for model in models]
    assert matches == [5, 3, 2]
