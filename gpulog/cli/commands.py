"""The command line. Each command imports what it needs, so that all start quickly."""

import atexit
import gc
import io
import signal
import sys
import warnings
from collections.abc import Container
from pathlib import Path
from typing import Annotated, Any

import typer

from gpulog.cli.output import complain, discard_unwritten, say, warn
from gpulog.errors import describe

app = typer.Typer(
    help="Record GPU neuron simulations, and work with the recordings.",
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _option(name: str, metavar: str, text: str) -> Any:
    return typer.Option(*name.split(), metavar=metavar, help=text, show_default=False)


def _flag(name: str, text: str) -> Any:
    return typer.Option(name, help=text)


File = Annotated[Path, typer.Argument(help="A recording.", show_default=False)]
Time = str | None
FileDt = Annotated[Time, _option("--dt", "S", "The step, for a file that stores none.")]
Member = Annotated[int | None, _option("--batch", "B", "The member of a batch, from 0.")]


def _seconds(flag: str, given: Time) -> float | None:
    from gpulog.experiment.inputs.values import seconds

    return None if given is None else seconds(flag, given)


def _items(text: str | None) -> list[str] | None:
    return None if text is None else [item.strip() for item in text.split(",")]


def _names(texts: list[str] | None, reader: Container[str]) -> list[str]:
    """A comma separates names, unless it is a part of one."""
    lists = ([text] if text in reader else text.split(",") for text in texts or ())
    return [name if name in reader else name.strip() for own in lists for name in own]


def _open(file: Path, dt: Time = None) -> Any:
    import gpulog

    return gpulog.open(file, dt=_seconds("--dt", dt))


def _print_version(is_asked: bool) -> None:
    if is_asked:
        import gpulog

        say(f"gpulog {gpulog.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version)
    ] = False,
) -> None:
    pass


@app.command()
def run(
    experiment: Annotated[
        Path, typer.Argument(help="A YAML experiment, a GEXF circuit, or a recording to repeat.")
    ],
    input: Annotated[
        Path | None, _option("--input", "FILE", "The stimulus: HDF5, MATLAB, .npy or CSV.")
    ] = None,
    dt: Annotated[
        Time, _option("--dt", "S", "The step; 1e-4 unless the experiment has one.")
    ] = None,
    duration: Annotated[
        Time,
        _option("--duration", "S", "Of the run, or of each trial; by default the stimulus file's."),
    ] = None,
    seed: Annotated[int | None, _option("--seed", "N", "For noise and random parameters.")] = None,
    every: Annotated[int | None, _option("--every", "N", "Keep every N-th step of traces.")] = None,
    device: Annotated[str | None, _option("--device", "D", "auto, cpu, cuda or cuda:N.")] = None,
    lpu: Annotated[
        str | None, _option("--lpu", "NAME", "A circuit's name, or the one LPU to run.")
    ] = None,
    model: Annotated[
        list[Path] | None,
        _option("--model", "HEADER.h", "A header to compile for a recording; once for each."),
    ] = None,
    debug: Annotated[bool, _flag("--debug", "Also write <LPU>_I.h5 and <LPU>_V.h5.")] = False,
    checkpoint: Annotated[
        Time, _option("--checkpoint", "S", "Simulated time between checkpoints.")
    ] = None,
    overwrite: Annotated[bool, _flag("--overwrite", "Replace the output and debug files.")] = False,
    resume: Annotated[bool, _flag("--resume", "Go on from the output's last checkpoint.")] = False,
    on_nonfinite: Annotated[
        str, _option("--on-nonfinite", "WHAT", "At a NaN or an infinity: ignore, warn or raise.")
    ] = "ignore",
    output: Annotated[
        Path | None, _option("-o --output", "OUT.h5", "Named after the input.")
    ] = None,
) -> None:
    """Simulate an experiment or a circuit, and record it."""
    from gpulog.cli.run import run as run_request
    from gpulog.experiment.runner import Request
    from gpulog.experiment.schema import Overrides, stem_of

    overrides = Overrides(input, dt, duration, seed, every, device, lpu, model or [])
    output = output or Path(f"{stem_of(experiment)}.h5")
    options = debug, checkpoint, overwrite, resume, on_nonfinite.lower()
    raise typer.Exit(run_request(Request(experiment, output, overrides, *options)))


