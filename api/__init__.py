"""Which treatment, for whom, and how sure can we be?

Each name below is imported on first use, so ``import treatwise`` loads neither PyMC nor Numba.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

_MODULE_OF = {
    "Cohort": "core.cohort",
    "Draws": "core.draws",
    "InputError": "core.errors",
    "Rewards": "core.rewards",
    "SimulationStudy": "studies.runner",
    "random_world": "core.simulation",
    "simulate": "core.simulation",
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
    from treatwise.studies.runner import SimulationStudy as SimulationStudy


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'treatwise' has no attribute {name!r}")
    return getattr(import_module(f"treatwise.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
