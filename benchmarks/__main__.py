import argparse
import importlib
import json
import sys
import tempfile
import warnings
from pathlib import Path

from benchmarks.harness import Bench

CPU = ["step.host_rows", "step.neurons", "step.device_rows", "probe_costs.count"]
CPU += ["c_calls.append"]
CPU += ["windows.host_rows", "electrodes.host", "events.exact", "coords.labels"]
CPU += ["host.rows", "host.overhead", "host.compressed", "host.start_and_close", "host.chunks"]
CPU += ["writer.wide", "writer.narrow", "writer.paced", "writer.discarded"]
CPU += ["writer.memory", "writer.growth"]
CPU += ["delta.codec", "delta.logging", "delta.reading"]
CPU += ["commits.throughput", "commits.syncs", "commits.growth"]
CPU += ["sweeps.opening", "provenance.start"]
CPU += ["time_axis.gaps", "time_axis.checkpoints"]
CPU += ["sonata.spikes"]
CPU += ["somas.peers", "somas.variants", "neurons.receptors", "neurons.scaling", "neurons.ranks"]
CPU += ["main_job.parts"]
CPU += ["adapters.torch", "adapters.multi_step", "adapters.jax", "adapters.brian2"]
CPU += ["adapters.trials", "brian2_projects.standalone", "genn.on_the_cpu"]
CPU += ["analysis.trains", "analysis.bins", "health.nonfinite", "health.watch"]
CPU += ["answers.per_trial", "answers.around"]
GPU = ["gpu.own_kernel", "gpu.slow_step", "gpu.transfer", "gpu.million"]
GPU += ["gpu_steps.calls", "graph.steps", "gpu_windows.means", "shares.step", "gpu_codec.delta"]
GPU += ["brian2_projects.cuda"]

parser = argparse.ArgumentParser(prog="python -m benchmarks")
parser.add_argument(
    "names", nargs="*", help=f"prefixes of {', '.join(CPU + GPU)}; all but gpu by default"
)
parser.add_argument("--peers", help="a Python that has benchmarks/peers.txt installed")
parser.add_argument("--frameworks", help="the Python that `make frameworks` installs")
parser.add_argument("--folder", default=".", help="on the disk to measure; needs 5 GB")
parser.add_argument("--rounds", type=int, default=5)
parser.add_argument("--small", action="store_true", help="only see that they work")
parser.add_argument("--chart", type=Path, help="draw the speed-ups into this file")
parser.add_argument("--json", type=Path, help="write the figures into this file")
parser.add_argument("--require-targets", action="store_true", help="fail if one is missed")
options = parser.parse_args()
warnings.filterwarnings("ignore", ".* the run waited ")  # as those that run flat out are meant to
names = [name for name in CPU + GPU if name.startswith(tuple(options.names or CPU))]
if not names:
    parser.error(f"no benchmark starts with {options.names}")
with tempfile.TemporaryDirectory(dir=options.folder, prefix="bench-") as folder:
    pythons = (path and str(Path(path).absolute()) for path in (options.peers, options.frameworks))
    bench = Bench(Path(folder).resolve(), options.rounds, options.small, *pythons)
    for name in names:
        module, function = name.split(".")
        getattr(importlib.import_module(f"benchmarks.{module}"), function)(bench)
        if options.json:
            options.json.write_text(json.dumps({"costs": bench.costs, "ratios": bench.results}))
if options.chart:
    importlib.import_module("benchmarks.chart").draw(bench.results, options.chart)
if options.require_targets:
    if options.small:
        print("no target is judged at this size")
        sys.exit(77)  # which by custom means skipped
    if bench.missed:
        print("; ".join(bench.missed), file=sys.stderr)
        sys.exit(78)  # which tools/gpu_check tells from the 1 of a wrong result