@app.command()
def info(
    file: File,
    json: Annotated[bool, _flag("--json", "Print JSON.")] = False,
    check: Annotated[bool, _flag("--check", "Read all; exit 1 on damage or NaN.")] = False,
    stats: Annotated[bool, _flag("--stats", "Add ranges, histograms and NaN counts.")] = False,
) -> None:
    """List what a closed, live or crashed file holds."""
    from gpulog.cli.info import as_json, print_report
    from gpulog.reading.recording import reader_of
    from gpulog.reading.summary import summarise

    with _open(file) as recording:
        report = summarise(reader_of(recording), check, stats, show=True)
    if json:
        print(as_json(report), flush=True)
    else:
        print_report(report)
    raise typer.Exit(1 if report.get("damage") or report.get("not_finite") else 0)


@app.command()
def watch(
    file: File,
    lpu: Annotated[str | None, _option("--lpu", "NAME", "Only this LPU's arrays.")] = None,
) -> None:
    """Show a run's progress and health until it ends; exit 1 if it died."""
    from gpulog.cli.watch import watch as watch_file

    raise typer.Exit(watch_file(file, lpu))


@app.command()
def plot(
    file: File,
    lpu: Annotated[
        list[str] | None, _option("--lpu", "A,B", "The LPUs to show; by default the first.")
    ] = None,
    ids: Annotated[str | None, _option("--ids", "A,B", "The neurons to show.")] = None,
    start: Annotated[Time, _option("--start", "S", "From this time.")] = None,
    stop: Annotated[Time, _option("--stop", "S", "Up to this time.")] = None,
    trial: Annotated[int | None, _option("--trial", "K", "Only this trial, from 0.")] = None,
    by: Annotated[str | None, _option("--by", "LABEL", "Group the trials by this label.")] = None,
    batch: Member = None,
    dt: FileDt = None,
    output: Annotated[Path | None, _option("-o --output", "OUT.png", "Or .svg, or .pdf.")] = None,
) -> None:
    """Draw the stimulus, currents, voltages, spikes and rate."""
    import matplotlib

    from gpulog.export.outputs import write_file
    from gpulog.plotting import draw
    from gpulog.reading.lpus import find_lpus
    from gpulog.reading.recording import reader_of

    matplotlib.use("agg")
    output = output or Path(f"{file.stem}.png")
    if output.suffix.lower() == ".pgf":
        raise ValueError("a .pgf picture would pass names through TeX: use .pdf")
    with _open(file, dt) as recording:
        reader = reader_of(recording)
        asked = _names(list(filter(None, lpu or ())), reader)
        names = [] if asked else [name or "/" for name in find_lpus(reader)]
        span = _seconds("--start", start), _seconds("--stop", stop)
        figure = draw(reader, asked or names[0], _items(ids), *span, trial, batch, by, show=True)
    figure.savefig(picture := io.BytesIO(), dpi=150, format=output.suffix[1:] or "png")
    write_file(output, picture.getvalue())
    others = f" ({names[0]}; --lpu draws {', '.join(names[1:])})" if names[1:] else ""
    say(f"wrote {output}{others}")


@app.command()
def export(
    file: File,
    format: Annotated[
        str, _option("--format", "NAME", "nwb, sonata, neurodriver, neurokernel, returnn or csv.")
    ],
    output: Annotated[Path, _option("-o --output", "OUT", "The file, or for csv a folder.")],
    window: Annotated[Time, _option("--window", "S", "The length of a RETURNN sequence.")] = None,
    batch: Member = None,
    dt: FileDt = None,
) -> None:
    """Write a recording in another tool's format."""
    from gpulog.export.job import export as export_recording

    with _open(file, dt) as recording:
        length = _seconds("--window", window)
        for path in export_recording(recording, format.lower(), output, length, batch, show=True):
            say(f"wrote {path}")


@app.command()
def recover(
    file: File,
    output: Annotated[Path | None, _option("-o --output", "OUT.h5", "By default in place.")] = None,
) -> None:
    """Make plain HDF5 of a crashed recording."""
    from gpulog.format.journal import journal_path
    from gpulog.writer.recovery import recover_file

    crashed = journal_path(file.resolve()).exists()
    recovered = recover_file(file.resolve(), output and output.resolve(), show=True)
    if crashed or output:
        say(f"{recovered} is now plain HDF5")
    else:
        say(f"{recovered} was closed, and is left as it is; gpulog info --check looks for damage")


