"""Each value of a stimulus file reaches its own neuron at its own step, or a message says why."""

import io
import sys

import h5py
import numpy as np
import pandas
import pytest
import scipy.io
from support import DT, cli_here, logger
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
        (["y", "z"], "size: 2", "'y' is no id"),
        (["a", "A"], "ids: [a, b]", "2 columns for the id a"),
        (["a", "b"], "ids: [a, b, c], extern: [a, c]", "'b' is not an extern neuron"),
        (["a"], "ids: [a, b]", "1 uids for 2 columns"),
    ],
)
def test_uids_that_do_not_fit_are_refused(feed, neurodriver, uids, neurons, message):
    with pytest.raises(ValueError, match=message):
        feed(neurodriver(uids, ROWS), neurons)


@pytest.mark.parametrize(
    "header", ["left,right", "air,>5 ppm", "neuron_1,neuron_2", "x1,x0", "1,2"]
)
def test_labels_that_match_no_neuron_are_refused(feed, header):
    with pytest.raises(ValueError, match=r"s.csv: line 2: the label .* is no id"):
        feed(f"Title\nrow,{header}\n1,5.5,1.25\n", "size: 2")


@pytest.mark.parametrize(
    ("text", "neurons", "message"),
    [
        ("I\n2.5\n", "ids: [i, j]", "may be the id i"),
        ("# 0 1\n2.5 3\n", "size: 3", "may be ids, or a program's numbers"),
        ("time (s),0\n0,1\n1,2\n", "size: 3", "may be ids, or a program's numbers"),
        ("# 2\n5.5\n", "size: 3", "may be an id or a remark"),
        ("neuron_1\n5.5\n", "size: 3", "'neuron_1' is no id"),
        ("row,7\n1,5.5\n", "size: 3", "'7' is no id"),
        (f"# first b then a\n{BODY}", "ids: [a, b]", "names neurons, but is no header"),
        (f"# b aa\n{BODY}", "ids: [a, b]", "names neurons, but is no header"),
    ],
)
def test_a_label_that_may_or_may_not_be_an_id_is_refused(feed, text, neurons, message):
    with pytest.raises(ValueError, match=f"s.csv: line 1: .*{message}"):
        feed(text, neurons)


def test_a_unit_shows_that_a_number_is_an_id(feed):
    equal(feed("# 0 (uA)\n2.5\n", "size: 3"), [[2.5, 0, 0]])


@pytest.mark.parametrize("delimiter", [" ", ","])
@pytest.mark.parametrize("header", ["", "a test", "a, test", "a b test", "seed 1, 0 noise", "x y"])
def test_a_comment_that_is_no_header_is_a_remark(feed, header, delimiter):
    for neurons in ("ids: [a, b]", "size: 2"):
        equal(feed(savetxt(ROWS, header=header, delimiter=delimiter), neurons), ROWS)


@pytest.mark.parametrize("neurons", ["ids: [a, b]", "size: 2", "ids: [7, 450]"])
@pytest.mark.parametrize(
    "text",
    [
        pandas.DataFrame(ROWS).to_csv(),
        pandas.DataFrame(ROWS).to_csv(header=False, index=False, sep="\t"),
        pandas.DataFrame(ROWS).to_csv(sep=";", decimal=","),
        '"","V1","V2"\n"1",5.5,1.25\n"2",2.5,20\n"3",7,-3\n',  # R's write.csv
        '"";"X1";"X2"\n"1";5,5;1,25\n"2";2,5;20\n"3";7;-3\n',  # write.csv2
        '"V1" "V2"\n"1" 5,5 1,25\n"2" 2,5 20\n"3" 7 -3\n',  # write.table
        "V1\tV2\n1\t5.5\t1.25\n2\t2.5\t20\n3\t7\t-3\n",  # with quote=FALSE
        f"Column1,Column2\n{BODY}",
        f"My stimulus\n=====\n{BODY}",
        f"uA,uA\n{BODY}",
    ],
    ids=range(10),
)
def test_columns_that_a_program_has_numbered_go_in_order(feed, text, neurons):
    equal(feed(text, neurons), ROWS)


@pytest.mark.parametrize("header", ["neuron_1,neuron_0", "Cell 1 (uA),Cell 0 (uA)", "I1,I0"])
def test_ids_with_a_word_before_them(feed, header):
    equal(feed(f"{header}\n{BODY}", "size: 2"), ROWS[:, ::-1])


