import os
import uuid
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

# The test models are tiny, so interpreting them is far quicker than compiling them. The examples
# run in processes of their own, with PyTensor's defaults.
os.environ["PYTENSOR_FLAGS"] = "mode=FAST_COMPILE,cxx="

settings.register_profile(
    "seeded",
    derandomize="PMDEPTH_SEED" not in os.environ,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("PMDEPTH_EXAMPLES", 40)),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """Real inputs, kept beside the checkout because not all may be redistributed.

    A clone with no ../shared skips the tests that need them. Where there is one, none may skip.
    """
    beside = Path(__file__).resolve().parents[2] / "shared"
    if not beside.exists():
        pytest.skip(f"{beside} is absent")
    folder = beside / "data"
    if not folder.is_dir():
        pytest.fail(f"{beside} exists, but has no folder named data")
    return folder


@pytest.fixture
def rng():
    return np.random.default_rng(int(os.environ.get("PMDEPTH_SEED", 20130)))


@pytest.fixture(scope="session")
def postgres():
    """A connection to the server that PMDEPTH_POSTGRES names. If it is set, one must answer."""
    if "PMDEPTH_POSTGRES" not in os.environ:
        pytest.skip("PMDEPTH_POSTGRES does not name a PostgreSQL server")
    import psycopg

    address = os.environ["PMDEPTH_POSTGRES"]
    with psycopg.connect(address, autocommit=True, connect_timeout=10) as connection:
        yield connection


@pytest.fixture(scope="session")
def mysql():
    """A connection to a new database on the server whose socket PMDEPTH_MYSQL names."""
    if "PMDEPTH_MYSQL" not in os.environ:
        pytest.skip("PMDEPTH_MYSQL does not name the socket of a MySQL server")
    import pymysql

    address, name = os.environ["PMDEPTH_MYSQL"], f"test_{uuid.uuid4().hex}"
    with pymysql.connect(unix_socket=address, user="root", autocommit=True) as connection:
        connection.query(f"CREATE DATABASE {name}")
        connection.select_db(name)
        yield connection
        connection.query(f"DROP DATABASE {name}")
