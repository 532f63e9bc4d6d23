"""A real PostgreSQL server with logical replication, driven through `psql`."""

import json
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from stack.process import Process, free_ports
from stack.waiting import PATIENCE_SECONDS

USER = DATABASE = "postgres"

_SETTINGS = {
    "listen_addresses": "127.0.0.1",
    "unix_socket_directories": "",
    "wal_level": "logical",
    "fsync": "off",
    "shared_buffers": "16MB",
    "timezone": "UTC",
}

_ACCESS = f"""\
host all,replication {USER} 127.0.0.1/32 trust
host all all 127.0.0.1/32 scram-sha-256
"""


class Postgres(Process):
    """A new cluster that asks all but `USER` for a password. It logs to `folder`."""

    def __init__(self, folder: Path, certificate_and_key: bytes | None = None) -> None:
        """With the PEM text of a certificate and its key, it also offers TLS."""
        (self.port,) = free_ports(1)
        # Not under `folder`, which the server's user may be unable to enter.
        self._data = tempfile.TemporaryDirectory(prefix="frazil-postgres-")
        as_owner = _give_away_if_root(self._data.name)
        data = ["-D", self._data.name]
        options = ["--auth=trust", "--no-sync", "--encoding=UTF8", "--locale=C", "-U", USER]
        _run([*as_owner, _program("initdb"), *data, *options])
        Path(self._data.name, "pg_hba.conf").write_text(_ACCESS)
        settings = [f"--{name}={value}" for name, value in _SETTINGS.items()]
        if certificate_and_key:
            pem = Path(self._data.name, "server.pem")
            pem.write_bytes(certificate_and_key)
            pem.chmod(0o600)
            shutil.chown(pem, pem.parent.stat().st_uid)
            settings += ["--ssl=on", f"--ssl_cert_file={pem}", f"--ssl_key_file={pem}"]
        self._command = [*as_owner, _program("postgres"), *data, f"--port={self.port}", *settings]
        super().__init__(self._command, folder / "postgres.log", _environment())

    def __exit__(self, *_: object) -> None:
        self.crash()
        self._data.cleanup()

    def crash(self) -> None:
        if self.exit_code is None:
            # Unlike after SIGKILL, the server ends its children and frees its shared memory.
            os.kill(self.pid, signal.SIGQUIT)
            self.await_exit()

    def start_again(self) -> None:
        super().__init__(self._command, self.log_path, _environment())
        self.await_log("ready to accept connections")

    def create_database(self, owner: str, password: str) -> None:
        """Creates a user, and a database of the same name."""
        self.execute(
            f"CREATE USER {owner} PASSWORD '{password}'; CREATE DATABASE {owner} OWNER {owner};"
        )

    def execute(self, script: str, database: str = DATABASE) -> str:
        """Runs statements, each in a transaction of its own unless they say otherwise."""
        self.await_log("ready to accept connections")
        address = f"postgresql://{USER}@127.0.0.1:{self.port}/{database}"
        options = ["--no-psqlrc", "--quiet", "--no-align", "--tuples-only", "--set=ON_ERROR_STOP=1"]
        return _run([_program("psql"), *options, address], script)

    def query(self, select: str, database: str = DATABASE) -> list[dict[str, Any]]:
        """The rows of a query, with values as PostgreSQL renders them in JSON."""
        lines = self.execute(f"SELECT to_jsonb(found) FROM ({select}) AS found;", database)
        return [json.loads(line) for line in lines.split("\n") if line]


def _program(name: str) -> str:
    """Debian keeps the server's programs off the PATH, in a folder for each major version."""
    packaged = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"))
    if found := packaged[-1] if packaged else shutil.which(name):
        return str(found)
    raise FileNotFoundError(f"{name} is missing: install the PostgreSQL server")


def _give_away_if_root(folder: str) -> list[str]:
    """PostgreSQL refuses to run as root. Returns the prefix that runs it as the folder's owner."""
    if os.geteuid() != 0:
        return []
    nobody = pwd.getpwnam("nobody")
    os.chown(folder, nobody.pw_uid, nobody.pw_gid)
    identity = [f"--reuid={nobody.pw_uid}", f"--regid={nobody.pw_gid}", "--clear-groups"]
    return ["setpriv", *identity, "env", f"--chdir={folder}"]


def _environment() -> dict[str, str]:
    """Free of the `PG*` variables, which could name another server, and of a translated log."""
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("PG")}
    return inherited | {"LC_ALL": "C", "PGCLIENTENCODING": "UTF8"}


def _run(command: list[str], stdin: str = "") -> str:
    done = subprocess.run(
        command,
        input=stdin,
        env=_environment(),
        capture_output=True,
        encoding="utf-8",
        timeout=PATIENCE_SECONDS,
    )
    if done.returncode != 0:
        raise ChildProcessError(f"{' '.join(command)} failed:\n{done.stderr}")
    return done.stdout
