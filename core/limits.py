"""The largest inputs that treatwise accepts. Each is checked before memory is set aside for it."""

from dataclasses import dataclass
from typing import SupportsFloat

from treatwise.core.errors import InputError


@dataclass(frozen=True)
class Limit:
    most: int
    of: str

    def check(self, size: SupportsFloat, cause: str, remedy: str) -> None:
        """Refuse a `size` past the limit. `cause` reads on into the size: "visits.csv has"."""
        if (size := float(size)) > self.most:
            shown = f"{size:,.0f}" if size < 1e15 else f"{size:.2g}"
            raise InputError(
                f"{cause} {shown} {self.of}, but the limit is {self.most:,}. {remedy}".strip()
            )


PATIENTS = Limit(10_000_000, "patients")
IDENTIFIER = Limit(200, "characters in an identifier")
RECORD_STEPS = Limit(20_000, "steps in one record")
COHORT_STEPS = Limit(200_000_000, "steps in all")
# A cohort keeps states and treatments in one signed byte each.
STATES = Limit(100, "states")
TREATMENTS = Limit(100, "treatments")
TIMED_TREATMENTS = Limit(127, "treatments times periods")
LEVELS = Limit(1_000, "levels")
CLASSES = Limit(50, "classes")
HORIZON = Limit(5_000, "steps ahead")
DRAWS = Limit(100_000, "draws per chain")
CHAINS = Limit(64, "chains")
POSTERIOR = Limit(300_000_000, "transition probabilities over all its draws")
PLAN = Limit(5_000_000, "moves to weigh")
POMDP_BYTES = Limit(100_000_000, "bytes")
POMDP_ITEMS = Limit(10_000, "items")
POMDP_CELLS = Limit(50_000_000, "probabilities")
POMDP_WRITES = Limit(1_000_000_000, "assignments to cells")
POMDP_PLAN_CELLS = Limit(50_000_000, "values over its steps, states and treatments")
EXACT_VECTORS = Limit(50_000, "vectors")
USUAL_DRAWS, USUAL_CHAINS = 500, 4
AUTO_CLASSES = 10
"""The most classes that "auto" tries, unless told otherwise."""


def check_plan_size(horizon: int, n_treatments: int, n_states: int) -> None:
    """A policy's graph grows with all three, which may each be within their own limit."""
    PLAN.check(
        horizon * n_treatments * n_states**2,
        f"With horizon {horizon:,}, treatments {n_treatments} and states {n_states}, the plan has",
        "Use a shorter `horizon`, a longer `step`, or fewer states.",
    )
