"""Each value of a stimulus file reaches its own neuron at its own step, or a message says why."""

import io
import re
import sys

import h5py
import numpy as np
import pandas
import pytest
import scipy.io
from support import DT, cli, logger
from test_input import CIRCUIT, SOMAS, equal, fed, load

import gpulog
from gpulog.export.job import export

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
ROWS = np.array([[5.5, 1.25], [2.5, 20.0], [7.0, -3.0]])
BODY = "5.5,1.25\n2.5,20.0\n7.0,-3.0\n"


@pytest.fixture
def feed(tmp_path):
    """What the neurons get from a file, which is given by its path or by its content."""

    def feed(file, neurons="ids: [a, b]"):
        if isinstance(file, str | bytes):
            content, file = file, tmp_path / "s.csv"
            file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return fed(load(tmp_path, f"lpus: {{x: {{model: HodgkinHuxley, {neurons}}}}}", input=file))

    return feed


@pytest.fixture
def neurodriver(tmp_path):
    def write(uids, rows, **metadata):
        with h5py.File(tmp_path / "driver.h5", "w") as file:
            file["I/data"], file["I/uids"] = rows, np.array(uids, "S")
            if metadata:
                file.create_dataset("metadata", (), "i").attrs.update(metadata)
        return tmp_path / "driver.h5"

    return write


def savetxt(rows, **options):
    np.savetxt(text := io.StringIO(), rows, **options)
    return text.getvalue()


def test_labels_may_name_a_subset(feed, neurodriver, tmp_path):
    with logger(tmp_path / "own.h5") as log:
        log.create_array("x/I", 2, ids=["c", "a"]).extend(ROWS)
    expected = np.column_stack([ROWS[:, 1], np.zeros(3), ROWS[:, 0]])
    for file in (f"c,a\n{BODY}", neurodriver(["c", "a"], ROWS), tmp_path / "own.h5"):
        equal(feed(file, "ids: [a, b, c]"), expected)
    for file in ("b (uA)\n20\n", "# b\n20\n", neurodriver(["b"], [[20.0]])):
        equal(feed(file), [[0, 20]])
    equal(feed("time (ms),7\n0,20\n0.1,20\n", "ids: [7, 8, 9], extern: [7, 9]"), [[20, 0, 0]] * 2)


@pytest.mark.parametrize(
    ("ids", "header"),
    [
        ("[a, A]", "A,a"),
        ("['n[0]', 'n[1]']", "n[1],n[0]"),
        ("[2a, 2b]", "2b,2a"),
        ("[-1, 3]", "3 (uA),'-1 (uA)"),
        ("[t, ms]", "ms,t"),
        ("[é, f]", "f,e\N{COMBINING ACUTE ACCENT}"),
    ],
)
def test_ids_that_look_like_something_else(feed, ids, header):
    equal(feed(f"{header}\n{BODY}", f"ids: {ids}"), ROWS[:, ::-1])


@pytest.mark.parametrize(
    ("uids", "neurons", "message"),
    [
        (["a", "c"], "ids: [a, b]", "'c' is no id"),
        (["1", "2"], "size: 2", "'2' is no id"),
        (["a", "A"], "ids: [a, b]", "2 columns for the id a"),
        (["a", "b"], "ids: [a, b, c], extern: [a, c]", "'b' is not an extern neuron"),
        (["a"], "ids: [a, b]", "1 uids for 2 columns"),
    ],
)
def test_uids_that_do_not_fit_are_refused(feed, neurodriver, uids, neurons, message):
    with pytest.raises(ValueError, match=message):
        feed(neurodriver(uids, ROWS), neurons)


def test_labels_that_are_not_ids_go_in_order_with_a_warning(feed, neurodriver):
    for file, neurons in [
        (neurodriver(["y", "z"], ROWS), "size: 2"),
        (f"left,right\n{BODY}", "ids: [a, b]"),
        (f"# 1,2\n{BODY}", "size: 2"),
    ]:
        with pytest.warns(UserWarning, match="the columns go in order"):
            equal(feed(file, neurons), ROWS)


