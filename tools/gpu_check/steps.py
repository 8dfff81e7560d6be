"""Runs commands under time limits, and keeps their logs and their outcomes in one folder."""

import contextlib
import json
import os
import signal
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

PASSED, FAILED, NOT_RUN, MISSED = "passed", "FAILED", "not run", "MISSED"
CANNOT_RUN = 77  # the exit status of a command that the host is not fit for
TOO_SLOW = 78  # that of a benchmark whose results are right, and which missed a speed target
IS_REHEARSAL = "GPULOG_STANDIN" in os.environ
# In a command, these stand for the file in which it leaves its figures, or pytest's report.
FIGURES, JUNIT = "figures.json", "--junitxml=junit.xml"


@dataclass
class Step:
    name: str  # up to a colon, also that of its log
    seconds: float
    command: Sequence[object]
    is_shown: bool = False  # whether all its output is printed, and not only its last line


def _test_outcomes(report: Path) -> dict[str, Any]:
    outcomes: dict[str, Any] = {"passed": 0, "failed": [], "not_run": {}}
    for case in ElementTree.parse(report).iter("testcase"):
        if case.find("failure") is not None or case.find("error") is not None:
            outcomes["failed"].append(case.get("name"))
        elif (skipped := case.find("skipped")) is not None:
            outcomes["not_run"].setdefault(skipped.get("message"), []).append(case.get("name"))
        else:
            outcomes["passed"] += 1
    return outcomes


class Check:
    """`figures.json` is up to date after each step, and keeps what other calls have left in it."""

    def __init__(self, results: Path, work: Path, environment: dict[str, str]) -> None:
        self._results, self._work, self._environment = results, work, environment
        self._file = results / "figures.json"
        self._all = json.loads(self._file.read_text()) if self._file.exists() else {}
        self.outcomes: dict[str, dict[str, Any]] = {}

    def run(self, steps: Sequence[Step], deadline: float) -> None:
        """A step that hangs or fails costs only itself, except for the first, which all need."""
        for step in steps:
            self._log_of(step).unlink(missing_ok=True)
            self._note(step, {"status": FAILED, "why": "it was not reached"})
        for step in steps:
            seconds = min(step.seconds, deadline - time.monotonic())
            if seconds > 0:
                self._note(step, self._attempt(step, seconds))
            print(self._line(step.name), flush=True)
            if step is steps[0] and self.outcomes[step.name]["status"] != PASSED:
                return

    def conclude(self, allows_missed: bool = False) -> bool:
        print(f"\n== Summary; the logs and figures.json are in {self._results}")
        for name in self.outcomes:
            print(self._line(name))
        failed, missed, left = (
            [name for name, outcome in self.outcomes.items() if outcome["status"] == status]
            for status in (FAILED, MISSED, NOT_RUN)
        )
        verdict = f"FAILED in {', '.join(failed)}" if failed else "passed in all that ran"
        if missed:
            verdict = verdict if failed else "found no wrong result"
            verdict += f"; speed targets MISSED in {', '.join(missed)}"
        print(f"gpu-check {verdict}" + (f"; not run: {', '.join(left)}" if left else ""))
        return not failed and (allows_missed or not missed)

    def _line(self, name: str) -> str:
        outcome = self.outcomes[name]
        taken = f"{outcome['seconds']:.0f} s" if "seconds" in outcome else ""
        return f"{name:<30}{outcome['status']:<9}{taken:>6}  {outcome['why']}"

    def _log_of(self, step: Step) -> Path:
        return self._results / f"{step.name.partition(':')[0]}.log"

    def _note(self, step: Step, outcome: dict[str, Any]) -> None:
        outcome["when"] = datetime.now(UTC).isoformat(timespec="seconds")
        outcome["rehearsal"] = "GPULOG_STANDIN" in self._environment
        self._all[step.name] = self.outcomes[step.name] = outcome
        self._file.write_text(json.dumps(self._all, indent=1) + "\n")

    def _attempt(self, step: Step, seconds: float) -> dict[str, Any]:
        figures, report = self._work / FIGURES, self._work / JUNIT.partition("=")[2]
        for file in (figures, report):
            file.unlink(missing_ok=True)
        began = time.monotonic()
        code, said = self._execute(step, seconds)
        status = {0: PASSED, CANNOT_RUN: NOT_RUN, TOO_SLOW: MISSED}.get(code, FAILED)
        why = said.strip().rpartition("\n")[2]
        outcome: dict[str, Any] = {"seconds": round(time.monotonic() - began, 1)}
        if code is None:
            why = f"it was stopped after {seconds:.0f} s"
        elif code < 0:
            why = f"it died of {signal.Signals(-code).name}"
        with contextlib.suppress(OSError, ValueError):  # a command that was killed may leave half
            outcome["figures"] = json.loads(figures.read_text())
        if report.exists() and status != NOT_RUN and code is not None:
            tests = outcome["tests"] = _test_outcomes(report)
            if status == PASSED and not tests["passed"]:
                status, why = NOT_RUN, "; ".join(tests["not_run"])
        if status == FAILED or step.is_shown:
            print(*said.splitlines()[-40:], sep="\n")
        return {"status": status, "why": why, **outcome}

    def _execute(self, step: Step, seconds: float) -> tuple[int | None, str]:
        """The exit status, or None after the time limit, and all that the command printed."""
        with self._log_of(step).open("a+", errors="replace") as log:
            print(f"== {step.name}", file=log, flush=True)
            start = log.tell()
            process = subprocess.Popen(
                list(map(str, step.command)),
                cwd=self._work,
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
            try:
                code = process.wait(seconds)
            except subprocess.TimeoutExpired:
                code = None
                process.send_signal(signal.SIGABRT)  # on which Python prints where it hangs
                time.sleep(1)
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
            log.seek(start)
            return code, log.read()
