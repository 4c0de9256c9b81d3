"""The experiments of Gong (2019) and Marivate et al. (2014), by name."""

from collections.abc import Callable

from treatwise.studies import (
    experiment_hiv,
    experiment_learning,
    experiment_policies,
    experiment_robust,
)
from treatwise.studies.runner import SimulationStudy

STUDIES: dict[str, Callable[[bool, int], SimulationStudy]] = {
    "learning": experiment_learning.study,
    "policies": experiment_policies.study,
    "instances": experiment_robust.instances,
    "types": experiment_robust.patient_types,
    "hiv": experiment_hiv.study,
}
"""Each takes whether to be quick, and a seed."""
