"""One throwaway server, reachable only through a socket in its own folder."""

import os
import pwd
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from .installation import Installation

_FAULT = re.compile(r"^.*(terminated by signal|PANIC:|TRAP:|runtime error:"
                    r"|ERROR: AddressSanitizer)", re.MULTILINE)


def _server_account() -> dict[str, Any]:
    """The server refuses to run as root."""
    if os.geteuid() != 0:
        return {}
    try:
        account = pwd.getpwnam("postgres")
    except KeyError:
        account = pwd.getpwnam("nobody")
    return {"user": account.pw_uid, "group": account.pw_gid,
            "extra_groups": []}


class Server:
    """As a context manager: initialised and started, then removed."""

    def __init__(self, installation: Installation, **settings: object) -> None:
        self.installation = installation
        self.settings = settings
        self.folder = Path(tempfile.mkdtemp(prefix="schemaevo-server-"))
        self.data = self.folder / "data"
        self.log = self.folder / "server.log"
        self._account = _server_account()
        if self._account:
            os.chown(self.folder, self._account["user"], -1)

    def __enter__(self) -> "Server":
        try:
            self.init()
            self.start()
        except BaseException:
            self.remove()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()

    @property
    def env(self) -> dict[str, str]:
        """An environment in which client programs reach only this server."""
        env = {name: value for name, value in os.environ.items()
               if not name.startswith("PG") or name == "PG_CONFIG"}
        bindir = self.installation.bindir
        env.update(
            PGHOST=str(self.folder), PGPORT="5432", PGUSER="postgres",
            PGDATABASE="postgres", STAGED_BINDIR=str(bindir),
            PATH=f"{bindir}{os.pathsep}{env['PATH']}",
        )
        return env

    def conninfo(self, database: str = "postgres",
                 user: str = "postgres") -> str:
        return f"host={self.folder} port=5432 dbname={database} user={user}"

    def run(self, *command: object, check: bool = True,
            **options: Any) -> subprocess.CompletedProcess[str]:
        """Run a client program; a failure raises with what it printed."""
        options.setdefault("env", self.env)
        result = subprocess.run([str(word) for word in command], text=True,
                                capture_output=True, **options)
        if check and result.returncode != 0:
            raise RuntimeError(
                f"{command[0]} failed:\n{result.stdout}{result.stderr}")
        return result

    def run_as_server(self, *command: object,
                      check: bool = True) -> subprocess.CompletedProcess[str]:
        """Run a program that touches the data directory."""
        env = {**self.env, **self.installation.server_env}
        return self.run(*command, check=check, cwd=self.folder, env=env,
                        **self._account)

    def faults(self) -> str:
        """The log from its first crash or sanitizer report, if it has one."""
        log = self.log.read_text(errors="replace")
        found = _FAULT.search(log)
        return log[found.start():][:8000] if found else ""

    def sql(self, script: str, database: str = "postgres",
            user: str = "postgres") -> str:
        """Run a script through psql and return its rows, unaligned."""
        return self.run(
            "psql", "-XqAt", "-v", "ON_ERROR_STOP=1", "-v",
            "VERBOSITY=verbose", self.conninfo(database, user), input=script,
        ).stdout.strip()

    def init(self, encoding: str = "UTF8") -> None:
        self.run_as_server("initdb", "-D", self.data, "-U", "postgres", "-A",
                           "trust", "-E", encoding, "--locale=C", "--no-sync")
        self.configure()

    def configure(self, **changed: object) -> None:
        """Write the settings; they take effect at the next start."""
        self.settings.update(changed)
        settings = {"listen_addresses": "", "port": 5432, "fsync": "off",
                    "unix_socket_directories": self.folder, **self.settings}
        with open(self.data / "postgresql.conf", "a") as conf:
            for name, value in settings.items():
                conf.write(f"{name} = '{value}'\n")

    def start(self) -> None:
        self.run_as_server("pg_ctl", "start", "-w", "-D", self.data, "-l",
                           self.log)

    def stop(self, mode: str = "fast") -> None:
        self.run_as_server("pg_ctl", "stop", "-w", "-D", self.data, "-m", mode)

    def remove(self) -> None:
        self.run_as_server("pg_ctl", "stop", "-w", "-D", self.data, "-m",
                           "immediate", check=False)
        shutil.rmtree(self.folder, ignore_errors=True)
