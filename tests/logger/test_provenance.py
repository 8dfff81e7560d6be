"""What a recording says of its making. git and the packages give the expected facts."""

import json
import os
import platform
import shutil
import subprocess
import sys
import time
import types
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from importlib import metadata, util

import h5py
import numpy as np
import pytest
from support import DT, ROOT, cli_here, copy_as_crashed, logger, ramp, wait_until

import gpulog
from gpulog.logger import git as lookups

DRIVER = """
import sys, time, gpulog
with gpulog.Logger(sys.argv[1], 1e-4) as log:
    log.create_array("V", 1)
    while "changed" not in gpulog.open(sys.argv[1]).provenance:
        time.sleep(0.01)
print([*{"torch", "pycuda"} & set(sys.modules)], "libcuda" in open("/proc/self/maps").read())
"""
needs_git = pytest.mark.skipif(not shutil.which("git"), reason="there is no git")


def provenance(path):
    with gpulog.open(path) as recording:
        return recording.provenance


def git(folder, *words):
    who = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    return subprocess.check_output(["git", "-C", folder, *who, *words], text=True).strip()


@pytest.fixture
def script(tmp_path):
    (folder := tmp_path / "private_folder").mkdir()
    (folder / "study.py").write_text(DRIVER)
    (folder / "model.txt").write_text("one")
    for words in (["init", "-q"], ["add", "."], ["commit", "-q", "--no-gpg-sign", "-m", "Start"]):
        git(folder, *words)
    return folder / "study.py"


@pytest.fixture
def run_by(monkeypatch):
    def pretend(script):
        monkeypatch.setitem(sys.modules, "__main__", main := types.ModuleType("__main__"))
        main.__file__ = str(script)

    return pretend


def asked(script):
    lookup = lookups.GitLookup(script)
    wait_until(lambda: lookup.is_done)
    return lookup.facts


@needs_git
def test_a_script_is_named_and_nothing_private(script, path):
    command = [sys.executable, script, path, "--private-argument"]
    environment = os.environ | {"GIT_DIR": str(ROOT / ".git"), "TOKEN": "private-variable"}
    assert subprocess.check_output(command, env=environment, text=True) == "[] False\n"
    assert provenance(path) == {
        "gpulog": gpulog.__version__,
        "python": platform.python_version(),
        "frameworks": {"numpy": metadata.version("numpy")},
        "script": "study.py",
        "commit": (commit := git(script.parent, "rev-parse", "HEAD")),
        "changed": False,
    }
    assert b"private" not in path.read_bytes()
    report = json.loads(cli_here("info", path, "--json").stdout)
    assert (report["provenance"], report["attrs"]) == (provenance(path), {})
    assert abs(datetime.fromisoformat(report["created"]).timestamp() - time.time()) < 120
    created, made = cli_here("info", path).stdout.splitlines()[1:3]
    assert created == f"created: {report['created'].replace('T', ' ')}"
    assert made.startswith(f"made by: study.py; commit {commit[:12]}; gpulog {gpulog.__version__}")


@needs_git
def test_what_counts_as_a_change(script, tmp_path):
    folder = script.parent
    (folder / "result.h5").touch()
    (link := tmp_path / "link.py").symlink_to(script)
    assert asked(link) == {"commit": git(folder, "rev-parse", "HEAD"), "changed": False}
    assert asked(shutil.copy(script, folder / "s*.py"))["changed"]  # which no commit holds
    (folder / "model.txt").write_text("two")
    assert asked(script)["changed"]
    git(folder, "add", "model.txt")
    assert asked(script)["changed"]
    git(folder, "checkout", "-q", "--orphan", "unborn")
    assert asked(script) == {}


