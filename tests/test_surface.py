"""What was released stays: these may grow, and nothing in them may change or go."""

import inspect

import numpy as np
import pytest
import typer
from support import logger

import gpulog
from gpulog import cli, neurokernel

POPULATION = {
    "record": "log, name, variables, **array_options",
    "run": "steps, stimulus, *, progress=False, stream=None",
    "reset": "",
    "save": "log, name",
    "restore": "recording, name",
    "time": None,
    "device": None,
}
LOG = {"append": "row, stream=None", "extend": "rows, stream=None", "steps": None, "attrs": None}
LOG |= {"skip_to": "time", "handle": None, "prepare_device": ""}
TIMES = "t0=None, stamp='end', ahead=False"
EVENTS = {
    "extend_bits": "words, stream=None",
    "append_indices": "indices, stream=None, count=None",
    "extend_events": "times, indices, until, **fields",
}
SEL = {"sel": "ids=None, start=None, stop=None, *, trial=None, batch=None, where=None"}
SEL |= {"batch": None, "coords": None}


MADE_BY_GPULOG = "ArrayLog SpikeLog Probe Recording Group Array Spikes Ragged WriteError".split()  # noqa: SIM905


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return str(inspect.Signature(bare))[1:-1]


def surface(item):
    members = {name: getattr(type(item), name, None) for name in dir(item) if name[0] != "_"}
    return {k: signature(v) if inspect.isfunction(v) else None for k, v in members.items()}


def plain(names):
    return dict.fromkeys(names.split())


def undocumented(item):
    """What the docstrings of a function, or of a class and its members, leave out."""
    name, text = item.__qualname__, inspect.getdoc(item) or ""
    is_made_by_users = not inspect.isclass(item) or item.__name__ not in MADE_BY_GPULOG
    wanted = inspect.signature(item).parameters if is_made_by_users else ()
    lacks = [f"{name}: {p}" for p in wanted if p != "self" and f"`{p}`" not in text]
    lacks += [] if "\n\n    " in text else [f"{name}: an example"]
    for key, member in inspect.getmembers(item) if inspect.isclass(item) else ():
        if inspect.isfunction(member) and key[0] != "_" and "gpulog" in member.__module__:
            lacks += undocumented(member)
        elif isinstance(member, property) and key[0] != "_" and not member.__doc__:
            lacks.append(f"{name}.{key}")
    return lacks


def test_everything_public_is_documented_and_says_what_it_holds(path):
    with logger(path) as log:
        V, spikes = log.create_array("a/V", 3, units="mV"), log.create_spikes("a/s", 3, batch=2)
        ragged, probe = log.create_ragged("r", "f4"), log.probe({"a/V": np.zeros(3)})
        with log.trial():
            probe.sample()
        assert repr(log) == f"<gpulog logger {path}, dt = 0.0001 s: a/V, a/s, r>"
    n_dict = {key: [0] for key in ("id", "V", "V_prev", "X_1", "X_2", "X_3")}
    with gpulog.open(path) as recording:
        shown = [
            (log, "closed: a/V, a/s, r"),
            (V, "a/V: 1 steps of (3,) float64 mV"),
            (spikes, "a/s: 0 steps of (2, 3) spike counts"),
            (ragged, "r: 0 steps of vectors of float32"),
            (probe, "probe of a/V"),
            (gpulog.HodgkinHuxley(4, 1e-4, device="cpu"), "4 neurons in float64 on cpu"),
            (gpulog.OlfactoryReceptor(2, 1e-3, device="cpu"), "dt = 0.001 s, at 0 s"),
            (neurokernel.Olfactory_receptor(n_dict, np.zeros(1, "i4"), 1e-4), "1 neurons on cpu"),
            (neurokernel.OutputProcessor([("V", None)], "a.h5"), "of V: a.h5"),
            (recording, "a/V, a/s, r; 1 trials"),
            (recording["a"], "a: V, s"),
            (recording["a/V"], "a/V: (1, 3) float64 mV"),
            (recording["a/s"], "a/s: 2 x 3 neurons, 0 steps"),
            (recording["r"], "r: 0 vectors of float32"),
        ]
        assert [(item, text) for item, text in shown if text not in repr(item)] == []
    assert all(repr(item).endswith(": closed>") for item, _ in shown[-5:])
    public = [type(item) for item, _ in shown] + [getattr(gpulog, n) for n in gpulog.__all__]
    assert [lack for item in public for lack in undocumented(item)] == []