def test_a_label_that_may_match_by_chance_is_mentioned(feed):
    for text, neurons, expected in [
        ("I\n2.5\n", "ids: [i, j]", [2.5, 0]),
        ("# 0 1\n2.5 3\n", "size: 3", [2.5, 3, 0]),
        ("# 1,2\n2.5,3\n", "size: 3", [0, 2.5, 3]),
    ]:
        with pytest.warns(UserWarning, match="the others get 0"):
            equal(feed(text, neurons), [expected])


@pytest.mark.parametrize("comment", ["# 2", "% 0", "# 2 (trial)", "# 2 1", "neuron_1"])
def test_a_number_in_a_remark_leaves_one_column_to_every_neuron(feed, comment):
    with pytest.warns(UserWarning, match="goes to every neuron"):
        equal(feed(f"{comment}\n5.5\n6.5\n", "size: 3"), [[5.5] * 3, [6.5] * 3])


@pytest.mark.parametrize("delimiter", [" ", ","])
@pytest.mark.parametrize("header", ["a test", "a, test", "a b test", "first b then a"])
def test_a_remark_with_an_id_in_it_is_no_header(feed, header, delimiter):
    with pytest.warns(UserWarning, match="is not read as a header, so the columns go in order"):
        equal(feed(savetxt(ROWS, header=header, delimiter=delimiter)), ROWS)


@pytest.mark.parametrize("header", ["neuron_1,neuron_0", "Cell 1 (uA),Cell 0 (uA)", "I1,I0"])
def test_ids_with_a_word_before_them(feed, header):
    equal(feed(f"{header}\n{BODY}", "size: 2"), ROWS[:, ::-1])


@pytest.mark.parametrize(
    "header", ["odour,none", "odour,missing", "odour,?", "air,>5 ppm", "neuron_1,neuron_2", "x1,x0"]
)
def test_other_names_go_in_order_to_numbered_neurons(feed, header):
    with pytest.warns(UserWarning, match="the columns go in order"):
        equal(feed(f"{header}\n{BODY}", "size: 2"), ROWS)


@pytest.mark.parametrize(
    ("text", "which"),
    [
        *((f"{name}1,5.5\n2,2.5\n3,7\n", "first") for name in ('"X","x"\n', "n,x\n", "s,x\n", "")),
        ("odour,elapsed\n5.5,0\n2.5,0.1\n7,0.3\n", "last"),
        ("5.5 0.0001\n2.5 0.0002\n7 0.0003\n", "last"),
    ],
)
def test_a_column_like_times_is_mentioned(feed, text, which):
    with pytest.warns(UserWarning, match="s.csv") as caught:
        equal(feed(text, "size: 2")[:, int(which == "first")], ROWS[:, 0])
    assert f"its {which} column looks like times or row numbers" in str(caught[-1].message)


@pytest.mark.parametrize(
    "text",
    [
        savetxt(ROWS, header="b a"),
        savetxt(ROWS, header="b (uA)  a (uA)", comments=""),
        savetxt(ROWS, header="b,a"),
        savetxt(ROWS, header="b, a"),
        savetxt(ROWS, header="b (uA); a (uA)", comments=""),
        savetxt(ROWS, header="columns: b a"),
        savetxt(ROWS, header="Columns: b, a", delimiter=","),
        savetxt(np.column_stack([[0, 1e-4, 2e-4], ROWS]), header="time (s), b, a"),
        savetxt(np.column_stack([[0, 1e-4, 2e-4], ROWS]), header="elapsed_s b a"),
        savetxt(ROWS, header="b a", delimiter=","),
        savetxt(ROWS, header="\tb\ta", delimiter="\t"),
        savetxt(ROWS, header="A title\nb a\nrecorded today", footer="the end"),
        savetxt(np.column_stack([[0, 0.1, 0.2], ROWS]), header="time (ms) b a"),
        f"b,a\nuA,uA\n{BODY}",
        f"b,a\n-----\n{BODY}",
        f"Title,\n,\nb,a\n\n{BODY}\n \n,\n,\n",
        f"b,a,notes\n{BODY}",
        pandas.DataFrame(ROWS, columns=["b", "a"]).to_csv(),
        pandas.DataFrame(ROWS, columns=["b", "a"]).reset_index().to_csv(sep=";", decimal=","),
        '"","b","a"\n"1",5.5,1.25\n"2",2.5,20\n"3",7,-3\n',
        '"b" "a"\n"1" 5.5 1.25\n"2" 2.5 20\n"3" 7 -3\n',
        "Step,b,a\n1,5.5,1.25\n2,2.5,20\n3,7,-3\n",
        *(
            f"Trial,3,x\n{name},b,a\n0,5.5,1.25\n,,\n{step},2.5,20\n{2 * step},7,-3\n"
            for name, step in [("sec", 1e-4), ("S", 1e-4), ("msec", 0.1), ("µs", 100)]
        ),
    ],
    ids=range(26),
)
def test_headers_as_programs_write_them(feed, text):
    equal(feed(text), ROWS[:, ::-1])


