"""Asks git, in the background, for a script's commit and whether its tree has been changed.

A repository's configuration can name programs for git to run. None of them is run here, and
nothing is written.
"""

import _thread
import atexit
import contextlib
import os
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from gpulog.format.provenance import Facts

PATIENCE = 2  # seconds from the question, for which closing a logger waits for the answer
_TIME_LIMIT = 120  # seconds for one call of git
_SETTINGS = ["core.fsmonitor=", f"core.hooksPath={os.devnull}", "core.preloadIndex=false"]
_NO_FILTER = ["clean=", "process=", "required=false"]
_STATUS = ["status", "--porcelain=v2", "--branch", "--no-ahead-behind", "--no-renames"]
_STATUS += ["--untracked-files=no"]  # or every recording would count as a change
_STATUS += ["--ignore-submodules=dirty"]  # each has a configuration of its own
_ENVIRONMENT = {
    "GIT_OPTIONAL_LOCKS": "0",  # it leaves the index as it is
    "GIT_ALLOW_PROTOCOL": "",  # a partial clone fetches nothing
    "GIT_LITERAL_PATHSPECS": "1",
}


def _environment() -> dict[str, str]:
    """Without git's own variables, which may point at another repository, as they do in a hook."""
    given = os.environ.copy()
    return {key: given[key] for key in given if not key.startswith("GIT_")} | _ENVIRONMENT


class GitLookup:
    """`facts` only grows, and each of the `listeners` hears of that in the lookup's thread."""

    def __init__(self, script: Path) -> None:
        self.facts: Facts = {}
        self.listeners: set[Callable[[Facts], None]] = set()
        self.is_done = False
        self._script, self._deadline = script, time.monotonic() + PATIENCE
        # Not through Thread.start, which waits on a condition that Ctrl-C can leave locked.
        _thread.start_new_thread(self._look, ())

    def wait(self) -> None:
        while not self.is_done and time.monotonic() < self._deadline:
            time.sleep(0.002)

    def _learn(self, **facts: object) -> None:
        self.facts = self.facts | facts
        for listener in self.listeners.copy():
            listener(facts)

    def _look(self) -> None:
        with contextlib.suppress(Exception):  # without git, or a commit, there is less to say
            self._script = self._script.resolve()
            if any((folder / ".git").exists() for folder in self._script.parents):
                (commit,) = self._git("rev-parse", "--verify", "HEAD").split()
                self._learn(commit=commit)
                self._learn(changed=not self._is_tracked() or self._has_changes())
        self.is_done = True

    def _is_tracked(self) -> bool:
        return bool(self._git("ls-files", "--", self._script.name))

    def _has_changes(self) -> bool:
        keys = self._git("config", "--list", "--name-only", "--null").split("\0")
        filters = {key.rpartition(".")[0] for key in keys if key.startswith("filter.")}
        if any("=" in name for name in filters):
            raise ValueError("git's command line cannot switch this filter off")
        settings = [f"{name}.{setting}" for name in filters for setting in _NO_FILTER]
        # Its heading shows that it has worked, where an ignored SIGCHLD hides the exit status.
        _heading, *lines = self._git(*_STATUS, settings=settings).splitlines()
        return any(not line.startswith("#") for line in lines)

    def _git(self, *arguments: str, settings: list[str] | None = None) -> str:
        options = [word for own in _SETTINGS + (settings or []) for word in ("-c", own)]
        with subprocess.Popen(
            ["git", "-C", self._script.parent, *options, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=_environment(),
            start_new_session=True,  # Ctrl-C is not meant for it
        ) as process:
            atexit.register(process.kill)
            try:
                said = process.communicate(timeout=_TIME_LIMIT)[0]
            finally:
                process.kill()
                atexit.unregister(process.kill)
        if process.returncode:
            raise OSError(f"git {arguments[0]} has failed")
        return os.fsdecode(said)
