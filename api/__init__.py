"""Which treatment, for whom, and how sure can we be?

Each name below is imported on first use, so ``import treatwise`` loads neither PyMC nor Numba.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

_MODULE_OF = {
    "Analysis": "studies.analysis",
    "BaumWelch": "inference.baum_welch",
    "Cohort": "core.cohort",
    "CollaborativeEM": "inference.collaborative",
    "Constraint": "robust.intervals",
    "CurveSubtypes": "inference.subtypes",
    "DirichletPomdp": "robust.uncertain",
    "Draws": "core.draws",
    "Economics": "studies.economics",
    "GaussianSmoother": "inference.smoothing",
    "InputError": "core.errors",
    "IntervalPomdp": "robust.intervals",
    "LatentClassEM": "inference.latent_class",
    "Limits": "robust.clinical_limits",
    "Policy": "robust.policy",
    "Pomdp": "robust.pomdp",
    "Posterior": "bayes.posterior",
    "Prior": "bayes.prior",
    "Rewards": "core.rewards",
    "SampledPomdp": "robust.uncertain",
    "Settings": "studies.decision",
    "SimulationStudy": "studies.runner",
    "SparseAutoencoder": "inference.autoencoder",
    "Trajectories": "inference.trajectories",
    "advise": "robust.advice",
    "analyze": "results",
    "at_random": "robust.rules",
    "belief_threshold": "robust.rules",
    "best_sequence": "robust.planning",
    "by_band": "robust.graphs",
    "compare": "comparing",
    "decide": "studies.decision",
    "dirichlet_quantiles": "robust.quantiles",
    "evaluate": "robust.evaluation",
    "experiment": "experiments",
    "fine_tune": "inference.fine_tuning",
    "fixed": "robust.graphs",
    "flows": "robust.occupancy",
    "forecast": "robust.forecasting",
    "from_function": "robust.rules",
    "from_start": "robust.merging",
    "frontier": "robust.frontier",
    "improve": "robust.improvement",
    "load": "studies.saving",
    "load_subtypes": "studies.subtypes_model",
    "merged": "robust.merging",
    "most_likely_path": "inference.states",
    "observed_practice": "robust.rules",
    "outlook": "patient_pages",
    "parse_pomdp": "robust.pomdp_reader",
    "plan": "robust.planning",
    "plot_acceptability": "reports.economic_plots",
    "plot_belief": "reports.patient_plots",
    "plot_belief_triangle": "reports.policy_figures",
    "plot_best": "reports.value_plots",
    "plot_chains": "reports.model_plots",
    "plot_classes": "reports.patient_plots",
    "plot_course": "reports.patient_plots",
    "plot_evpi": "reports.economic_plots",
    "plot_fans": "reports.patient_plots",
    "plot_frontier": "reports.policy_figures",
    "plot_graph": "reports.policy_figures",
    "plot_history": "reports.patient_plots",
    "plot_information": "reports.economic_plots",
    "plot_outcomes": "reports.value_plots",
    "plot_plane": "reports.economic_plots",
    "plot_policy": "reports.policy_figures",
    "plot_strategies": "reports.value_plots",
    "plot_tornado": "reports.economic_plots",
    "plot_transitions": "reports.model_plots",
    "plot_uncertainty": "reports.value_plots",
    "random_world": "core.simulation",
    "read_pomdp": "robust.pomdp_reader",
    "sample": "bayes.sampling",
    "sequence": "robust.graphs",
    "simplest_rule": "robust.simplify",
    "simulate": "core.simulation",
    "simulate_trajectories": "inference.trajectory_simulation",
    "solve": "robust.solving",
    "solve_chance_constrained": "robust.robust_solving",
    "solve_intervals": "robust.robust_solving",
    "stack": "core.mixtures",
    "state_probabilities": "inference.states",
    "subtypes": "subtyping",
    "switch_at": "robust.graphs",
    "threshold": "robust.graphs",
    "variance_split": "studies.uncertainty",
    "with_derived_treatment": "core.effects",
    "with_periods": "inference.periods",
    "write_policy": "robust.pomdp_writer",
    "write_pomdp": "robust.pomdp_writer",
}
__all__ = sorted(_MODULE_OF)

# The same table, for editors and type checkers.
if TYPE_CHECKING:
    from treatwise.bayes.posterior import Posterior as Posterior
    from treatwise.bayes.prior import Prior as Prior
    from treatwise.bayes.sampling import sample as sample
    from treatwise.comparing import compare as compare
    from treatwise.core.cohort import Cohort as Cohort
    from treatwise.core.draws import Draws as Draws
    from treatwise.core.effects import with_derived_treatment as with_derived_treatment
    from treatwise.core.errors import InputError as InputError
    from treatwise.core.mixtures import stack as stack
    from treatwise.core.rewards import Rewards as Rewards
    from treatwise.core.simulation import random_world as random_world
    from treatwise.core.simulation import simulate as simulate
    from treatwise.experiments import experiment as experiment
    from treatwise.inference.autoencoder import SparseAutoencoder as SparseAutoencoder
    from treatwise.inference.baum_welch import BaumWelch as BaumWelch
    from treatwise.inference.collaborative import CollaborativeEM as CollaborativeEM
    from treatwise.inference.fine_tuning import fine_tune as fine_tune
    from treatwise.inference.latent_class import LatentClassEM as LatentClassEM
    from treatwise.inference.periods import with_periods as with_periods
    from treatwise.inference.smoothing import GaussianSmoother as GaussianSmoother
    from treatwise.inference.states import most_likely_path as most_likely_path
    from treatwise.inference.states import state_probabilities as state_probabilities
    from treatwise.inference.subtypes import CurveSubtypes as CurveSubtypes
    from treatwise.inference.trajectories import Trajectories as Trajectories
    from treatwise.inference.trajectory_simulation import (
        simulate_trajectories as simulate_trajectories,
    )
    from treatwise.patient_pages import outlook as outlook
    from treatwise.reports.economic_plots import plot_acceptability as plot_acceptability
    from treatwise.reports.economic_plots import plot_evpi as plot_evpi
    from treatwise.reports.economic_plots import plot_information as plot_information
    from treatwise.reports.economic_plots import plot_plane as plot_plane
    from treatwise.reports.economic_plots import plot_tornado as plot_tornado
    from treatwise.reports.model_plots import plot_chains as plot_chains
    from treatwise.reports.model_plots import plot_transitions as plot_transitions
    from treatwise.reports.patient_plots import plot_belief as plot_belief
    from treatwise.reports.patient_plots import plot_classes as plot_classes
    from treatwise.reports.patient_plots import plot_course as plot_course
    from treatwise.reports.patient_plots import plot_fans as plot_fans
    from treatwise.reports.patient_plots import plot_history as plot_history
    from treatwise.reports.policy_figures import plot_belief_triangle as plot_belief_triangle
    from treatwise.reports.policy_figures import plot_frontier as plot_frontier
    from treatwise.reports.policy_figures import plot_graph as plot_graph
    from treatwise.reports.policy_figures import plot_policy as plot_policy
    from treatwise.reports.value_plots import plot_best as plot_best
    from treatwise.reports.value_plots import plot_outcomes as plot_outcomes
    from treatwise.reports.value_plots import plot_strategies as plot_strategies
    from treatwise.reports.value_plots import plot_uncertainty as plot_uncertainty
    from treatwise.results import analyze as analyze
    from treatwise.robust.advice import advise as advise
    from treatwise.robust.clinical_limits import Limits as Limits
    from treatwise.robust.evaluation import evaluate as evaluate
    from treatwise.robust.forecasting import forecast as forecast
    from treatwise.robust.frontier import frontier as frontier
    from treatwise.robust.graphs import by_band as by_band
    from treatwise.robust.graphs import fixed as fixed
    from treatwise.robust.graphs import sequence as sequence
    from treatwise.robust.graphs import switch_at as switch_at
    from treatwise.robust.graphs import threshold as threshold
    from treatwise.robust.improvement import improve as improve
    from treatwise.robust.intervals import Constraint as Constraint
    from treatwise.robust.intervals import IntervalPomdp as IntervalPomdp
    from treatwise.robust.merging import from_start as from_start
    from treatwise.robust.merging import merged as merged
    from treatwise.robust.occupancy import flows as flows
    from treatwise.robust.planning import best_sequence as best_sequence
    from treatwise.robust.planning import plan as plan
    from treatwise.robust.policy import Policy as Policy
    from treatwise.robust.pomdp import Pomdp as Pomdp
    from treatwise.robust.pomdp_reader import parse_pomdp as parse_pomdp
    from treatwise.robust.pomdp_reader import read_pomdp as read_pomdp
    from treatwise.robust.pomdp_writer import write_policy as write_policy
    from treatwise.robust.pomdp_writer import write_pomdp as write_pomdp
    from treatwise.robust.quantiles import dirichlet_quantiles as dirichlet_quantiles
    from treatwise.robust.robust_solving import solve_chance_constrained as solve_chance_constrained
    from treatwise.robust.robust_solving import solve_intervals as solve_intervals
    from treatwise.robust.rules import at_random as at_random
    from treatwise.robust.rules import belief_threshold as belief_threshold
    from treatwise.robust.rules import from_function as from_function
    from treatwise.robust.rules import observed_practice as observed_practice
    from treatwise.robust.simplify import simplest_rule as simplest_rule
    from treatwise.robust.solving import solve as solve
    from treatwise.robust.uncertain import DirichletPomdp as DirichletPomdp
    from treatwise.robust.uncertain import SampledPomdp as SampledPomdp
    from treatwise.studies.analysis import Analysis as Analysis
    from treatwise.studies.decision import Settings as Settings
    from treatwise.studies.decision import decide as decide
    from treatwise.studies.economics import Economics as Economics
    from treatwise.studies.runner import SimulationStudy as SimulationStudy
    from treatwise.studies.saving import load as load
    from treatwise.studies.subtypes_model import load_subtypes as load_subtypes
    from treatwise.studies.uncertainty import variance_split as variance_split
    from treatwise.subtyping import subtypes as subtypes


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'treatwise' has no attribute {name!r}")
    return getattr(import_module(f"treatwise.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
