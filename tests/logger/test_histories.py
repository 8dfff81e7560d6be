"""Random histories of a recording, against lists of (time, row) pairs that keep their own times.

The lists count time in ticks, which are the logger's steps.
"""

import contextlib
import copy
import itertools
import random
from dataclasses import dataclass, field

import h5py
import numpy as np
import pytest
from support import DT, copy_as_crashed, logger, stalled_writer

import gpulog

RECORD = np.dtype([("x", "i8")])


def ticks(seconds):
    exact = np.asarray(seconds, float) / DT
    np.testing.assert_allclose(exact, np.rint(exact), atol=1e-7)
    return np.rint(exact).astype(int).tolist()


@dataclass
class Listed:
    kind: str
    options: dict
    length: int  # of a step
    t0: int
    is_waiting: bool  # for a trial, since it was made late and without t0
    given: list = field(default_factory=list)  # where each step begins, its value and its trial

    def __post_init__(self):
        self.end = self.t0

    def label(self, begin):
        return begin + self.length * (self.options["stamp"] == "end")

    def lies_between(self, label, start, stop):
        return start < label <= stop if self.options["stamp"] == "end" else start <= label < stop

    @property
    def window(self):
        given = self.options.get("start", -1.0), self.options.get("stop", 1.0)
        return ticks(given)

    def kept(self, end):
        """The time, value and trial of each row that is stored once it has reached `end`."""
        period = self.length * self.options.get("every", 1)
        rows = [(self.label(at), *rest) for at, *rest in self.given if at < end]
        rows = [row for row in rows if self.lies_between(row[0], *self.window)]
        return [row for row in rows if (row[0] - self.t0) % period == 0]

    def gaps(self, end):
        first, last = max(self.t0, self.window[0]), min(end, self.window[1])
        given = {at + tick for at, _, _ in self.given for tick in range(self.length)}
        runs = itertools.groupby(range(first, last), given.__contains__)
        return [[own[0], own[-1] + 1] for has, run in runs if not has and (own := list(run))]

    def skip_to(self, time):
        self.end += max(0, time - self.end) // self.length * self.length

    def row(self, value):
        if self.kind == "ragged":
            return np.full(value % 3, value)
        if self.kind == "table":
            return np.array((value,), RECORD)
        row = np.array([value % 3, 0, 1]) if self.kind == "spikes" else value + np.arange(3)
        return np.stack([row, 2 * row]) if "batch" in self.options else row

    def stored(self, value):
        row = self.row(value)
        row = row[..., [2, 0]] if "select" in self.options else row
        return row.sum(axis=-1, keepdims=True) if "reduce" in self.options else row


@dataclass
class Lists:
    arrays: dict = field(default_factory=dict)
    trials: list = field(default_factory=list)
    trial: dict | None = None
    written: list = field(default_factory=list)

    @property
    def leaders(self):
        return [a for a in self.arrays.values() if a.end > a.t0 and not a.options["ahead"]]

    @property
    def time(self):
        def counted(one):
            finer = (other for other in self.leaders if other.length < one.length)
            return one.end - one.length * any(0 < one.end - a.end < one.length for a in finer)

        return max(map(counted, self.leaders), default=0)