@pytest.mark.parametrize(
    ("text", "which"),
    [
        ("1,5.5\n2,2.5\n3,7\n", "first"),
        ("0 -0.5\n0.25 1.5\n0.5 2.5\n", "first"),
        ("0,0\n2,0\n2,5.5\n4,5.5\n", "first"),
        ("V1,V2\n5.5,0\n2.5,0.1\n7,0.3\n", "last"),
        ("5.5 0.0001\n2.5 0.0002\n7 0.0003\n", "last"),
        ("0,0.0\n0,5.0\n0.01,5.0\n0.01,0.0\n", "first"),
        ("0.005,5.0\n0.01,10.0\n0.03,0.0\n", "first"),
        ("-0.01,0.0\n0,5.0\n0.01,0.0\n", "first"),
    ],
)
def test_an_unheaded_column_of_times_is_refused(feed, text, which):
    with pytest.raises(ValueError, match=f"s.csv: from line .* {which} column looks like times"):
        feed(text, "size: 2")


@pytest.mark.parametrize("heading", ["odour (acetone)", "I (soma)", "odour A", "I (left side)"])
def test_a_remark_in_a_heading_is_no_unit(feed, heading):
    equal(feed(f"{heading}\n5.5\n"), [[5.5, 5.5]])


@pytest.mark.parametrize("ground", ["noise", "a ramp", "a later step", "a larger pulse"])
def test_a_pulse_between_two_steps_is_found_on_any_ground(feed, ground):
    rows = np.arange(1000)
    values = {
        "noise": np.random.default_rng(0).normal(0, 0.01, 1000),
        "a ramp": rows / 1000,
        "a later step": 1.0 * (rows > 515),
        "a larger pulse": 100.0 * (rows // 100 == 1),
    }[ground]
    values[503:507] = 9
    with pytest.raises(ValueError, match=r"line 505: the pulse at 0\.00503 s"):
        feed(savetxt(np.column_stack([rows * DT / 10, values]), header="time (s), a"))


def test_a_step_or_a_rate_above_the_rows_must_be_the_runs(feed):
    for comment in ("# dt = 0.1 ms", "# Sampling rate: 10 kHz", "# pulse rate: 5 Hz"):
        equal(feed(f"{comment}\n{BODY}"), ROWS)
    for comment in ("# dt = 0.001 s", "# sampling rate: 1000 Hz", "% fs=2e4"):
        with pytest.raises(ValueError, match=r"line 1: .* does not say that each row is one step"):
            feed(f"{comment}\n{BODY}")


def test_a_first_row_with_a_comment_is_not_taken_for_a_title(feed):
    with pytest.raises(ValueError, match=r"line 1: .* neither a header nor a row"):
        feed("5 # the baseline at first\n2\n3\n")


def test_a_size_beyond_the_limit_is_refused_at_once(feed):
    with pytest.raises(ValueError, match="at most 2,147,483,647"):
        feed(BODY, f"size: {2**40}")


def test_a_slow_wave_and_ramps_are_no_times(feed):
    along = np.arange(1000) / 200
    equal(feed(savetxt(wave := np.column_stack([np.sin(along), np.cos(along)]))), wave)
    equal(feed(savetxt(ramps := np.outer(along, [1, 2, 3])), "size: 3"), ramps)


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
        'b,a,Notes\n5.5,1.25,"on, off"\n2.5,20,3\n7,-3\n',
        f"b \uff08uA\uff09,a\n{BODY}",
        pandas.DataFrame(ROWS, columns=["b", "a"]).to_csv(sep=" "),
        f"b,a\n-,-\n{BODY}",
        f"# b a\n# uA/cm2 uA/cm2\n{BODY}",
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
    ids=range(31),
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
        '"x"\n"1" 5.5\n"2" 2.5\n"3" 7\n',
        "Trial 1\n5.5\n2.5\n7\n",
        "Stimulus\n\nodour\n5.5\n# a pause\n2.5\n7\n",
        "2024-01-05\nI (uA)\n5.5\n2.5\n7\n",
        "Odour at 0.5 Hz\n5.5\n\n2.5\n7\n",
    ],
)
def test_row_numbers_and_titles_name_no_neuron(feed, text):
    equal(feed(text, "size: 2"), ROWS[:, [0, 0]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('odour\n1.5\n""\n3.5\n', "line 3: the row has no values"),
        ("a,b\n1.5,1.5\n,\n3.5,3.5\n", "line 3: the row has no values"),
        ("a\tb\n1.5\t1.5\n\n\t\n3.5\t3.5\n", "line 4: the row has no values"),
        ("a;b\n;\n3,5;3,5\n", "line 2: the row has no values"),
        (",\n3.5,3.5\n", "line 1: the row has no values"),
        ("1.5,1\n" * 1500 + ",\n1.5,1\n", "line 1501: the row has no values"),
        *(
            (f"{typo}\n12.5\n", "line 1: .* is neither")
            for typo in ("about 0.5", "~5", "5 uA", "O.5")
        ),
        ("odour\n?\n12.5\n", "line 2: .* is neither"),
        ("a,b\n1.5,2.5,start\n3.5,4.5\n", "line 2: .* is neither"),
        ("a,b\n1.5,x\n# again\n3.5,4.5\n", "line 2: .* is neither"),
        ("a,b\n1.5,x\nuA,uA\n1.5,2.5\n", "line 2: the label '1.5' is no id"),
        ("x,y\n,1\n0,4\n1,5\n", "line 2: .* is neither"),
        ("a,b\n1.5,\n2.5,\n", "line 1: .* 2 names for rows of 1"),
        ("time (s),x,y\n0,1.5,\n1,2.5,\n", "3 names for rows of 2"),
        ("x,y\n1.5,\n2.5,\n", "2 names for rows of 1"),
        ("a b c\n1.5 2.5\n", "3 names for rows of 2"),
        ("a,b\n1.5\n2.5\n", "2 names for rows of 1"),
        ("a,b,c\n1.5,2.5\n", "3 names for rows of 2"),
        ("a,odour\n1.5,2.5\n", "'odour' is no id"),
        (",odour\n0,1.5\n5,2.5\n", "no name in column 1"),
        ("time (s),time (ms),x\n0,0,1\n1,1000,1\n", "one column of times"),
        ("time (s)\n0\n1\n", "no column of values"),
        ("Title\nwho;odour\nme;1,5\n", "line 3 .*plain numbers"),
        ("odour,state\n1.5,on\n2.5,\n", "line 2: .* is neither"),
        ("a,b\n1.5,2\n2.5,off\n", "line 3: .*'off' in column 2"),
        ("0,1.5,2\n0.1,1.5,2\n0.2,1.5,2\n", "first column looks like times"),
        *((f"{word}\n3.5\n", "line 1: .* is neither") for word in ("roughly 5", "None", "-")),
        ("0.5x\nfoo\n3.5\n", "line 1: .* is neither"),
        ("odour\nn/a\nunknown\n3.5\n", "line 2: .* is neither"),
        ("odour\nfoo\n3.5\n", "line 2: .* is neither"),
        ("# a,b\nfoo,bar\nuA,uA\n3.5,1\n", "line 2: the label 'foo' is no id"),
        *(
            (pandas.Series(rows).to_csv(index=False), "line 1: '0' may be a header")
            for rows in ([1.0, 2.5], [5, 6])
        ),
        ("a;b\n1.500;500\n", "line 2: '1.500' is ambiguous.*write 1.5000 or 1500"),
        ("a;b\n" + "500;500\n" * 1500 + "1.500;2\n", "line 1502: '1.500' is ambiguous"),
        ("a\tb\n1.500\t2,500\n", "line 2: '2,500' is ambiguous"),
        ("odour\n1 200\n1 300\n", "line 2: '1 200' is ambiguous"),
        ("odour\n1 200,5\n500\n", "line 2: '1 200,5' is ambiguous"),
        ("odour\n500\n1 200\n", "line 3: it has 2 values"),
        ("t (ms),x\n0.2,1\n0.4,2\n", "line 2 is at 0.0002 s.*add a row for 0 s"),
        ("t (ms),x\n-0.1,1\n0,2\n", "line 2 is at -0.0001 s.*remove the earlier rows"),
        ("t (ms),x\n0,1\n2,2\n1,3\n", "line 4: the times must increase"),
        ("t (ms),x\n0,0\n2,5\n2,0\n4,0\n", "line 4: .*twice only at a step's corner"),
        ("t (ms),x\n0,0\n0.12,5\n0.15,0\n1,0\n", "line 3: the pulse at 0.00012 s lies between"),
        ("t (ms),x\n0,2\n0.12,0\n0.15,1\n0.3,7\n", "line 3: the pulse"),
    ],
    ids=lambda value: value[:24],
)
def test_no_row_or_column_is_lost_in_silence(feed, text, message):
    with pytest.raises(ValueError, match=f"s.csv.*{message}"):
        feed(text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("t (ms),x\n0,1\n0.05,2\n0.1,3\n0.2,4\n", [1, 3, 4]),
        ("t (ms),x\n0,0\n0.2,0\n0.2,5\n0.4,5\n", [0, 0, 5, 5, 5, 5]),
        ("t (ms),x\n0,0\n0,5\n0.1,5\n0.1,0\n", [5, 0]),
        ("a;b\n1.500;500\n0.25;1\n", [1.5, 0.25]),
        ("a;b\n1,500;500\n", [1.5]),
        ("a;b\n1.500;20.000\n", [1.5]),
        ("Stimulus, notes\nb,a\n1.5,2.5\n", [2.5]),
        ("time..ms.,step\n0,5\n0.1,7\n", [5, 7]),
        ("# time course of the test\n1.5 2.5\n", [1.5]),
        ("3 pulses of odour\n1.5\n", [1.5]),
        ("a b\n1 200\n", [1]),
        ('"x"\n1,5\n2,5\n', [1.5, 2.5]),
        ("0\n0\n5\n", [0, 0, 5]),
    ],
)
def test_what_the_rest_of_a_file_settles_plays(feed, text, expected):
    equal(feed(text)[:, 0], expected)