@pytest.mark.parametrize(
    "text",
    [
        '"","odour"\n"1",5.5\n"2",2.5\n"3",7\n',
        pandas.Series(ROWS[:, 0]).to_csv(),
        savetxt(np.column_stack([[0, 1e-4, 2e-4], ROWS[:, 0]]), header="time (s), odour"),
        "# trial 1\n5.5 5.5\n2.5 2.5\n7 7\n",
        "Odour at 0.5 Hz\n5.5\n\n2.5\n7\n",
    ],
)
def test_row_numbers_and_titles_name_no_neuron(feed, text):
    equal(feed(text, "size: 2"), ROWS[:, [0, 0]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('odour\n1.5\n""\n3.5\n', "line 3 is a row without values"),
        ("a,b\n1.5,1.5\n,\n3.5,3.5\n", "line 3 is a row without values"),
        ("a\tb\n1.5\t1.5\n\n\t\n3.5\t3.5\n", "line 4 is a row without values"),
        ("a;b\n;\n3,5;3,5\n", "line 2 is a row without values"),
        (",\n3.5,3.5\n", "line 1 is a row without values"),
        ("1.5,1\n" * 1500 + ",\n1.5,1\n", "line 1501 is a row without values"),
        *((f"{typo}\n12.5\n", "line 1 is neither") for typo in ("about 0.5", "~5", "5 uA", "O.5")),
        ("odour\n?\n12.5\n", "line 2 is neither"),
        ("a,b\n1.5,2.5,start\n3.5,4.5\n", "line 2 is neither"),
        ("a,b\n1.5,x\n# again\n3.5,4.5\n", "line 2 is neither"),
        ("a,b\n1.5,x\nuA,uA\n1.5,2.5\n", "line 2 is neither"),
        ("x,y\n,1\n0,4\n1,5\n", "line 2 is neither"),
        ("a,b\n1.5,\n2.5,\n", "line 2 has no value in the column 'b'"),
        ("time (s),x,y\n0,1.5,\n1,2.5,\n", "no value in the column 'y'"),
        ("a,b\n1.5\n2.5\n", "1 values, and the header 2 names"),
        ("a,b,c\n1.5,2.5\n", "2 values, and the header 3 names"),
        ("a,odour\n1.5,2.5\n", "'odour' is no id"),
        (",odour\n0,1.5\n5,2.5\n", "a column has no name"),
        ("time (s),time (ms),x\n0,0,1\n1,1000,1\n", "second column of times"),
        ("time (s)\n0\n1\n", "no column of values"),
        ("odour,note\n1.5,on\n2.5,off\n", "line 3 .* the column 'note'"),
        ("Title\nwho;odour\nme;1,5\n", "line 3 .* the column 'who'"),
        ("odour,note\n1.5,on\n2.5,\n", "line 2 .* the column 'note'"),
        ("odour,note\n1.5,\n2.5,off\n", "line 3: .*'off' in the column 'note'"),
        ("0,1.5,2\n0.1,1.5,2\n0.2,1.5,2\n", "3 columns for 2 neurons.*looks like times"),
    ],
    ids=lambda value: value[:24],
)
def test_no_row_or_column_is_lost_in_silence(feed, text, message):
    with pytest.raises(ValueError, match=f"s.csv.*{message}"):
        feed(text)


