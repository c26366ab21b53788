import gc
import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from tests import servers

# The test models are tiny, so interpreting them is far quicker than compiling them. The examples
# run in processes of their own, with PyTensor's defaults. Recording where each node of a graph was
# made would take a twentieth of the time.
os.environ["PYTENSOR_FLAGS"] = "mode=FAST_COMPILE,cxx=,traceback__limit=0"

settings.register_profile(
    "seeded",
    derandomize="PMDEPTH_SEED" not in os.environ,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("PMDEPTH_EXAMPLES", 40)),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_collection_finish():
    # The imported libraries hold millions of objects, which every full collection would visit.
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(scope="session")
def shared():
    """Real inputs, kept beside the checkout because not all may be redistributed.

    A clone with no ../shared skips the tests that need them. Where there is one, none may skip.
    """
    beside = Path(__file__).resolve().parents[2] / "shared"
    if not beside.exists():
        pytest.skip("These real posteriors are not in the repository; see docs/contributing.md.")
    folder = beside / "data"
    if not folder.is_dir():
        pytest.fail(f"{beside} exists, but has no folder named data")
    return folder


@pytest.fixture
def rng():
    return np.random.default_rng(int(os.environ.get("PMDEPTH_SEED", 20130)))


@pytest.fixture(scope="session")
def postgres():
    with servers.postgres() as connection:
        yield connection


@pytest.fixture(scope="session")
def mysql():
    with servers.mysql() as connection:
        yield connection
