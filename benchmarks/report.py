"""CPU time and size of the report on W3 with costs, and of one patient's page.

    python benchmarks/report.py

The fit, the plan, the checks and the advice are made first, since other outputs need them too.
"""

import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits
from workloads import mdp_cohort

import treatwise as tw
from treatwise.core.study import Study


def study_in(folder: Path) -> Study:
    cohort = mdp_cohort()
    patient, month = np.indices(cohort.states.shape).reshape(2, -1)
    given = np.column_stack([cohort.actions, cohort.actions[:, -1]])
    features = pd.DataFrame(cohort.features[patient]).add_prefix("x")
    visits = features.assign(
        id=patient, month=month, band=cohort.states.ravel(), drug=given.ravel()
    )
    visits.to_parquet(folder / "visits.parquet")
    columns = {"patient": "id", "time": "month", "outcome": "band", "treatment": "drug"}
    return Study.checked(
        {
            "folder": folder,
            "data": {"file": "visits.parquet", "covariates": list(features), **columns},
            "states": {"names": list(range(10))},
            "model": {"classes": 3, "cores": 1},
            "decision": {
                "horizon": 24,
                "steps_per_year": 12,
                "utility": np.linspace(0.95, 0.3, 10).round(2).tolist(),
                "cost": {str(drug): 50 + 30 * drug for drug in range(10)},
                "willingness_to_pay": 50_000,
            },
        }
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        analysis = tw.analyze(study_in(Path(folder)), quiet=True)
    analysis.summary()
    print(f"{len(analysis.patients):,} patients advised")
    pages = {
        "report, with its imports": lambda: analysis.report,
        "patient page": lambda: tw.outlook(analysis, analysis.cohort[0]).report,
    }
    for name, make in pages.items():
        began = time.process_time()
        size = len(make().encode())
        print(f"{name}: {time.process_time() - began:.2f} CPU s, {size / 1000:.0f} kB")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