class History:
    def __init__(self, seed, backend, folder):
        self.random, self.backend, self.folder = random.Random(seed), backend, folder
        self.numbers, self.lists = itertools.count(1), Lists()
        self.checkpoints = [(None, Lists())]
        self.path = folder / f"{seed}.h5"
        self.open()
        self.create("always", "array", {"stamp": self.random.choice(["end", "start"])}, 1, 0)
        self.give("always", 2)

    def open(self, **options):
        self.log = logger(self.path, mode="resume", flush_interval=0.002, sync=False, **options)
        self.in_trial, self.probes = contextlib.ExitStack(), {}
        assert self.log.restored == self.checkpoints[-1][0]
        for name in self.lists.arrays:
            self.make(name)
        for name in self.lists.written:
            self.log.write(name, len(name))
        if self.lists.trial:
            self.in_trial.enter_context(self.log.trial(number=self.lists.trial["number"]))

    def make(self, name):
        listed = self.lists.arrays[name]
        if listed.kind == "array":
            return self.log.create_array(name, 3, "i8", **listed.options)
        if listed.kind == "spikes":
            return self.log.create_spikes(name, 3, **listed.options)
        if listed.kind == "table":
            return self.log.create_table(name, RECORD, **listed.options)
        return self.log.create_ragged(name, "i8", **listed.options)

    def create(self, name, kind, options, length, t0):
        options = {"ahead": False} | options | ({} if t0 is None else {"t0": t0 * DT})
        self.lists.arrays[name] = Listed(kind, options, length, t0 or 0, t0 is None)
        self.make(name)

    def add_array(self):
        pick, length = self.random, 1
        kind = pick.choice(["array", "array", "spikes", "table", "ragged"])
        options = {"stamp": pick.choice(["end", "start"]), "ahead": pick.random() < 0.15}
        t0, choices = pick.choice([0, self.lists.time, None]), {}
        if kind in ("array", "spikes"):
            length = pick.choice([1, 1, 3])
            options["dt"], choices = length * DT, {"select": [2, 0], "batch": 2}
            if t0 is not None:
                choices |= {"start": (t0 + 4 * length) * DT, "stop": (t0 + 40 * length) * DT}
        if kind == "array":
            choices |= {"every": pick.choice([2, 3]), "reduce": "sum", "store_as": "f4"}
            options["chunkshape"] = (4, 2, 2) if pick.random() < 0.3 else (4, 2)
            options |= {"batch": choices.pop("batch")} if len(options["chunkshape"]) == 3 else {}
            choices.pop("batch", None)
        options |= {key: value for key, value in choices.items() if pick.random() < 0.35}
        if len(self.lists.arrays) < 7:
            self.create(f"a/{next(self.numbers)}", kind, options, length, t0)

    def give(self, name, count):
        listed, trial = self.lists.arrays[name], self.lists.trial
        if listed.is_waiting and not trial:
            return
        if trial and listed.is_waiting:
            listed.t0 = listed.end = trial["start"]
        listed.skip_to(trial["start"] if trial else 0)
        values, listed.is_waiting = [next(self.numbers) for _ in range(count)], False
        self.hand_over(name, [listed.row(value) for value in values], listed.end)
        for value in values:
            listed.given.append((listed.end, value, trial and trial["number"]))
            listed.end += listed.length

    def hand_over(self, name, rows, begin):
        listed, array = self.lists.arrays[name], self.log[name]
        way, place = self.random.choice(["append", "extend", "probe", "events"]), self.backend.array
        place = place if self.random.random() < 0.8 and listed.kind != "table" else np.array
        if way == "events" and listed.kind == "spikes" and "batch" not in listed.options:
            steps, columns = (
                np.repeat(at, np.array(rows)[np.nonzero(rows)]) for at in np.nonzero(rows)
            )
            times = [listed.label(begin + step * listed.length) * DT for step in steps]
            array.extend_events(times, columns, (begin + len(rows) * listed.length) * DT)
        elif way == "probe" and listed.kind in ("array", "spikes"):
            if name not in self.probes:
                source = self.backend.array(rows[0])
                self.probes[name] = source, self.log.probe({name: source})
            for row in rows:
                self.backend.assign(self.probes[name][0], given := self.backend.array(row))
                self.probes[name][1].sample()
                self.backend.get(given)
        elif way == "extend" and listed.kind != "ragged":
            array.extend(place(rows))
        else:
            for row in rows:
                array.append(place(row))

    def give_some(self):
        for name in self.lists.arrays:
            if self.random.random() < 0.5:
                self.give(name, self.random.randint(1, 6))

    def skip(self):
        name = self.random.choice(list(self.lists.arrays))
        listed = self.lists.arrays[name]
        time = max(listed.end, self.lists.time * self.random.randint(0, 1)) + self.random.randint(
            0, 4
        )
        self.log[name].skip_to(time * DT)
        listed.skip_to(time)
        listed.is_waiting &= listed.end == listed.t0

    def begin_or_end_trial(self):
        lists = self.lists
        if lists.trial:
            self.give("always", 1)
            self.in_trial.close()
            lists.trials.append(lists.trial | {"stop": max(lists.time, lists.trial["start"])})
            lists.trial = None
            return
        if behind := max(a.end for a in lists.leaders) - lists.arrays["always"].end:
            self.give("always", behind)
        lists.trial = {"start": lists.time, "number": next(self.numbers)}
        self.in_trial.enter_context(self.log.trial(number=lists.trial["number"]))

    def write(self):
        self.lists.written.append(name := f"written/{next(self.numbers)}")
        self.log.write(name, len(name))

    def checkpoint(self):
        self.log.checkpoint(state := {"number": next(self.numbers)})
        self.checkpoints.append((state, copy.deepcopy(self.lists)))

    def kill_and_resume(self):
        killed = self.folder / f"{self.path.stem}-{next(self.numbers)}.h5"
        with stalled_writer():
            copy_as_crashed(self.path, killed)
        self.check(killed, is_whole=False)
        self.stop_by_exception()
        self.path, options = self.random.choice([killed, self.path]), {}
        if len(self.checkpoints) > 1 and self.random.random() < 0.3:
            time = self.random.choice(self.checkpoints)[1].time
            while self.checkpoints[-1][1].time > time:
                self.checkpoints.pop()
            options["rewind"] = time * DT
        self.lists = copy.deepcopy(self.checkpoints[-1][1])
        self.open(**options)
        if not self.lists.arrays:
            self.create("always", "array", {"stamp": "end"}, 1, 0)
            self.give("always", 2)

    def stop_by_exception(self):
        with contextlib.suppress(KeyboardInterrupt), self.log, self.in_trial:
            raise KeyboardInterrupt

    def play(self, moves):
        weights = {self.add_array: 3, self.give_some: 8, self.skip: 3, self.begin_or_end_trial: 5}
        weights |= {self.write: 0.5, self.checkpoint: 3, self.kill_and_resume: 0.7}
        for move in self.random.choices(list(weights), weights.values(), k=moves):
            move()
            assert ticks(self.log.time) == self.lists.time
        self.log.flush()
        self.check(self.path)
        self.stop_by_exception()
        self.check(self.path)
        self.check_without_gpulog()

    def check(self, path, is_whole=True):
        """A file that is not whole may lack the end of each list."""
        with gpulog.open(path) as recording:
            trials = [t | {k: ticks(t[k]) for k in ("start", "stop")} for t in recording.trials]
            assert trials == self.lists.trials[: None if is_whole else len(trials)]
            assert set(recording) == {*self.lists.arrays, *self.lists.written}
            for name, listed in self.lists.arrays.items():
                array = recording[name]
                end = listed.t0 + array.steps * listed.length
                assert end == listed.end if is_whole else end <= listed.end
                assert ticks(array.gaps) == listed.gaps(end), (listed, end, array.gaps)
                self.compare(array, listed, kept := listed.kept(end))
                if listed.kind != "ragged":
                    self.check_selections(array, listed, kept, trials)

    def check_selections(self, array, listed, kept, trials):
        start, stop = sorted(self.random.randrange(2 * listed.end + 1) / 2 for _ in range(2))
        between = [row for row in kept if listed.lies_between(row[0], start, stop)]
        self.compare(array.sel(start=start * DT, stop=stop * DT), listed, between)
        for place, trial in enumerate(trials):
            own = [row for row in kept if row[2] == trial["number"]]
            if listed.options["ahead"]:
                own = [r for r in kept if listed.lies_between(r[0], trial["start"], trial["stop"])]
            self.compare(array.sel(trial=place), listed, own)

    def compare(self, array, listed, rows):
        if listed.kind == "spikes":
            events = [
                (time, member, column)
                for time, value, _ in rows
                for (member, column), count in np.ndenumerate(np.atleast_2d(listed.stored(value)))
                for _ in range(count)
            ]
            assert (
                list(zip(ticks(array.times), array.members, array.columns, strict=True)) == events
            )
        else:
            assert ticks(array.times) == [time for time, _, _ in rows]
            assert [row.tolist() for row in array] == [listed.stored(r[1]).tolist() for r in rows]

    def check_without_gpulog(self):
        """As docs/format.md says."""
        with h5py.File(self.path) as file:
            for name, listed in self.lists.arrays.items():
                attrs, labels = file[name].attrs, [row[0] for row in listed.kept(listed.end)]
                assert ("first_step" in attrs) == (not listed.gaps(listed.end))
                if listed.kind == "spikes":
                    steps = np.unique(file[name]["step"])
                elif "first_step" in attrs:
                    steps = attrs["first_step"] + np.arange(len(labels)) * attrs["every"]
                else:
                    continue
                assert ticks(attrs["t0"] + steps * attrs["dt"]) == labels


@pytest.mark.parametrize("seed", range(20, 28))
def test_any_history_has_the_times_of_its_lists(backend, tmp_path, seed):
    History(seed, backend, tmp_path).play(70)
