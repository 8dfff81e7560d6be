"""Experiments, circuits and stimuli as people write and save them."""

import gzip
import json

import h5py
import numpy as np
import pytest
from support import DT, logger

from gpulog.experiment.schema import Overrides, load_experiment

equal = np.testing.assert_array_equal
SOMAS = "duration: 1 ms\nlpus:\n  a:\n    model: HodgkinHuxley\n    size: 2\n"


def load(tmp_path, text, name="e.yaml", **overrides):
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    experiment = load_experiment(tmp_path / name, Overrides(**overrides))
    experiment.check_trials()
    return experiment


def fed(experiment):
    lpu = experiment.lpus[0]
    return np.broadcast_to(
        lpu.stimulus.first.rows(0, experiment.steps, range(len(lpu.ids))),
        (experiment.steps, len(lpu.ids)),
    )


def from_file(tmp_path, content, size=2, name="s.csv"):
    if content is not None:
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return fed(
        load(tmp_path, f"lpus: {{a: {{model: HodgkinHuxley, size: {size}, stimulus: {name}}}}}")
    )


@pytest.mark.parametrize("dt", ["1e-4", "0.1 ms", "100us", "'0.0001'", "1.0E-4 S", "100 µs"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_every_spelling_of_dt(tmp_path, dt, encoding):
    assert load(tmp_path, f"dt: {dt}\n{SOMAS}".replace("\n", "\r\n").encode(encoding)).dt == 1e-4


@pytest.mark.parametrize(
    ("stimulus", "expected"),
    [
        ("3", [[3, 3]] * 10),
        ("{constant: [1, 2]}", [[1, 2]] * 10),
        (
            "{baseline: 1, pulses: [{start: 0.3 ms, stop: 5e-4, "
            "amplitude: [2, 4]}, [4e-4, 1, 10]]}",
            [[1, 1]] * 3 + [[3, 5], [13, 15]] + [[11, 11]] * 5,
        ),
        (
            "{steps: [{at: 0.2 ms, value: 5}, {at: 0.9 ms, value: [0, 1]}]}",
            [[0, 0]] * 2 + [[5, 5]] * 7 + [[0, 1]],
        ),
    ],
)
def test_constant_pulses_and_steps(tmp_path, stimulus, expected):
    equal(fed(load(tmp_path, f"{SOMAS}    stimulus: {stimulus}")), expected)


BOMB = "a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SOMAS + "    size: 3", "line 6: the key 'size' is repeated"),
        (SOMAS + "    stimulos: 3", "LPU a.*did you mean 'stimulus'"),
        (SOMAS + "    dtype: float32\n    stimulus: 1e39", "too large for float32"),
        (SOMAS + "    stimulus: 5 uA", "stimulus must be a finite number"),
        (SOMAS + "---\ndt: 1", "expected a single document"),
        (SOMAS + "duraton: 3", "did you mean 'duration'"),
        (SOMAS + "    parameters: {gna: 3}", "did you mean 'gNa'"),
        (SOMAS + "    parameters: {gNa: '1,5'}", "gNa must be a finite number"),
        (SOMAS + "    record: [v]", "did you mean 'V'"),
        (SOMAS + "    record: {V: {evry: 2}}", "did you mean 'every'"),
        (SOMAS + "    record: {V: {select: [2]}}", "V has no id 2"),
        (SOMAS + "    record: {V: {start: 0.25 ms}}", "not on the grid"),
        (SOMAS + "    stimulus: [1, 2, 3]", "3 columns for 2 neurons"),
        (SOMAS + "    stimulus: .nan", "finite"),
        (SOMAS + "    stimulus: {pulses: [[0.12 ms, 0.15 ms, 5]]}", "not on the grid"),
        (SOMAS + "    stimulus: {pulses: [[1e-12, 2e-12, 5]]}", "must last for a step or more"),
        (SOMAS + "    stimulus: {steps: [[0.12 ms, 5], [0.15 ms, 0]]}", "not on the grid"),
        (SOMAS + "dt: 1", "dt must be from"),
        (SOMAS + "dt: 3 weeks", "must be a time"),
        (SOMAS.replace("Hux", "Hex"), "did you mean 'HodgkinHuxley'"),
        (SOMAS.replace("duration: 1 ms", ""), "has no end"),
        (SOMAS.replace("    size", "\tsize"), "not tabs"),
        ("x: !!python/object/apply:os.getpid []", "line 1"),
        ("", "must be a mapping"),
        (BOMB, "aliases expanded"),
        ("&a [*a]", "refers to itself"),
        ("[" * 100 + "]" * 100, "nested more than"),
        ("[" * 100_000, "nest"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_mistake_in_an_experiment_is_named(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        load(tmp_path, text)


@pytest.mark.parametrize(
    ("setting", "key"),
    [
        *((f"{key}:", key) for key in ("dt", "seed", "device", "compression", "trials")),
        ("dt: null", "dt"),
        *((f"    {key}:", key) for key in ("stimulus", "record", "parameters", "dtype", "extern")),
        ("    parameters: {gNa: }", "gNa"),
        ("    record: {V: {every: }}", "every"),
        ("    stimulus: {pulses: [[0, 1, 5]], baseline: }", "baseline"),
    ],
)
def test_a_key_without_a_value_is_refused(tmp_path, setting, key):
    with pytest.raises(ValueError, match=f": {key} has no value"):
        load(tmp_path, SOMAS + setting)


def test_a_variable_needs_no_options_and_a_recordings_null_is_the_default(tmp_path):
    assert list(load(tmp_path, f"{SOMAS}    record: {{spikes: }}").lpus[0].record) == ["spikes"]
    stimulus = {"pulses": [[0, 1, "$dose"]], "baseline": None}
    lpus = {"a": {"model": "HodgkinHuxley", "size": 1, "stimulus": stimulus}}
    with logger(tmp_path / "old.h5") as log:
        log.attrs["experiment"] = {"duration": DT, "trials": {"dose": [5]}, "lpus": lpus}
    equal(fed(load_experiment(tmp_path / "old.h5", Overrides())), [[5]])


@pytest.mark.parametrize(
    ("stimulus", "fault"),
    [
        ("[5, -1]", "-1 at 0 s"),
        ("{baseline: 2, pulses: [[0.5, 0.5001, -3]]}", "-1 at 0.5 s"),
        ("{baseline: -1, pulses: [[0, 0.5, 3], [0.5001, 1, 3]]}", "-1 at 0.5 s"),
        ("{steps: [[0.3, 5], [0.7, -2]]}", "-2 at 0.7 s"),
        ("{ramp: [[0, 2, 1, -3]]}", r"-0\.\d+ at 0.9"),
        ("s.csv", "-4 in line 3"),
        ("{baseline: 3, pulses: [[0.5, 0.6, -3]]}", None),
        ("{ramp: [[0, 2, 1, -1]]}", None),
    ],
)
@pytest.mark.filterwarnings("ignore:.*lies outside it")
def test_a_negative_odour_is_refused_where_the_run_would_meet_it(tmp_path, stimulus, fault):
    (tmp_path / "s.csv").write_text("time (s),odour\n0,5\n0.5,-4\n")
    text = f"duration: 1\nlpus: {{a: {{model: OlfactoryReceptor, size: 2, stimulus: {stimulus}}}}}"
    if fault:
        with pytest.raises(ValueError, match=f"is {fault}.*takes nothing below 0 uM"):
            load(tmp_path, text)
    else:
        assert fed(load(tmp_path, text)).min() == pytest.approx(0, abs=1e-4)


def test_labels_find_their_neurons_in_any_letter_case(tmp_path):
    (tmp_path / "s.csv").write_text("B,A\n1.5,2.5\n")
    text = "lpus: {x: {model: HodgkinHuxley, ids: [a, b], stimulus: s.csv}}"
    equal(fed(load(tmp_path, text)), [[2.5, 1.5]])


def test_a_change_in_the_middle_of_a_long_stimulus_is_seen(tmp_path):
    np.save(tmp_path / "s.npy", np.zeros(2_200_000))
    stored = json.dumps(load(tmp_path, f"{SOMAS}    stimulus: s.npy").resolved)
    np.load(tmp_path / "s.npy", "r+")[1_100_000] = 1
    with pytest.raises(ValueError, match="has changed"):
        load(tmp_path, stored)


def test_names_stay_text_and_anchors_work(tmp_path):
    text = "duration: 1\nlpus:\n  no: &a {model: hodgkin_huxley, ids: [007, on]}\n"
    text += "  1: {<<: *a, ids: [x]}"
    assert {u.name: u.ids.tolist() for u in load(tmp_path, text).lpus} == {
        "no": ["007", "on"],
        "1": ["x"],
    }


CLEAN = "time (ms),0,1\n0,1.5,-2\n0.2,1234.5,0\n0.3,0.25,7\n"


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", ";").replace(".", ",").replace("1234", "1.234"),
        CLEAN.replace("1234.5", '"1,234.5"').replace("-2", "\u22122"),
        CLEAN.replace(",", " , ").upper(),
        CLEAN.replace(",", "   "),
        CLEAN.replace("\n", ",\r\n\r\n,,\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("utf-16-be"),
        f"Odour, 3 trials; in µM\n\n{CLEAN}".encode("cp1252"),
        f"# {CLEAN}",
        "1,Time_s,0\n-2,0,1.5\n0,2e-4,1234.5\n7,3e-4,0.25",
        "time,0,1\nms,uA,uA\n" + CLEAN.partition("\n")[2],
        "time,0,1\nms,-,-\n" + CLEAN.partition("\n")[2],
        CLEAN.replace("time", "Elapsed time"),
        CLEAN.replace("time (ms)", "milliseconds"),
        ",t [ms],0,1\n0,0,1.5,-2\n1,0.2,1234.5,0\n2,0.3,0.25,7\n",
        ",1,0\n0,-2,1.5\n1,-2,1.5\n2,0,1234.5\n3,7,0.25\n",
        "V1,V2\n1.5,-2\n1.5,-2\n1234.5,0\n0.25,7\n",
        "1.5,-2\n1.5,-2\n1234.5,0\n0.25,7\n",
    ],
    ids=range(23),
)
def test_a_csv_file_as_people_save_it(tmp_path, content):
    equal(from_file(tmp_path, content), [[1.5, -2], [1.5, -2], [1234.5, 0], [0.25, 7]])


@pytest.mark.parametrize(
    "content", ["odour\n1,5\n2,25\n", "1,5\n2,25\n3\n", "Title\n\n1.5\n2.25\n"]
)
def test_one_column_goes_to_every_neuron(tmp_path, content):
    equal(from_file(tmp_path, content, size=3)[:2], [[1.5] * 3, [2.25] * 3])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1,5\n2,5\n", "line 1: .* 2 columns or one number"),
        ("a\tb\n1,234\t5\n", "line 2: .* decimals or thousands: write 1,2340 or 1234"),
        ("a;b\n1,5;1.234\n", "line 2"),
        ("time,a\n0,1\n1,2\n", r'line 1: .* as "time \(s\)"'),
        ("t (s),a\n0,1\n0,2\n", "must increase"),
        ("1.0,2\n3.0\n", "line 2: it has 1 values"),
        ("1.0,2\n3.0,nan\n", "line 2: 'nan' is not a finite number"),
        ("1.0,2x\n3.0,4\n", "line 1: .* neither a header nor"),
        ("a,b\n1.0,\n3.0,4\n", "line 1: .* 2 names for rows of 1"),
        ("a,b\n,1.0\n3.0,4\n", "line 2"),
        ("1.0,2,3\n", "3 columns for 2 neurons"),
        ("0,1\n1.5,2.5\n", "line 1: .* may be a header or the first row"),
        ("#DIV/0!\n1.5\n", "line 1: .* is neither"),
        ("a,b\n#N/A,1.5\n2,1.5\n", "line 2: .* is neither"),
        ("\uff10.5\n1.5\n", "line 1: .* is neither"),
        ("a,state\n1.5,checked\n", "line 2 is .*checked.*in a last column"),
        ("1,0\n0,0\n5.5,5.5\n", "line 1: .* may be a header or the first row"),
        ("1,O\n0.5,1.5\n", "line 1: .* is neither"),
        ("b (uA),0 (uA)\n0.5,1.5\n", "line 1: the label 'b' is no id"),
        ("onset (ms),odour\n0,5\n2,7\n", "line 1: onset is in ms.*call times"),
        ("a,b\n", "no row of numbers"),
        (b"PK\x03\x04", "workbook"),
    ],
)
def test_an_ambiguous_or_wrong_csv_file_is_refused(tmp_path, content, message):
    with pytest.raises(ValueError, match=f"s.csv.*{message}"):
        from_file(tmp_path, content)


def test_npy_neurokernel_neurodriver_and_gpulog_files(tmp_path):
    rows = np.arange(1.0, 7.0).reshape(3, 2)
    np.save(tmp_path / "s.npy", rows)
    with h5py.File(tmp_path / "kernel.h5", "w") as file:
        file["array"] = rows
    with h5py.File(tmp_path / "driver.h5", "w") as file:
        file["I/data"], file["I/uids"] = rows[:, ::-1], np.array([b"1", b"0"])
    with logger(tmp_path / "own.h5") as log:
        log.create_array("lpu/I", 2).extend(rows)
    for name in ("s.npy", "kernel.h5", "driver.h5", "own.h5"):
        equal(from_file(tmp_path, None, name=name), rows)
    with h5py.File(tmp_path / "driver.h5", "r+") as file:
        file.create_dataset("metadata", (), "i").attrs.update(
            dt=DT, sample_interval=2, start_time=0
        )
    equal(from_file(tmp_path, None, name="driver.h5"), np.repeat(rows, 2, axis=0))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (np.ones(9), "too short"),
        (np.append(np.ones(9), np.inf), "inf in row 10, but must be finite"),
        (np.array([print]), "s.npy"),
    ],
)
def test_a_stimulus_that_cannot_drive_the_run_is_refused(tmp_path, values, message):
    np.save(tmp_path / "s.npy", values)
    with pytest.raises(ValueError, match=message):
        load(tmp_path, SOMAS, input=tmp_path / "s.npy")


