import sqlite3

import duckdb
import pytest

from tests.export.engines import Database, OnnxRuntime

DIALECTS = ["duckdb", "sqlite", "postgres", "mysql"]


def connected(request):
    if request.param == "onnx":
        yield OnnxRuntime()
    elif request.param in ("postgres", "mysql"):
        yield Database(request.param, request.getfixturevalue(request.param))
    else:
        connection = (duckdb if request.param == "duckdb" else sqlite3).connect(":memory:")
        yield Database(request.param, connection)
        connection.close()


@pytest.fixture(params=DIALECTS)
def database(request):
    yield from connected(request)


@pytest.fixture(params=[*DIALECTS, "onnx"])
def engine(request):
    yield from connected(request)
