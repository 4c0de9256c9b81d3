"""Which treatment, for whom, and how sure can we be?

Each name below is imported on first use, so ``import treatwise`` loads neither PyMC nor Numba.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

_MODULE_OF = {
    "Analysis": "studies.analysis",
    "Cohort": "core.cohort",
    "CurveSubtypes": "inference.subtypes",
    "Draws": "core.draws",
    "GaussianSmoother": "inference.smoothing",
    "InputError": "core.errors",
    "Pomdp": "robust.pomdp",
    "Rewards": "core.rewards",
    "Settings": "studies.decision",
    "SimulationStudy": "studies.runner",
    "SparseAutoencoder": "inference.autoencoder",
    "Trajectories": "inference.trajectories",
    "advise": "robust.advice",
    "analyze": "results",
    "at_random": "robust.rules",
    "belief_threshold": "robust.rules",
    "decide": "studies.decision",
    "dirichlet_quantiles": "robust.quantiles",
    "forecast": "robust.forecasting",
    "from_function": "robust.rules",
    "load": "studies.saving",
    "load_subtypes": "studies.subtypes_model",
    "observed_practice": "robust.rules",
    "parse_pomdp": "robust.pomdp_reader",
    "random_world": "core.simulation",
    "read_pomdp": "robust.pomdp_reader",
    "simulate": "core.simulation",
    "simulate_trajectories": "inference.trajectory_simulation",
    "solve": "robust.solving",
    "subtypes": "subtyping",
    "write_policy": "robust.pomdp_writer",
    "write_pomdp": "robust.pomdp_writer",
}
__all__ = sorted(_MODULE_OF)

# The same table, for editors and type checkers.
if TYPE_CHECKING:
    from treatwise.core.cohort import Cohort as Cohort
    from treatwise.core.draws import Draws as Draws
    from treatwise.core.errors import InputError as InputError
    from treatwise.core.rewards import Rewards as Rewards
    from treatwise.core.simulation import random_world as random_world
    from treatwise.core.simulation import simulate as simulate
    from treatwise.inference.autoencoder import SparseAutoencoder as SparseAutoencoder
    from treatwise.inference.smoothing import GaussianSmoother as GaussianSmoother
    from treatwise.inference.subtypes import CurveSubtypes as CurveSubtypes
    from treatwise.inference.trajectories import Trajectories as Trajectories
    from treatwise.inference.trajectory_simulation import (
        simulate_trajectories as simulate_trajectories,
    )
    from treatwise.results import analyze as analyze
    from treatwise.robust.advice import advise as advise
    from treatwise.robust.forecasting import forecast as forecast
    from treatwise.robust.pomdp import Pomdp as Pomdp
    from treatwise.robust.pomdp_reader import parse_pomdp as parse_pomdp
    from treatwise.robust.pomdp_reader import read_pomdp as read_pomdp
    from treatwise.robust.pomdp_writer import write_policy as write_policy
    from treatwise.robust.pomdp_writer import write_pomdp as write_pomdp
    from treatwise.robust.quantiles import dirichlet_quantiles as dirichlet_quantiles
    from treatwise.robust.rules import at_random as at_random
    from treatwise.robust.rules import belief_threshold as belief_threshold
    from treatwise.robust.rules import from_function as from_function
    from treatwise.robust.rules import observed_practice as observed_practice
    from treatwise.robust.solving import solve as solve
    from treatwise.studies.analysis import Analysis as Analysis
    from treatwise.studies.decision import Settings as Settings
    from treatwise.studies.decision import decide as decide
    from treatwise.studies.runner import SimulationStudy as SimulationStudy
    from treatwise.studies.saving import load as load
    from treatwise.studies.subtypes_model import load_subtypes as load_subtypes
    from treatwise.subtyping import subtypes as subtypes


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'treatwise' has no attribute {name!r}")
    return getattr(import_module(f"treatwise.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