CIRCUIT = """<?xml version="1.0" encoding="UTF-8"?>
<gexf xmlns="http://www.gexf.net/1.2draft" version="1.2"><graph defaultedgetype="directed">
<attributes class="node">
<attribute id="0" title="model" type="string"><default>Olfactory_receptor</default></attribute>
<attribute id="1" title="extern" type="boolean"><default>true</default></attribute>
<attribute id="2" title="V" type="double"/></attributes>
<nodes><node id="10"><attvalues><attvalue for="2" value="-3.5"/></attvalues></node>
<node id="9"><attvalues><attvalue for="1" value="false"/></attvalues></node><node id="2"/>
<node id="0"><attvalues><attvalue for="0" value="port_in_gpot"/></attvalues></node></nodes>
<edges><edge id="0" source="0" target="9"/></edges></graph></gexf>"""


@pytest.mark.parametrize(
    "content",
    [
        CIRCUIT,
        CIRCUIT.replace("1.2", "1.1"),
        CIRCUIT.replace("www.gexf.net/1.2draft", "gexf.net/1.3").replace('"1.2"', '"1.3"'),
        CIRCUIT.replace('"model"', '"type"').replace('"extern"', '"input"'),
        CIRCUIT.replace("true", "True").replace("false", "FALSE"),
        gzip.compress(CIRCUIT.encode()),
        CIRCUIT.encode("utf-16"),
    ],
    ids=range(7),
)
def test_a_circuit_in_every_spelling(tmp_path, content):
    np.save(tmp_path / "s.npy", [[5, 6]])
    experiment = load(tmp_path, content, "nose.gexf.gz", input=tmp_path / "s.npy")
    (lpu,) = experiment.lpus
    assert (lpu.name, lpu.ids.tolist(), lpu.constants["V"].tolist()) == (
        "nose",
        [2, 9, 10],
        [0, 0, -3.5],
    )
    equal(fed(experiment), [[5, 0, 6]])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('source="0"', 'source="2"', "1 synapses between neurons"),
        ("Olfactory_receptor", "LeakyIAF", "3 nodes have the model LeakyIAF"),
        ('title="V"', 'title="bindingrate"', "did you mean 'binding_rate'"),
        ("-3.5", "low", "node 10: V must be a finite number"),
        ('<node id="2"/>', '<node id="9"/>', "node 9 is repeated"),
        ("</gexf>", "", "cannot be read as GEXF"),
        ("<gexf ", '<!DOCTYPE gexf [<!ENTITY a "aaaa"><!ENTITY b "&a;&a;">]><gexf ', "DOCTYPE"),
        ("<nodes>", "<a>" * 10_000, "nested more than"),
        ('<node id="2"/>', "<node/>", "a node has no id"),
        ('for="2"', 'for="7"', "node 10 has a value for 7"),
        ('for="2"', 'for="2" start="1"', "node 10: V changes over time"),
        ('source="0"', "", "an edge has no source"),
    ],
    ids=range(12),
)
def test_a_circuit_that_cannot_run_is_refused(tmp_path, old, new, message):
    with pytest.raises(ValueError, match=message):
        load(tmp_path, CIRCUIT.replace(old, new), "c.gexf", duration="1")
