"""Private database servers for the tests of the SQL export.

Each keeps its files in a new folder, and listens only on a socket there.
"""

import getpass
import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest


def program(name, cure):
    """Return the path of a program, or skip the test. In CI nothing may be missing."""
    # Debian keeps the servers' programs off PATH.
    more = ["/usr/sbin", *map(str, Path("/usr/lib/postgresql").glob("*/bin"))]
    found = shutil.which(name, path=os.pathsep.join([os.environ["PATH"], *more]))
    if found is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed. {cure}")
    return found


@contextmanager
def _server(commands, pid_file, stop, user=None):
    """Yield a folder in which the commands, which wait until it answers, have started a server."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        if user is not None:
            shutil.chown(folder, user)
        for command in commands:
            subprocess.run(
                [str(x).format(folder) for x in command], cwd=folder, user=user, check=True
            )
        try:
            yield folder
        finally:
            os.kill(int(Path(folder, pid_file).read_text().split()[0]), stop)


@contextmanager
def postgres():
    import psycopg

    initdb = Path(program("initdb", "Install PostgreSQL to test its queries.")).resolve()
    create = [initdb, *"-D data -U postgres -A trust -E UTF8 --no-locale --no-sync".split()]
    start = [initdb.with_name("pg_ctl"), *"start -w -t 300 -D data -l log -o".split()]
    start.append("-c listen_addresses= -k {} -F")
    owner = "postgres" if getpass.getuser() == "root" else None  # It refuses to run as root.
    with (
        _server([create, start], "data/postmaster.pid", signal.SIGQUIT, owner) as folder,
        psycopg.connect(host=folder, user="postgres", autocommit=True) as connection,
    ):
        yield connection


@contextmanager
def mysql():
    import pymysql

    mysqld = program("mysqld", "Put a MySQL server on PATH to test its queries.")
    if "MariaDB" in subprocess.check_output([mysqld, "--version"], text=True):
        pytest.skip("mysqld is MariaDB's, which lacks the lateral subqueries of MySQL.")
    options = f"""--no-defaults --user={getpass.getuser()} --skip-networking --mysqlx=OFF
        --skip-log-bin --performance-schema=OFF --innodb-flush-log-at-trx-commit=0""".split()
    paths = ["--datadir={}/data", "--tmpdir={}", "--socket={}/socket", "--pid-file={}/pid"]
    commands = [[mysqld, *options, *paths, x] for x in ("--initialize-insecure", "--daemonize")]
    with (
        _server(commands, "pid", signal.SIGKILL) as folder,
        pymysql.connect(unix_socket=f"{folder}/socket", user="root", autocommit=True) as connection,
    ):
        connection.query("CREATE DATABASE test")
        connection.select_db("test")
        yield connection
