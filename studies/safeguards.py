"""Decide on a study's fit, with the further fits that dropout calls for."""

from collections.abc import Callable

from treatwise.core.cohort import Cohort
from treatwise.core.draws import Draws
from treatwise.core.dropout import dropouts, with_dropouts_in, worst_state
from treatwise.core.progress import working_on
from treatwise.core.study import Study
from treatwise.studies.decision import Decision, Settings, decide
from treatwise.studies.fitting import StudyFit, fit_study


def decide_safely(
    study: Study, cohort: Cohort, fit: StudyFit, refit: Callable[[Cohort], StudyFit]
) -> Decision:
    """`refit` fits the same models to the cohort with its dropouts in the worst state."""
    dropout = as_seen = None
    if study.states.missed_state is None and dropouts(cohort).any():
        dropout = refit(with_dropouts_in(cohort, worst_state(cohort, study.decision.utility))).draws
        as_seen = _with_one_class(cohort, study) if fit.draws.n_classes > 1 else None
    with working_on("Planning"):
        return decide(
            cohort,
            fit.draws,
            study.rewards(),
            Settings.of(study),
            pairings=fit.pairings,
            dropout=dropout,
            as_seen=as_seen,
        )


def _with_one_class(cohort: Cohort, study: Study) -> Draws:
    """Quick draws of the study's model with a single class."""
    simple = {"classes": 1, "breaks": (), "subtypes": None}
    changes = simple | {"sampler": "em", "draws": 50, "chains": 2}
    plain = study.model_copy(update={"model": study.model.model_copy(update=changes)})
    return fit_study(cohort, plain).draws