def test_the_top_level():
    found = {name: getattr(gpulog, name) for name in gpulog.__all__}
    assert issubclass(found.pop("WriteError"), OSError)
    assert {name: signature(item) for name, item in found.items()} == {
        "Logger": "path, dt, *, mode='x', rewind=None, compression=None, "
        "buffer_bytes=268435456, flush_interval=1.0, sync=True, on_nonfinite='ignore'",
        "HodgkinHuxley": "size, dt, *, device='auto', dtype='float64', ids=None, seed=0, **values",
        "OlfactoryReceptor": "size, dt, *, device='auto', dtype='float64', ids=None, seed=0, "
        "**values",
        "copy": "source, output, *, names=None, ids=None, start=None, stop=None, trials=None, "
        "compression='keep', tolerance=None",
        "get_include": "",
        "load_model": "path",
        "merge": "paths, output, *, virtual=False",
        "open": "path, *, dt=None",
        "plot": "recording, group=None, *, ids=None, start=None, stop=None, axes=None, "
        "trial=None, batch=None",
        "recover": "path, output=None",
    }


def test_writing_and_reading(path):
    with logger(path) as log:
        logs = [log.create_array("a", 1), log.create_spikes("s", 1)]
        logs += [log.create_table("t", [("x", int)]), log.create_ragged("r", int)]
        probe = log.probe({"a": np.zeros(1)})
    assert surface(probe) == {"sample": "stream=None", "replay": "stream=None", "handle": None}
    assert list(map(surface, logs)) == [LOG, LOG | EVENTS, LOG, LOG]
    assert surface(log) == {
        "create_array": "name, shape, dtype='float64', *, units='', ids=None, coords=None, "
        f"select=None, every=1, over=None, start=None, stop=None, dt=None, {TIMES}, reduce=None, "
        "store_as=None, tolerance=None, chunkshape=None, batch=None",
        "create_spikes": "name, size, *, ids=None, coords=None, select=None, start=None, "
        f"stop=None, dt=None, {TIMES}, batch=None, exact=False, fields=None",
        "create_table": f"name, dtype, *, {TIMES}",
        "create_ragged": f"name, dtype, *, {TIMES}",
        "probe": "sources",
        "trial": "member_labels=None, /, **labels",
        "write": "name, array",
        "stats": "",
        "flush": "",
        "close": "",
        "checkpoint": "state",
        **plain("attrs time restored"),
    }
    with gpulog.open(path) as recording:
        assert surface(recording) == plain("dt attrs trials") | {
            "refresh": "",
            "close": "",
            "check": "",
            "to_neo": "group=None",
            "to_pynapple": "group=None",
            "to_xarray": "group=None",
            "batches": "names, length, batch_size, *, shuffle=False, seed=0",
        }
        array = SEL | plain("shape ndim dtype units over ids dt times gaps steps attrs")
        assert surface(recording["a"]) == surface(recording["t"]) == array
        spikes = SEL | plain("ids dt times columns members fields gaps steps attrs")
        assert surface(recording["s"]) == spikes | {"trains": "", "bin": "width"}
        assert surface(recording["r"]) == plain("dtype dt times gaps steps attrs")


@pytest.mark.parametrize("model", ["HodgkinHuxley", "OlfactoryReceptor"])
def test_the_populations(model):
    assert surface(getattr(gpulog, model)(1, 1e-4, device="cpu")) == POPULATION


def test_neurokernels_class():
    assert neurokernel.__all__ == ["Olfactory_receptor", "OutputProcessor"]
    assert signature(neurokernel.OutputProcessor) == "var_list, filename, sample_interval=1"
    assert signature(neurokernel.Olfactory_receptor) == "n_dict, spk, dt, debug=False, LPU_id=None"
    n_dict = {key: [0] for key in ("id", "V", "V_prev", "X_1", "X_2", "X_3")}
    assert surface(neurokernel.Olfactory_receptor(n_dict, np.zeros(1, "i4"), 1e-4)) == {
        "update_I": "synapse_state, st=None",
        "eval": "st=None",
        "post_run": "",
        **plain("num_neurons dt debug LPU_id spk I_file V_file"),
        **plain("I I_drive binding_rate state V V_prev X_1 X_2 X_3"),
    }


def test_the_commands():
    commands = typer.main.get_command(cli.app).commands
    found = {k: " ".join(o for p in v.params for o in p.opts) for k, v in commands.items()}
    assert found == {
        "run": "experiment --input --dt --duration --seed --every --device --lpu --model "
        "--debug --checkpoint --overwrite --resume --on-nonfinite -o --output",
        "info": "file --json --check --stats",
        "watch": "file --lpu",
        "plot": "file --lpu --ids --start --stop --trial --batch --dt -o --output",
        "export": "file --format -o --output --window --batch --dt",
        "recover": "file -o --output",
        "merge": "files -o --output",
        "copy": "file -o --output --names --ids --start --stop --trials --compression --tolerance",
        "tune": "folder --from",
        "doctor": "",
    }