@pytest.mark.parametrize(
    ("text", "message", "expected"),
    [
        ("0 -0.5\n0.25 1.5\n0.5 2.5\n", "looks like times", [0, 0.25, 0.5]),
        ("Zeit,Duft\n0,1\n20,2\n150,3\n", "looks like times", [0, 20, 150]),
        ("roughly 5\n12\n", "line 1 .* is not read as a row", [12]),
        *(
            (pandas.DataFrame(rows).to_csv(index=False), "may be a header", [0, *rows])
            for rows in ([1.0, 2.5], [5.5, 6.5, 7.25], [5, 6])
        ),
        ("odour\nn/a\nunknown\n3.5\n", "line 2 .* is not read as a row", [3.5]),
        ("0.5x\nfoo\n3.5\n", "line 1 .* is not read as a row", [3.5]),
        ("odour\nfoo\n3.5\n", "line 2 .* is not read as a row", [3.5]),
        ("None\n3.5\n", "line 1 .* is not read as a row", [3.5]),
        ("# 0,1\nfoo,bar\nuA,uA\n3.5,1\n", "line 2 .* is not read as a row", [3.5]),
        ("V (mV)\n3.5\n", "looks like a voltage", [3.5]),
        ("t (ms),x\n-0.1,1\n0,2\n0.1,3\n", "no step takes 1 of its 3 rows", [2, 3]),
        ("t (ms),x\n0,1\n0.05,2\n0.1,3\n0.2,4\n", "no step takes 1 of its 4 rows", [1, 3, 4]),
    ],
)
def test_a_doubtful_file_runs_with_a_warning(feed, text, message, expected):
    with pytest.warns(UserWarning, match="s.csv|stimulus") as caught:
        equal(feed(text, "size: 2")[:, 0], expected)
    assert any(re.search(message, str(warning.message)) for warning in caught)


@pytest.mark.parametrize("style", ["%.9g", "%.18e", "%s"])
@pytest.mark.parametrize("first", [20_040, 600_000])
def test_times_that_were_float32_keep_their_steps(feed, first, style):
    steps = np.arange(first, first + 300)
    times = steps.astype(np.float32) * np.float32(DT)
    rows = "".join(f"{style % time},{step}\n" for time, step in zip(times, steps, strict=True))
    equal(feed(f"time (s),odour\n0,0\n{rows}")[first - 1 :, 0], [0, *steps])


def test_an_exact_time_just_after_a_step_waits_for_the_next(feed):
    equal(feed("time (s),x\n0,0\n25.000004,1\n25.00025,2\n")[250_000:250_002, 0], [0, 1])


def test_a_float32_dt_does_not_drift(feed, neurodriver):
    rows = np.arange(100_000.0)[:, None]
    file = neurodriver(["a"], rows, dt=np.float32(DT), sample_interval=1, start_time=0)
    equal(feed(file, "ids: [a]"), rows)


@pytest.mark.parametrize(("format", "name"), [("csv", "out.csv"), ("neurodriver", "out.h5")])
def test_an_export_is_said_to_play_late(feed, tmp_path, format, name):
    with logger(tmp_path / "own.h5") as log:
        log.create_array("x/I", 2, ids=["b", "a"], units="uA").extend(ROWS)
    equal(feed(tmp_path / "own.h5"), ROWS[:, ::-1])
    with gpulog.open(tmp_path / "own.h5") as recording:
        export(recording, format, tmp_path / name)
    with pytest.warns(UserWarning, match="one step late"):
        equal(feed(tmp_path / name), ROWS[[0, 0, 1, 2], ::-1])


def record(tmp_path, lpus):
    (tmp_path / "first.yaml").write_text(f"duration: 0.3 ms\ndevice: cpu\nlpus: {{{lpus}}}")
    cli("run", tmp_path / "first.yaml", "-o", tmp_path / "first.h5")
    return tmp_path / "first.h5"


@pytest.mark.parametrize(
    ("recorded", "stimulus", "expected"),
    [("", "7", [7, 7]), ("record: [V, m]", "[7, 50]", [50, 7]), ("record: [spikes]", "7", [7, 7])],
)
def test_a_recording_replays_its_stimulus(feed, tmp_path, recorded, stimulus, expected):
    lpu = f"x: {{model: HodgkinHuxley, ids: [b, a], stimulus: {stimulus}, {recorded}}}"
    equal(feed(record(tmp_path, lpu)), [expected] * 3)