@app.command()
def merge(
    files: Annotated[list[Path], typer.Argument(help="Recordings.", show_default=False)],
    output: Annotated[Path, _option("-o --output", "OUT.h5", "The joined file.")],
) -> None:
    """Join the files of several LPUs, or of consecutive runs."""
    from gpulog.merging.merge import merge_files

    say(f"wrote {merge_files([file.resolve() for file in files], output.resolve(), show=True)}")


@app.command()
def copy(
    file: File,
    output: Annotated[Path, _option("-o --output", "OUT.h5", "The new file.")],
    names: Annotated[
        list[str] | None, _option("--names", "A,B", "The arrays or groups to keep.")
    ] = None,
    ids: Annotated[list[str] | None, _option("--ids", "A,B", "The neurons to keep.")] = None,
    start: Annotated[Time, _option("--start", "S", "From this time.")] = None,
    stop: Annotated[Time, _option("--stop", "S", "Up to this time.")] = None,
    trials: Annotated[
        list[str] | None, _option("--trials", "K,L", "Only these trials, from 0.")
    ] = None,
    compression: Annotated[
        str, _option("--compression", "C", "delta, zlib, lz4, zstd or none; by default as it is.")
    ] = "keep",
    tolerance: Annotated[
        float | None, _option("--tolerance", "X", "The absolute error allowed in float traces.")
    ] = None,
) -> None:
    """Cut a closed, live or crashed recording, or store it with another codec."""
    from gpulog.copying.choosing import has_id
    from gpulog.copying.copy import copy_file
    from gpulog.copying.planning import Request
    from gpulog.experiment.inputs.values import whole
    from gpulog.interrupts import noting
    from gpulog.reading.recording import reader_of

    span = _seconds("--start", start), _seconds("--stop", stop)
    numbers = [whole(item) for text in trials or () for item in _items(text) or ()] or None
    codec = None if compression.lower() == "none" else compression.lower()
    with _open(file) as recording, noting(signal.SIGTERM) as signals:
        reader = reader_of(recording)
        arrays = _names(names, reader) or None
        lists = ([text] if has_id(reader, arrays, text) else _items(text) for text in ids or ())
        labels = [label for own in lists for label in own or ()] or None
        request = Request(arrays, labels, *span, numbers, codec, tolerance)
        say(f"wrote {copy_file(reader, output, request, show=True, signals=signals)}")


@app.command()
def tune(
    folder: Annotated[Path, typer.Argument(help="On the disk to measure.")] = Path(),
    source: Annotated[
        Path | None, _option("--from", "FILE", "Use this recording's traces.")
    ] = None,
) -> None:
    """Try codecs and chunk shapes on a disk, and print the settings to use."""
    from gpulog.cli.tune import tune as tune_folder

    tune_folder(folder, source)


@app.command()
def doctor() -> None:
    """Say what was found on this machine, and what to install."""
    from gpulog.cli.doctor import examine

    raise typer.Exit(0 if examine() else 1)


def _dispatch() -> int | None:
    try:
        return app(sys.argv[1:] or ["--help"], "gpulog", standalone_mode=False)
    except SystemExit as leaving:
        # Typer and Rich turn a closed pipe into status 1, which here means damage.
        raise leaving.__context__ if isinstance(leaving.__context__, OSError) else leaving from None


def _status() -> int | None:
    """A mistake gives one line and status 2."""
    from gpulog.cuda.driver import CudaError

    try:
        return _dispatch()
    except BrokenPipeError:
        raise
    except (CudaError, ImportError, MemoryError, OSError, ValueError, Warning) as error:
        complain(describe(error))
    except OverflowError as error:
        complain(f"a number is too large: {error}")
    except Exception as error:
        if not hasattr(error, "format_message"):  # Typer's usage errors, of no public class
            raise
        complain(" ".join(error.format_message().split()))
    return 2


def main() -> None:
    atexit.register(gc.freeze)  # or collecting the modules adds a fifth of a second to the exit
    warnings.showwarning = lambda message, *_, **__: warn(message)
    try:
        status = _status()
    except BrokenPipeError:
        status = 128 + signal.SIGPIPE
    discard_unwritten()
    sys.exit(status)
