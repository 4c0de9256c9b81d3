import numpy as np
import pytest
from scipy.optimize import linprog

from treatwise.robust.pruning import envelope, undominated


def best_lead(vector, rivals):
    """The most by which a vector beats all its rivals at one belief, by HiGHS."""
    n = len(vector)
    return -linprog(
        [*np.zeros(n), -1],
        A_ub=np.column_stack([rivals - vector, np.ones(len(rivals))]),
        b_ub=np.zeros(len(rivals)),
        A_eq=[[*np.ones(n), 0]],
        b_eq=[1],
        bounds=[(0, None)] * n + [(None, None)],
    ).fun


@pytest.mark.parametrize("seed", range(12))
def test_the_envelope_is_complete_and_minimal_by_a_general_lp_solver(seed):
    rng = np.random.default_rng(seed)
    shape = (40, 2 + seed // 2)
    # Small whole numbers tie on every face of the simplex.
    vectors = rng.integers(4, size=shape) * 0.1 if seed % 2 else rng.normal(size=shape)
    kept = envelope(vectors)
    for index, vector in enumerate(vectors):
        rivals = vectors[kept[kept != index]]
        if len(rivals):
            assert (best_lead(vector, rivals) > 1e-8) == (index in kept)


def test_a_flat_vector_leaves_the_envelope_but_is_not_dominated():
    vectors = np.array([[3.5, 0.5], [0.5, 3.5], [1.4, 1.4]])
    assert list(envelope(vectors)) == [0, 1]
    assert list(undominated(vectors)) == [0, 1, 2]


@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
def test_every_tangent_of_a_sphere_is_kept_in_any_units(scale):
    tangents = np.random.default_rng(0).random((300, 4))
    tangents /= np.linalg.norm(tangents, axis=1, keepdims=True)
    mixtures = (tangents[1:] + tangents[:-1]) / 2
    assert list(envelope(scale * np.vstack([tangents, mixtures]))) == list(range(300))


def test_a_catastrophic_state_does_not_hide_small_differences_elsewhere():
    vectors = np.array([[1, 0, -1e12], [0, 1, -1e12], [0.51, 0.51, -1e12], [0.4, 0.4, -1e12]])
    assert list(envelope(vectors)) == [0, 1, 2]


def test_equal_vectors_leave_one():
    assert list(envelope(np.zeros((3, 2)))) == list(undominated(np.zeros((3, 2)))) == [0]


@pytest.mark.parametrize("seed", range(5))
def test_dominance_equals_comparing_every_pair(seed):
    vectors = np.random.default_rng(seed).integers(5, size=(60, 4)).astype(float)
    covers = (vectors[:, None] >= vectors).all(axis=-1)
    beaten = (covers & ~covers.T) | np.triu(covers, 1)
    assert list(undominated(vectors)) == list(np.flatnonzero(~beaten.any(axis=0)))
