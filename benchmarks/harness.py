"""Runs contenders in turn on the same work, and reports medians, spreads and ratios."""

import math
import os
import statistics
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

# Python that leaves in `peak` the most MiB that the driver and its writer have held. The buffer
# counts twice. getrusage would not do: a child inherits its parent's peak.
FIND_PEAK = """
from gpulog.logger.lifetime import shared_writer
statuses = [open(f"/proc/{pid}/status").read() for pid in ("self", shared_writer().process.pid)]
peak = sum(int(status.split("VmHWM:")[1].split()[0]) for status in statuses) / 1024
"""
DISK_ROUNDS = 9  # for exact rows against a raw write, which the disk's drift could decide
Contender = Callable[[], float]  # does the work, checks its output, and returns its cost


@dataclass
class Bench:
    folder: Path
    rounds: int
    small: bool  # only to see that everything works
    peers: str | None = None
    frameworks: str | None = None
    results: list[dict[str, Any]] = field(default_factory=list)
    costs: dict[str, dict[str, list[float]]] = field(default_factory=dict)
    missed: list[str] = field(default_factory=list)

    def size(self, full: int, small: int) -> int:
        return small if self.small else full

    def fresh(self, name: str) -> Path:
        """A path with nothing at it, and no earlier contender's pages waiting for the disk."""
        for old in [*self.folder.glob("*.h5"), *self.folder.glob("*.journal")]:
            old.unlink()
        if not self.small:
            os.sync()
        return self.folder / f"{name}.h5"

    def race(
        self,
        title: str,
        unit: str,
        contenders: dict[str, Contender],
        rounds: int = 0,
        warm: bool = True,
    ) -> dict[str, float]:
        print(f"\n{title}", flush=True)
        costs: dict[str, list[float]] = {name: [] for name in contenders}
        warm = warm and not self.small
        for _ in range(warm + (1 if self.small else rounds or self.rounds)):
            for name, contender in contenders.items():
                costs[name].append(contender())
        return self.report(title, unit, {name: own[warm:] for name, own in costs.items()})

    def report(self, title: str, unit: str, costs: dict[str, list[float]]) -> dict[str, float]:
        """Prints and keeps each contender's figures, and returns their medians."""
        self.costs[f"{title} ({unit})"] = costs
        return {name: show(name, own, unit) for name, own in costs.items()}

    def verdict(self, what: str, ratio: float, least: float = 0, most: float | None = None) -> None:
        target, met = _target(least, most), self.keep(what, ratio, least, most)
        outcome = (
            f"  target {target}: {'met' if met else 'MISSED'}" if target and not self.small else ""
        )
        print(f"  => {what}: {ratio:.4g}{outcome}", flush=True)

    def figure(self, what: str, value: float) -> None:
        """One that has no target, and may be negative."""
        self.costs[what] = {"figure": [value]}
        print(f"  => {what}: {value:.3g}", flush=True)

    def keep(self, what: str, ratio: float, least: float, most: float | None) -> bool:
        """True if the target is met."""
        self.results.append({"what": what, "ratio": ratio, "least": least, "most": most})
        if ratio >= (least or -math.inf) and (most is None or ratio <= most):
            return True
        self.missed.append(f"MISSED {what}: {ratio:.4g}, for a target of {_target(least, most)}")
        return False


def _target(least: float, most: float | None) -> str:
    return f"at least {least:g}" if least else "" if most is None else f"at most {most:g}"


def show(name: str, costs: Sequence[float], unit: str) -> float:
    """Prints the median and the range, and returns the median."""
    median = statistics.median(costs)
    print(f"  {name:<38}{median:>9.4g} {unit}  ({min(costs):.4g} to {max(costs):.4g})")
    return median


def require(agrees: object, what: str) -> None:
    if not agrees:
        sys.exit(f"the outputs do not agree: {what}")


def output_of(*command: object, **environment: str) -> str:
    """The last line that a program prints."""
    done = subprocess.run(
        list(map(str, command)), env=os.environ | environment, capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(f"{command} failed:\n{done.stdout}{done.stderr}")
    return done.stdout.strip().rpartition("\n")[2]
