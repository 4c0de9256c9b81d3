import os
from pathlib import Path

import pytest

# Tests run one process per core, so each keeps to one thread.
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ.setdefault(variable, "1")


@pytest.fixture(scope="session")
def shared():
    """The folder of public trials and models, which is kept outside the project."""
    folder = Path(os.environ.get("TREATWISE_SHARED", Path(__file__).parents[2] / "shared"))
    if not (folder / "data").is_dir():
        pytest.skip("the public test files are absent; set TREATWISE_SHARED to their folder")
    return folder