@pytest.mark.parametrize("every", [2, 10])
def test_a_finely_sampled_file_plays_unless_a_pulse_would_be_lost(feed, neurodriver, every):
    def files(values):
        times = np.arange(len(values)) * DT / every
        yield savetxt(np.column_stack([times, values]), header="time (s), a")
        yield neurodriver(["a"], values[:, None], dt=DT / every, sample_interval=1, start_time=0)

    noise = np.random.default_rng(0).normal(size=2000)
    for values in (noise, np.repeat([0, 50, 0, 20], 500) + np.round(noise / 2)):
        for file in files(values):
            equal(feed(file, "ids: [a]")[:, 0], values[::every])
    for file in files(np.eye(100)[41]):
        with pytest.raises(ValueError, match=r"(line 43|row 42): the pulse .* use a smaller dt"):
            feed(file, "ids: [a]")


@pytest.mark.parametrize(
    "unit", ["uA", "µA", "uA/cm2", "µA/cm²", "uA / cm^2", "uA cm-2", "microamps", "-"]
)
def test_a_heading_may_have_the_inputs_unit(feed, unit):
    equal(feed(f"b ({unit}),a [{unit}]\n{BODY}"), ROWS[:, ::-1])


@pytest.mark.parametrize(
    "heading",
    [
        "x (nA)",
        "x [uA/mm2]",
        "x_pA",
        "x (nA) raw",
        "x in uM",
        "# I (nA)",
        "x\nnA",
        "nA",
        "b (%)",
        "V (mV)",
        "Vm",
        "V_soma",
        "soma voltage",
        "I/A",
        "I in nanoamperes",
        "I (A / m2)",
        "current (A) injected",
        "odour (log10 M)",
        "odour conc\nmol/L",
    ],
)
def test_a_heading_with_another_unit_is_refused(feed, heading):
    with pytest.raises(ValueError, match=r"s.csv: line 1: .*the model's input is in uA/cm2"):
        feed(f"{heading}\n5.5\n")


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