@needs_git
@pytest.mark.parametrize("name", ["strip", "a=b"])
def test_git_runs_no_program_of_the_repository_and_keeps_its_index(script, tmp_path, name):
    folder, ran = script.parent, tmp_path / "ran"
    (program := folder / ".git/hooks/post-index-change").write_text(
        f'#!/bin/sh\necho "$1" >> {ran}\n[ "$1" = filter ] && cat\n'
    )
    program.chmod(0o755)
    git(folder, "config", "core.fsmonitor", f"{program} monitor")
    git(folder, "config", f"filter.{name}.clean", f"{program} filter")
    git(folder, "config", f"filter.{name}.required", "true")
    (folder / ".git/info/attributes").write_text(f"*.txt filter={name}\n")
    os.utime(folder / "model.txt", (1, 1))
    index = (folder / ".git/index").read_bytes()
    assert asked(script).get("changed") is (False if name == "strip" else None)
    assert not ran.exists() and (folder / ".git/index").read_bytes() == index
    git(folder, "status")  # which does all that
    assert {"monitor", "filter"} < set(ran.read_text().split())
    assert (folder / ".git/index").read_bytes() != index


@needs_git
def test_no_logger_waits_long_for_a_slow_git(script, tmp_path, run_by, monkeypatch):
    go, slow = tmp_path / "go", tmp_path / "bin/git"
    slow.parent.mkdir()
    waiting = f'case "$*" in *" status "*) until [ -e {go} ]; do sleep 0.05; done;; esac'
    slow.write_text(f'#!/bin/sh\n{waiting}\nexec {shutil.which("git")} "$@"\n')
    slow.chmod(0o755)
    monkeypatch.setenv("PATH", f"{slow.parent}:{os.environ['PATH']}")
    monkeypatch.setattr(lookups, "PATIENCE", 0.05)
    run_by(script)
    try:
        with logger(long := tmp_path / "long.h5"):
            wait_until(lambda: "commit" in provenance(long))
            logger(short := tmp_path / "short.h5").close()
            go.touch()
            wait_until(lambda: "changed" in provenance(long))
    finally:
        go.touch()
    assert provenance(short).keys() == provenance(long).keys() - {"changed"}
    assert ", perhaps with changes;" in cli_here("info", short).stdout


@needs_git
@pytest.mark.parametrize("fault", ["no git", "a broken repository", "no script"])
def test_a_failure_is_no_error(script, path, run_by, monkeypatch, capfd, fault):
    if fault == "no git":
        monkeypatch.setenv("PATH", str(path.parent))
    elif fault == "a broken repository":
        (script.parent / ".git/config").write_text("[")
    run_by("<stdin>" if fault == "no script" else script)
    monkeypatch.setitem(sys.modules, "arbor", None)
    logger(path).close()
    assert provenance(path).keys() - {"gpu", "script"} == {"gpulog", "python", "frameworks"}
    assert ("script" in provenance(path)) == (fault != "no script")
    assert capfd.readouterr() == ("", "")


@needs_git
def test_gpulog_run_gives_the_commit_of_its_experiment(script, path, monkeypatch):
    monkeypatch.setattr(lookups, "PATIENCE", 60)
    plan = shutil.copy(ROOT / "examples/odour_pulses.yaml", script.parent)
    cli_here("run", plan, "--device", "cpu", "--duration", 0.001, "-o", path)
    facts = [provenance(path)[key] for key in ("script", "commit", "changed")]
    assert facts == ["gpulog run", git(script.parent, "rev-parse", "HEAD"), True]


def test_later_frameworks_are_there_after_a_crash(tmp_path, path, monkeypatch):
    def install(name, text, is_lazy=False):
        (tmp_path / name).mkdir()
        (tmp_path / name / "__init__.py").write_text(text)
        spec = util.spec_from_file_location(name, tmp_path / name / "__init__.py")
        loader = util.LazyLoader(spec.loader) if is_lazy else spec.loader
        monkeypatch.setitem(sys.modules, name, module := util.module_from_spec(spec))
        loader.exec_module(module)

    with logger(path) as log:
        install("arbor", "__version__ = '0.11'")
        install("nest", f"open({str(tmp_path / 'loaded')!r}, 'w').close()", is_lazy=True)
        install("norse", "")
        (tmp_path / "norse-1.1.0.dist-info").mkdir()
        log.create_array("V", 1)
        crashed = copy_as_crashed(path, tmp_path / "crashed.h5")
        install("neuron", "__version__ = '9.0'")
    before = provenance(crashed)
    assert before["frameworks"].items() > {"arbor": "0.11", "norse": "1.1.0"}.items()
    assert provenance(path)["frameworks"] == before["frameworks"] | {"neuron": "9.0"}
    assert provenance(gpulog.recover(crashed)) == before
    assert not (tmp_path / "loaded").exists()


