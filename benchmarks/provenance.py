"""What gathering the provenance adds to a logger's start, in a small git tree and a large one."""

import shutil
import subprocess
import sys
from pathlib import Path

from benchmarks.harness import Bench, output_of, require

# The writer is started first, and nothing is synced: the spread of either would hide the rest.
_SCRIPT = """
import sys, time
from unittest import mock
import gpulog
from gpulog.logger import recorder
path, gathers = sys.argv[1], sys.argv[2] == "True"
nothing = mock.Mock(**{"return_value.facts": {}})
with mock.patch.object(recorder, "Provenance", nothing):
    gpulog.Logger(path, 1e-4, mode="w").close()
if not gathers:
    recorder.Provenance = nothing
began = time.perf_counter()
with gpulog.Logger(path, 1e-4, mode="w", sync=False) as log:
    log.create_array("V", 1000)
    taken = time.perf_counter() - began
with gpulog.open(path) as recording:
    print(1e3 * taken, "commit" in recording.provenance)
"""


def _repository(folder: Path, files: int) -> Path:
    """Returns its script."""
    for number in range(files):
        (own := folder / str(number // 1000)).mkdir(parents=True, exist_ok=True)
        (own / f"{number}.txt").touch()
    (script := folder / "driver.py").write_text(_SCRIPT)
    git = ["git", "-C", folder, "-c", "user.name=bench", "-c", "user.email=bench@example.org"]
    for words in (["init", "-q"], ["add", "."], ["commit", "-q", "--no-gpg-sign", "-m", "Start"]):
        subprocess.run([*git, *words], check=True)
    return script


def start(bench: Bench) -> None:
    for files in (10, bench.size(100_000, 20)):
        script = _repository(bench.folder / "tree", files)

        def milliseconds(gathers: bool, script: Path = script) -> float:
            taken, has_commit = output_of(sys.executable, script, bench.fresh("a"), gathers).split()
            require(has_commit == str(gathers), "the commit")
            return float(taken)

        ways = {"with": lambda: milliseconds(True), "without": lambda: milliseconds(False)}
        title = f"A logger and its first array, in a tree of {files:,} files: provenance"
        own, bare = bench.race(title, "ms", ways, 2 * bench.rounds).values()
        bench.verdict(f"provenance with {files:,} files, ms more", max(0, own - bare), most=20)
        shutil.rmtree(script.parent)
