"""`make gpu-check` must be able to fail, and must survive a part that hangs."""

import json
import os
import subprocess
import sys
import time

import pytest
import standin
from support import ROOT, is_running, python, wait_until

from benchmarks.harness import Bench
from tools import build_pycuda
from tools.gpu_check import ncu, sanitizer
from tools.gpu_check.steps import CANNOT_RUN, FIGURES, JUNIT, TOO_SLOW, Check, Step


def script(name, code, seconds=60):
    return Step(name, seconds, [sys.executable, "-c", code])


def run(folder, *steps, seconds=120, allows_missed=False):
    (work := folder / "work").mkdir(exist_ok=True)
    check = Check(folder, work, os.environ | {"PYTHONFAULTHANDLER": "1"})
    check.run(steps, time.monotonic() + seconds)
    return check.conclude(allows_missed), json.loads((folder / "figures.json").read_text())


def statuses(figures):
    return {name: outcome["status"] for name, outcome in figures.items()}


def test_a_part_that_hangs_or_fails_costs_no_other(tmp_path, capsys):
    hang = "import subprocess as s; p = s.Popen(['sleep', '99']); print(p.pid, flush=1); p.wait()"
    passed, figures = run(
        tmp_path,
        script("install", ""),
        script("a:hangs", hang, seconds=3),
        script("a:fails", "exit('MISSED speed: 3.2')"),
        script("unfit", f"print('no such tool'); exit({CANNOT_RUN})"),
        script("last", f"open({FIGURES!r}, 'w').write('[7]')"),
    )
    assert not passed
    assert list(statuses(figures).values()) == ["passed", "FAILED", "FAILED", "not run", "passed"]
    assert figures["last"]["figures"] == [7] and "stopped after 3 s" in figures["a:hangs"]["why"]
    said, log = capsys.readouterr().out, (tmp_path / "a.log").read_text()
    assert "MISSED speed: 3.2" in said and said.endswith("a:hangs, a:fails; not run: unfit\n")
    assert "in wait" in log and "MISSED" in log
    wait_until(lambda: not is_running(int(log.splitlines()[1])))


@pytest.mark.parametrize(("first", "seconds"), [("exit(1)", 60), ("", 0)])
def test_a_part_that_is_not_reached_keeps_no_earlier_pass(tmp_path, first, seconds):
    assert run(tmp_path, script("install", ""), script("a", ""), script("other half", ""))[0]
    passed, figures = run(tmp_path, script("install", first), script("a", ""), seconds=seconds)
    assert not passed
    assert statuses(figures) == {"install": "FAILED", "a": "FAILED", "other half": "passed"}


def test_tests_that_skip_are_not_run(tmp_path):
    (file := tmp_path / "test_it.py").write_text(
        "import pytest\ndef test_a(): pytest.skip('no CuPy')\ndef test_b(): pass\n"
    )
    command = [sys.executable, "-m", "pytest", JUNIT, file]
    _, figures = run(tmp_path, Step("both", 60, command), Step("a", 60, [*command, "-k", "test_a"]))
    assert statuses(figures) == {"both": "passed", "a": "not run"}
    assert figures["both"]["tests"]["not_run"] == {"no CuPy": ["test_a"]}


@pytest.mark.parametrize(("ratio", "status"), [(9.5, TOO_SLOW), (10, 0)])
def test_a_missed_target_fails_with_its_figure(tmp_path, ratio, status):
    code = f"""
        import runpy, benchmarks.host
        benchmarks.host.rows = lambda bench: bench.verdict("speed", {ratio}, 10)
        runpy.run_module("benchmarks")
    """
    options = ["--require-targets", "--json", tmp_path / "f.json", "--folder", tmp_path]
    done = python(code, "host.rows", *options, cwd=ROOT)
    assert done.returncode == status
    assert done.stderr == "MISSED speed: 9.5, for a target of at least 10\n" * bool(status)
    assert json.loads((tmp_path / "f.json").read_text())["ratios"][0]["ratio"] == ratio


@pytest.mark.parametrize(("figure", "is_met"), [(-4.6, True), (5.1, False), (float("nan"), False)])
def test_an_upper_limit_alone_has_no_lower_one(tmp_path, figure, is_met):
    assert Bench(tmp_path, 1, small=False).keep("further %", figure, 0, 5) == is_met


@pytest.mark.parametrize(
    ("is_right", "allows_missed", "passes", "status"),
    [(True, True, True, "MISSED"), (True, False, False, "MISSED"), (False, True, False, "FAILED")],
)
@pytest.mark.slow
def test_a_missed_target_may_be_allowed_but_no_wrong_result(
    tmp_path, capsys, is_right, allows_missed, passes, status
):
    code = f"""if True:
        import runpy, sys
        sys.path.insert(0, {str(ROOT)!r})
        from benchmarks import harness, host
        def rows(bench):
            bench.verdict("speed", 9.5, 10)
            harness.require({is_right}, "rows differ")
        host.rows = rows
        sys.argv[1:] = ["host.rows", "--require-targets"]
        runpy.run_module("benchmarks")
    """
    steps = script("install", ""), script("bench", code)
    passed, figures = run(tmp_path, *steps, allows_missed=allows_missed)
    assert (passed, figures["bench"]["status"]) == (passes, status)
    assert ("MISSED speed: 9.5" if is_right else "rows differ") in figures["bench"]["why"]
    assert capsys.readouterr().out.endswith(f"{status} in bench\n")


