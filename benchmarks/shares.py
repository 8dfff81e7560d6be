"""Splits what logging adds to a step of the graph benchmark into kernel, host and disk.

A share is what its stage adds to the one before. The stages overlap in a run, so that is what the
stage fails to hide, and noise can make it negative.
"""

import math
import statistics
from dataclasses import replace
from functools import partial

from pycuda import driver

from benchmarks import graph
from benchmarks.gpu import wait_until_shipped
from benchmarks.harness import Bench


def _on_an_idle_gpu(bench: Bench, way: graph.Way, plan: graph.Plan) -> float:
    """Microseconds a step by the GPU's clock, while nothing is shipped or written."""
    began, ended, milliseconds = driver.Event(), driver.Event(), []
    with graph.warmed_up(bench, way, plan, flush_interval=math.inf) as run:
        for _ in range(plan.launches):
            run.delay()  # so that the host has queued everything before the GPU starts on it
            began.record(run.stream)
            run.launch()
            ended.record(run.stream)
            ended.synchronize()
            milliseconds.append(ended.time_since(began))
            run.finish()
    return 1e3 * statistics.median(milliseconds) / plan.length


def _reach_the_host(run: graph.NotLogging) -> None:
    wait_until_shipped(run.log)
    run.stream.synchronize()


def step(bench: Bench) -> None:
    plan = graph.plan_of_10_us(bench)
    single = replace(plan, launches=bench.size(9, 2))
    short = replace(plan, launches=bench.size(50, 2))  # its rows fit the buffer
    stages = {
        "the kernels alone": lambda way: _on_an_idle_gpu(bench, way, single),
        "until the rows are in shared memory": lambda way: graph.flat_out(
            bench, way, short, _reach_the_host
        ),
        "until the rows are committed": lambda way: graph.flat_out(bench, way, plan),
    }
    costs = [
        bench.race(
            f"A step of the graph: {stage}",
            "us/step",
            {name: partial(measure, way) for name, way in graph.WAYS.items()},
            warm=False,
        )
        for stage, measure in stages.items()
    ]
    for name in ("with a probe", "with a block of the step's own"):
        kernel, shipped, committed = (cost[name] - cost["not logging"] for cost in costs)
        shares = {"kernel": kernel, "host": shipped - kernel, "disk": committed - shipped}
        print()
        for part, share in shares.items():
            bench.figure(f"what the {part} adds to a step {name}, us", share)