def test_the_gpu_is_named(cuda_context, tmp_path):
    from pycuda import gpuarray

    name, row = cuda_context.get_device().name(), gpuarray.to_gpu(np.zeros(2))
    logger(tmp_path / "host.h5").close()
    assert provenance(tmp_path / "host.h5")["gpu"] == name  # since its context is current

    def without_a_context():
        with logger(tmp_path / "device.h5") as log:
            V = log.create_array("V", 2)
            assert "gpu" not in provenance(tmp_path / "device.h5")
            V.append(row)

    with ThreadPoolExecutor() as threads:
        threads.submit(without_a_context).result()
    assert provenance(tmp_path / "device.h5")["gpu"] == name


def test_continuing_merging_copying_and_exporting(tmp_path, run_by):
    def write(name, script, lpu="a", mode="a", saves=True):
        (tmp_path / script).touch()
        run_by(tmp_path / script)
        with logger(tmp_path / name, mode=mode) as log:
            log.create_array(f"{lpu}/V", 2).extend(ramp(3, 2))
            if saves:
                log.checkpoint({})
        return tmp_path / name

    def scripts(path):
        first = provenance(path)
        return [own.get("script") for own in (first, *first.get("others", ()))]

    one = write("1.h5", "one.py")
    assert scripts(write("1.h5", "one.py", mode="resume")) == ["one.py"]
    two = write("2.h5", "two.py", "b")
    assert scripts(gpulog.merge([two, one], tmp_path / "both.h5")) == ["one.py", "two.py"]
    equal = gpulog.merge([one, write("3.h5", "one.py", "b")], tmp_path / "equal.h5")
    assert provenance(equal) == provenance(one)
    runs = gpulog.open_many([one, write("4.h5", "four.py")])
    assert (set(runs.coords), runs.attrs) == ({"run", "file", "time", "neuron"}, {})
    assert scripts(write("1.h5", "two.py", mode="resume")) == ["one.py", "two.py"]
    assert "\nand by: two.py; gpulog" in cli_here("info", one).stdout
    assert provenance(gpulog.copy(one, tmp_path / "cut.h5", stop=DT)) == provenance(one)
    cli_here("export", one, "--format", "nwb", "-o", tmp_path / "1.nwb")
    with pytest.importorskip("pynwb").NWBHDF5IO(tmp_path / "1.nwb") as file:
        assert json.loads(file.read().data_collection) == provenance(one)
    assert provenance(tmp_path / "1.nwb") == provenance(one)
    assert scripts(gpulog.copy(tmp_path / "1.nwb", tmp_path / "back.h5")) == ["one.py", "two.py"]
    for edited in ("By hand.", '{"commit": 5}', '{"others": [1]}'):
        with h5py.File(tmp_path / "1.nwb", "r+") as file:
            file["general/data_collection"][()] = edited
        assert provenance(tmp_path / "1.nwb") == {}
    assert scripts(write("1.h5", "new.py", mode="w")) == ["new.py"]
    with pytest.raises(KeyError), logger(tmp_path / "5.h5", mode="resume") as log:
        log.create_array("V", 1).append([1.0])
        raise KeyError
    assert scripts(write("5.h5", "mended.py", mode="resume")) == ["mended.py"]


@pytest.mark.parametrize("version", [1, 2])
def test_a_released_file_has_none_and_gets_no_false_one(tmp_path, path, version):
    shutil.copy(ROOT / f"tests/format_{version}/closed.h5", path)
    assert provenance(path) == provenance(gpulog.copy(path, tmp_path / "copy.h5")) == {}
    with gpulog.open(path) as recording:
        logger(path, recording.dt, mode="a").close()
    ((key, (later,)),) = provenance(path).items()
    assert (key, later["gpulog"]) == ("others", gpulog.__version__)
    assert "\nmade by: unknown\nand by: " in cli_here("info", path).stdout