def test_a_current_that_was_recorded_alone_drives_the_next_run(feed, tmp_path):
    lpu = "x: {model: OlfactoryReceptor, ids: [a, b], stimulus: 300, record: [I_drive]}"
    with gpulog.open(path := record(tmp_path, lpu)) as recording:
        equal(feed(path), recording["x/I_drive"][:])


def test_the_stimuli_of_two_lpus_are_refused(feed, tmp_path):
    with pytest.raises(ValueError, match=r"several LPUs \(x, y\)"):
        feed(record(tmp_path, "x: &x {model: HodgkinHuxley, size: 2}, y: *x"))


@pytest.mark.parametrize(
    ("file", "name", "units"),
    [("own.h5", "x/V", ""), ("own.h5", "x/soma", "mV"), ("x_gpot.h5", "array", "")],
)
def test_a_voltage_is_not_played_in_silence(feed, tmp_path, file, name, units):
    with logger(tmp_path / file) as log:
        log.create_array(name, 2, units=units).extend(ROWS)
    with pytest.warns(UserWarning, match="looks like a voltage"):
        equal(feed(tmp_path / file), ROWS)


def test_ids_and_dt_beside_a_plain_array(feed, tmp_path):
    def saved(root=(), attrs=(), **datasets):
        with h5py.File(tmp_path / "s.h5", "w") as file:
            file.update(array=ROWS, **datasets)
            file.attrs.update(root)
            file["array"].attrs.update(attrs)
        return tmp_path / "s.h5"

    for ids in (["b", "a"], np.array(["b", "a"], "S")):
        equal(feed(saved(uids=ids, dt=DT)), ROWS[:, ::-1])
        equal(feed(saved(attrs={"labels": ids, "dt": np.float32(DT)})), ROWS[:, ::-1])
    equal(feed(saved(root={"ids": [1.0, 0.0]}), "size: 2"), ROWS[:, ::-1])
    for beside in ({"attrs": {"dt": 1e-3}}, {"root": {"sampling_rate": 1000}}, {"ids": ["a"]}):
        with pytest.warns(UserWarning, match="is not read"):
            equal(feed(saved(**beside)), ROWS)
    with pytest.raises(ValueError, match="'c' is no id"):
        feed(saved(ids=["a", "c"]))


def test_ids_in_a_matlab_cell_array(feed, tmp_path):
    scipy.io.savemat(path := tmp_path / "s.mat", {"I": ROWS, "ids": np.array(["b", "a"], object)})
    equal(feed(path), ROWS[:, ::-1])
    save_7_3(path, {"I": ROWS, "#refs#/a": "b", "#refs#/b": "a"})
    with h5py.File(path, "r+") as file:
        file["ids"] = np.array([[item.ref] for item in file["#refs#"].values()], h5py.ref_dtype)
        file["ids"].attrs["MATLAB_class"] = np.bytes_("cell")
    equal(feed(path), ROWS[:, ::-1])


def save_7_3(path, variables):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            is_text = isinstance(value, str)
            value = np.array([list(map(ord, value))], "u2") if is_text else np.atleast_2d(value)
            file[name] = value.T
            file[name].attrs["MATLAB_class"] = np.bytes_("char" if is_text else "double")
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


@pytest.mark.parametrize("version", ["4", "5", "7.3"])
def test_a_matrix_is_as_matlab_shows_it(feed, tmp_path, version):
    def saved(**variables):
        if version == "7.3":
            save_7_3(tmp_path / "s.mat", variables)
        else:
            scipy.io.savemat(tmp_path / "s.mat", variables, format=version)
        return tmp_path / "s.mat"

    equal(feed(saved(I=ROWS, other=ROWS.T)), ROWS)
    equal(feed(saved(square=ROWS[:2], title="odour", gain=2.0)), ROWS[:2])
    equal(feed(saved(x=ROWS, ids=[1.0, 0.0], dt=DT), "size: 2"), ROWS[:, ::-1])
    equal(feed(saved(I=ROWS[:, :1], ids="b")), ROWS[:, :1] * [0, 1])
    for vector in (ROWS[:, :1], ROWS[:, :1].T):
        equal(feed(saved(c=vector)), ROWS[:, [0, 0]])
    with pytest.warns(UserWarning, match="t is not read"):
        equal(feed(saved(I=ROWS, t=[0.0, 1, 2])), ROWS)
    with pytest.raises(ValueError, match="it has x, y"):
        feed(saved(x=ROWS, y=ROWS))
    with pytest.raises(ValueError, match="3 columns for 2 neurons"):
        feed(saved(I=ROWS.T))