@pytest.mark.parametrize("stamp", ["end", "start"])
@pytest.mark.parametrize(("format", "name"), [("csv", "out.csv"), ("neurodriver", "out.h5")])
def test_an_export_plays_as_it_was_recorded(feed, tmp_path, format, name, stamp):
    with logger(tmp_path / "own.h5") as log:
        log.create_array("x/I", 2, ids=["b", "a"], units="uA", stamp=stamp).extend(ROWS)
    equal(feed(tmp_path / "own.h5"), ROWS[:, ::-1])
    with gpulog.open(tmp_path / "own.h5") as recording:
        export(recording, format, tmp_path / name)
    equal(feed(tmp_path / name), ROWS[:, ::-1])


@pytest.mark.parametrize("options", [{"every": 3}, {"t0": 0.5}, {"units": "nA"}], ids=str)
def test_a_recording_that_starts_late_or_has_another_unit_is_refused(feed, tmp_path, options):
    with logger(tmp_path / "own.h5") as log:
        log.create_array("x/I", 2, **options).extend(np.tile(ROWS, (2, 1)))
    with pytest.raises(ValueError, match="is in nA" if "units" in options else "starts at 0 s"):
        feed(tmp_path / "own.h5")


def test_rows_that_are_stamped_with_their_start_hold_from_then(feed, tmp_path):
    with logger(tmp_path / "own.h5") as log:
        log.create_array("x/I", 2, stamp="start", every=3, ahead=True).extend(ROWS.repeat(3, 0))
    equal(feed(tmp_path / "own.h5"), ROWS.repeat(3, 0))