@pytest.mark.slow
def test_it_fails_without_a_gpu(monkeypatch):
    from tools.gpu_check import install

    monkeypatch.setattr(install, "PYTHON", sys.executable)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(SystemExit, match="no GPU can be used"):
        install.require_gpu()


@pytest.mark.parametrize("is_same_python", [True, False])
def test_only_this_pythons_environment_is_used_again(tmp_path, monkeypatch, is_same_python):
    from tools.gpu_check import install

    monkeypatch.setattr(install, "VENV", tmp_path)
    monkeypatch.setattr(install, "PYTHON", own := tmp_path / "bin/python")
    own.parent.mkdir()
    own.symlink_to(sys.executable if is_same_python else "/bin/sh")
    (tmp_path / "built").touch()
    install.make_environment()
    assert own.samefile(sys.executable) and (tmp_path / "built").exists() == is_same_python


def test_a_rehearsal_finds_the_real_headers_for_pycuda(driver):
    assert build_pycuda.cuda_root() / "include" == standin.cuda_headers()


UNDER_A_TOOL = """
import ctypes, os
is_under_tool = "TOOL" in os.environ
def test_before(): pass
def test_planted(): {}
def test_after(): pass
"""


@pytest.mark.parametrize(
    ("planted", "begun", "fault"),
    [
        ("pass", 3, None),
        ("is_under_tool and ctypes.PyDLL(None).sleep(999)", 3, "::test_planted stalled or crashed"),
        ("assert not is_under_tool", 3, "failed under the sanitizer"),
        ("assert False", 0, "fails without the sanitizer"),
    ],
    ids=["right", "stalls with the GIL", "fails", "fails anyway"],
)
@pytest.mark.slow
def test_a_stall_under_the_sanitizer_is_named_and_costs_no_other_test(
    tmp_path, monkeypatch, capsys, planted, begun, fault
):
    (tmp_path / "test_it.py").write_text(UNDER_A_TOOL.format(planted))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    stalls = "sleep" in planted
    outcome = sanitizer.sanitize(["env", "TOOL=1"], "test_it.py", [], 2 if stalls else 100)
    assert outcome["begun"] == begun
    assert any(fault in found for found in outcome["faults"]) if fault else not outcome["faults"]
    if stalls:
        assert "line 5 in test_planted" in capsys.readouterr().out


def test_ncus_table_is_read_and_a_kernel_that_it_lacks_is_noticed():
    """The layout is that of `ncu --csv --page=raw` 2025.3, which sorts the metrics by name."""
    metrics = sorted(ncu.METRICS.values())
    lines = [["ID", "Kernel Name", "Block Size", *metrics], ["", "", "", "ns", "", "", "", ""]]
    lines += [["0", "take_rows", "(256, 1, 1)", "2,048", "24", "7296", "1.5", "900"]]
    launches = ncu.launches_in("\n".join(",".join(f'"{c}"' for c in line) for line in lines))
    figures = {"ns": 2048, "registers": 24, "threads": 7296, "stalls": 1.5, "instructions": 900}
    assert launches == [{"kernel": "take_rows", **figures}]
    missing = ncu.left_out(launches)
    assert {"take_sample", "advance_neurons", "sum_inputs"} <= missing
    assert "take_rows" not in missing


def tool(folder, name, *arguments):
    command = [sys.executable, "-m", f"tools.gpu_check.{name}", "f.json", *arguments]
    paths = os.pathsep.join([str(ROOT), str(ROOT / "tests")])
    subprocess.run(command, cwd=folder, env=os.environ | {"PYTHONPATH": paths}, check=True)
    return json.loads((folder / "f.json").read_text())


def test_the_work_for_ncu_runs_before_a_rehearsal_stops(driver, tmp_path):
    with pytest.raises(subprocess.CalledProcessError) as stopped:
        tool(tmp_path, "ncu", "report")
    assert stopped.value.returncode == CANNOT_RUN


def test_the_main_job_past_its_first_stair(tmp_path):
    figures = tool(tmp_path, "main_job", "--device", "cpu", "--seconds", "3")
    assert 0 < figures["I_drive_error"] < 1e-3 and figures["spikes"] > 355 * 3 * 68


def test_the_standin_gives_the_answers_that_gpulog_needs_and_else_the_harsher(driver, tmp_path):
    answers = tool(tmp_path, "assumptions")
    assert answers["cuMemFree waits for queued work"] == "no"
    assert answers["cuMemFree breaks another stream's capture"] == "yes"
    assert answers["a misaligned load is a fault that stays"] == "yes"
    assert answers["an upload from pageable memory has read it when the call returns"] == "no"