def test_a_matlab_file_that_cannot_be_read_is_named(feed, tmp_path, monkeypatch):
    scipy.io.savemat(path := tmp_path / "s.mat", {"I": ROWS}, do_compression=True)
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(ValueError, match="cannot be read as a MATLAB file"):
        feed(path)
    monkeypatch.setitem(sys.modules, "scipy.io", None)
    with pytest.raises(ValueError, match=r"MATLAB file from before version 7.3.*gpulog\[matlab\]"):
        feed(path)


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
@pytest.mark.parametrize("ids", [["é", "µ"], ["É", "b"], ["°C", "±"], ["àèìòù", "€"]], ids=str)
def test_short_files_in_every_encoding(tmp_path, encoding, ids):
    for end in ("", "\n"):  # an even number of bytes could be UTF-16
        (tmp_path / "s.csv").write_bytes(f"{ids[1]},{ids[0]}\n1.5,2{end}".encode(encoding))
        text = f"lpus: {{x: {{model: HodgkinHuxley, ids: {ids}, stimulus: s.csv}}}}{end}"
        experiment = load(tmp_path, text.encode(encoding))
        assert experiment.lpus[0].ids.tolist() == ids
        equal(fed(experiment), [[2, 1.5]])
        circuit = CIRCUIT.replace('node id="2"', f'node id="{ids[0]}"') + end
        assert (
            ids[0] in load(tmp_path, circuit.encode(encoding), "c.gexf", duration="1").lpus[0].ids
        )


@pytest.mark.parametrize(("encoding", "name"), [("ISO-8859-2", "łąka"), ("Shift_JIS", "神経")])
def test_a_circuit_in_the_encoding_that_it_declares(tmp_path, encoding, name):
    circuit = CIRCUIT.replace("UTF-8", encoding).replace('node id="2"', f'node id="{name}"')
    assert name in load(tmp_path, circuit.encode(encoding), "c.gexf", duration="1").lpus[0].ids


def test_a_title_in_another_code_page_does_no_harm(feed):
    equal(feed(f"匂い、刺激\na,b\n{BODY}".encode("shift_jis")), ROWS)


def test_a_character_may_lie_across_the_first_mebibyte(feed):
    equal(feed("#" * (2**20 - 2) + "\n\N{MINUS SIGN}1.5\n"), [[-1.5, -1.5]])


@pytest.mark.parametrize(
    ("setting", "idle"),
    [
        ("stimulus: {pulses: [[0, 0.1 ms, 1], [1 ms, 2 ms, 5]]}", "pulse from 0.001 to 0.002 s"),
        ("stimulus: {pulses: [[-2, 0, 5]]}", "pulse from -2 to 0 s"),
        ("stimulus: {steps: [[0, 1], [20, 5]]}", "step at 20 s"),
        ("record: {V: {start: 20}}", "recording of V"),
    ],
)
def test_a_time_outside_the_run_is_mentioned(tmp_path, setting, idle):
    with pytest.warns(UserWarning, match=f"ends at 0.001 s, and the {idle} lies outside it$"):
        load(tmp_path, f"{SOMAS}    {setting}")


@pytest.mark.parametrize("title", ["class", "Class"])
def test_a_neurodriver_circuit_is_refused_as_such(tmp_path, title):
    circuit = CIRCUIT.replace('"model"', f'"{title}"').replace(
        "Olfactory_receptor", "HodgkinHuxley"
    )
    with pytest.raises(ValueError, match=r"Neurodriver circuit.*-65 mV"):
        load(tmp_path, circuit, "c.gexf", duration="1")