def test_a_recording_or_its_export_that_starts_a_step_late_is_refused(feed, tmp_path):
    with logger(tmp_path / "own.h5") as log:
        log.create_array("x/I", 2, stamp="start", t0=DT).extend(ROWS)
    with gpulog.open(tmp_path / "own.h5") as recording:
        export(recording, "neurodriver", tmp_path / "out.h5")
    for name in ("own.h5", "out.h5"):
        with pytest.raises(ValueError, match=r"is at 0\.0001 s, but a stimulus starts at 0 s"):
            feed(tmp_path / name)


@pytest.mark.parametrize("before", [0, 2, 3])
def test_a_recording_with_a_gap_is_refused(feed, tmp_path, before):
    with logger(tmp_path / "own.h5") as log:
        (current := log.create_array("x/I", 2)).extend(ROWS[:before])
        current.skip_to(5 * DT)
        current.extend(ROWS[before:])
    with pytest.raises(ValueError, match=rf"x/I has a gap from {before * DT:g} to 0\.0005 s"):
        feed(tmp_path / "own.h5")


def record(tmp_path, lpus):
    (tmp_path / "first.yaml").write_text(f"duration: 0.3 ms\ndevice: cpu\nlpus: {{{lpus}}}")
    cli_here("run", tmp_path / "first.yaml", "-o", tmp_path / "first.h5")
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
def test_a_voltage_is_refused(feed, tmp_path, file, name, units):
    with logger(tmp_path / file) as log:
        log.create_array(name, 2, units=units).extend(ROWS)
    with pytest.raises(ValueError, match=r"(a voltage|in mV), but the model's input is in uA/cm2"):
        feed(tmp_path / file)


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
    for beside in ({"root": {"fs": 10_000}}, {"t_ms": [0, 0.1, 0.2]}, {"root": {"time": "noon"}}):
        equal(feed(saved(**beside)), ROWS)
    others = [{"root": {key: 1000}} for key in ("sampling_rate", "Fs_Hz", "delta_t", "t0")]
    for beside in ({"attrs": {"dt": 1e-3}}, {"time": [0, 1, 2]}, {"tvec": [0, 1, 2]}, *others):
        with pytest.raises(ValueError, match=r"does not say that each row is one step of 0.0001"):
            feed(saved(**beside))
    with pytest.raises(ValueError, match="1 ids for 2 columns"):
        feed(saved(ids=["a"]))
    for beside in ({"attrs": {"units": "nA"}}, {"root": {"unit": "nA"}}):
        with pytest.raises(ValueError, match="is in nA"):
            feed(saved(**beside))
    with pytest.raises(ValueError, match="'c' is no id"):
        feed(saved(ids=["a", "c"]))


def test_a_refused_file_can_be_saved_again_while_its_error_is_kept(feed, tmp_path):
    with h5py.File(tmp_path / "s.h5", "w") as file:
        file.update(array=ROWS, ids=["a"])
    with pytest.raises(ValueError) as kept:
        feed(tmp_path / "s.h5")
    h5py.File(tmp_path / "s.h5", "w").close()
    assert "1 ids for 2 columns" in str(kept.value)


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
    equal(feed(saved(x=ROWS, t=[0, DT, 2 * DT])), ROWS)
    with pytest.raises(ValueError, match="t does not say that each row is one step"):
        feed(saved(I=ROWS, t=[0.0, 1, 2]))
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
