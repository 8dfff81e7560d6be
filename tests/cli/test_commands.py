"""What the commands print, and how they end when nobody reads it."""

import importlib
import json
import os
import resource
import subprocess

import numpy as np
import pytest
from support import GPULOG, cli, logger, python, refusal

import gpulog
from gpulog.cli.info import as_json, print_report
from gpulog.reading.recording import reader_of
from gpulog.reading.summary import summarise

BAD = np.array([np.nan, 1, np.inf, -np.inf, 3, np.nan, -np.inf, np.nan])
COUNTS = {"nan": 3, "+inf": 1, "-inf": 2}


@pytest.fixture
def recorded(path):
    with logger(path) as log:
        log.create_array("V", 2).extend(np.ones((3, 2)))
    return path


def test_stats_count_what_is_not_finite_in_every_kind_of_array(path, capsys):
    with logger(path) as log:
        for kind in ("f2", "f4", "f8", "c8"):
            log.create_array(kind, 2, kind, chunkshape=(1, 1)).extend(
                BAD.reshape(4, 2).astype(kind)
            )
        log.create_array("lost", 1, t0=0).extend(np.full((2, 1), np.nan))
        log.create_array("whole", 1, int, t0=0).extend(np.ones((2, 1), int))
        log.write("fixed", BAD)
        log.create_ragged("ragged", float, t0=0).append(BAD)
        record = np.dtype([("n", int), ("x", float, 8)])
        log.create_table("table", record, t0=0).extend(np.array([(1, BAD)], record))
    with gpulog.open(path) as recording:
        report = summarise(reader_of(recording), stats=True)
    arrays = json.loads(as_json(report), parse_constant=pytest.fail)["arrays"]
    assert {name: about["not_finite"] for name, about in arrays.items()} == {
        **dict.fromkeys(["f2", "f4", "f8", "fixed", "ragged", "table"], COUNTS),
        "c8": {"nan": 3, "+inf": 3, "-inf": 0},
        "lost": {"nan": 2, "+inf": 0, "-inf": 0},
        "whole": {"nan": 0, "+inf": 0, "-inf": 0},
    }
    assert [arrays["f4"]["stats"][key] for key in ("min", "mean", "max")] == [1, 2, 3]
    assert arrays["lost"]["stats"] is None
    print_report(report)
    rows = [line.split()[:7] for line in capsys.readouterr().out.splitlines()]
    assert ["array", "min", "mean", "max", "NaN", "+inf", "-inf"] in rows
    assert ["f8", "1", "2", "3", "3", "1", "2"] in rows and ["ragged", "3", "1", "2"] in rows


def into(stdout, arguments, unbuffered="", stderr=subprocess.PIPE, **options):
    environment = os.environ | {"PYTHONUNBUFFERED": unbuffered}
    command = [*GPULOG, *arguments.split()]
    done = subprocess.run(command, stdout=stdout, stderr=stderr, env=environment, **options)
    return done.returncode, done.stderr


@pytest.fixture
def closed_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    yield writer
    os.close(writer)


@pytest.mark.parametrize(
    ("arguments", "unbuffered"),
    [
        ("info run.h5", ""),
        ("info run.h5", "1"),
        ("info run.h5 --json", ""),
        ("--help", ""),
        ("plot run.h5", ""),
        ("export run.h5 --format csv -o tables", "1"),
        ("recover run.h5", ""),
        ("merge run.h5 -o merged.h5", ""),
        ("run e.yaml --device cpu", ""),
    ],
)
def test_a_closed_pipe_gives_status_141_in_silence(recorded, closed_pipe, arguments, unbuffered):
    experiment = "duration: 1 ms\nlpus: {x: {model: HodgkinHuxley, size: 1}}"
    recorded.with_name("e.yaml").write_text(experiment)
    assert into(closed_pipe, arguments, unbuffered, cwd=recorded.parent) == (141, b"")


def test_a_pipe_that_closes_during_a_table_gives_status_141(path):
    with logger(path) as log:
        for number in range(40):
            log.write(f"{number}/{'/'.join(['x' * 200] * 20)}", np.zeros(1))
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    environment = os.environ | {"PYTHONUNBUFFERED": ""}
    with subprocess.Popen([*GPULOG, "info", path], env=environment, **pipes) as process:
        process.stdout.read(1000)
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_a_complaint_into_a_closed_pipe_gives_status_141(closed_pipe, tmp_path):
    assert into(closed_pipe, "info missing.h5", stderr=closed_pipe, cwd=tmp_path)[0] == 141


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="this system has no /dev/full")
def test_output_to_a_full_disk_gives_one_line(recorded):
    with open("/dev/full", "w") as full:
        ended = into(full, "info run.h5", cwd=recorded.parent)
    assert ended == (2, b"gpulog: No space left on device\n")


def test_a_warning_is_one_plain_line(recorded):
    code = """
        import warnings, gpulog, gpulog.cli
        def warning_open(*arguments, plain=gpulog.open, **options):
            warnings.warn("[red]two\\n  lines\\x1b", RuntimeWarning)
            return plain(*arguments, **options)
        gpulog.open = warning_open
        gpulog.cli.main()
    """
    done = python(code, "info", recorded)
    assert (done.returncode, done.stderr) == (0, "gpulog: warning: [red]two lines\\x1b\n")


def test_the_plot_command_names_what_it_leaves_out(path):
    with logger(path) as log:
        for name, ids in {"V": ["a", "b"], "W": ["c", "d"], "other/V": ["a", "b"]}.items():
            log.create_array(name, 2, ids=ids).extend(np.ones((3, 2)))
    done = cli("plot", path, "--ids", "a", cwd=path.parent)
    assert done.stdout == "wrote run.png (/; --lpu draws other)\n"
    assert done.stderr == "gpulog: warning: the plot leaves out what has none of these ids: W\n"


def test_a_plot_that_cannot_be_written_is_named_and_leaves_nothing(path):
    def small_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    with logger(path) as log:
        log.create_array("V", 1).append(np.ones(1))
    importlib.import_module("matplotlib.font_manager")  # whose cache could not be written either
    output = path.parent / "new" / "out.png"
    line = refusal("plot", path, "-o", output, preexec_fn=small_files)
    assert line == f"gpulog: {output}: File too large" and not output.parent.exists()
