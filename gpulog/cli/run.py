"""`gpulog run` and its closing summary."""

import signal
import warnings

from gpulog.cli.output import complain, say
from gpulog.errors import describe
from gpulog.experiment.ranks import Ranks
from gpulog.experiment.runner import Outcome, Request, Run
from gpulog.logger.provenance import running_as
from gpulog.reading.reader import FileReader
from gpulog.reading.summary import summarise
from gpulog.sizes import size_text


def _print_summary(outcome: Outcome, ranks: int) -> None:
    experiment = outcome.experiment
    steps, neurons = (
        outcome.last_step - outcome.first_step,
        sum(len(u.ids) for u in experiment.lpus),
    )
    where = ", ".join(outcome.devices) + (f" in {ranks} ranks" if ranks > 1 else "")
    resumed = f", from {outcome.first_step * experiment.dt:.9g} s" if outcome.first_step else ""
    trials = f"; {experiment.sweep.count} trials in all" if experiment.sweep.axes else ""
    say(
        f"simulated {steps * experiment.dt:.9g} s ({steps} steps{resumed}{trials}) "
        f"of {neurons} neuron{'s' * (neurons > 1)} on {where}, in {outcome.seconds:.1f} s"
    )
    with FileReader(outcome.files[0]) as reader:
        arrays = summarise(reader)["arrays"]
    for lpu in experiment.lpus:
        spikes = arrays.get(f"{lpu.name}/spikes", {})
        rate = (
            f"; {spikes['events']} spikes, {spikes['rate']:.1f} Hz a neuron"
            if spikes.get("rate")
            else ""
        )
        say(f"{lpu.name}: {len(lpu.ids)} {lpu.model.name}, {', '.join(lpu.record)}{rate}")
    for path in outcome.files:
        say(f"wrote {path} ({size_text(path.stat().st_size)}{', joining the ranks' * (ranks > 1)})")


def run(request: Request) -> int:
    """Returns the exit status. Of several ranks, only the first speaks."""
    ranks = Ranks()
    if ranks.rank:
        warnings.filterwarnings("ignore", category=UserWarning)
    try:
        with running_as("gpulog run", request.source):
            outcome = Run(request, ranks).run()
    except ValueError as error:
        if ranks.rank == 0:
            complain(describe(error))
        ranks.together(lambda: None)  # the launcher may end the job as soon as one rank has left
        return 2
    if ranks.rank == 0:
        _print_summary(outcome, ranks.size)
        reached = outcome.last_step * outcome.experiment.dt
        if outcome.not_finite:
            complain(f"stopped at {reached:.9g} s: {outcome.not_finite}")
        elif outcome.signal:
            name = signal.Signals(outcome.signal).name
            complain(f"stopped by {name} at {reached:.9g} s; --resume goes on from there")
    ranks.together(lambda: None)
    return 2 if outcome.not_finite else 128 + outcome.signal if outcome.signal else 0
