"""SONATA and NWB files as other programs write them."""

import datetime

import h5py
import numpy as np
import pynwb

SORTING = h5py.enum_dtype({"none": 0, "by_id": 1, "by_time": 2}, np.uint8)
RANDOM = np.random.default_rng(5)
UNEVEN = np.sort(RANDOM.uniform(0.5, 3, 40))
PAUSED = 2 + np.r_[0:30, 50:70] / 250
TRAINS = {31: [0.1, 0.25, 1.25001, 2.9], 4: [], 17: [0.25, 0.9999, 1.0, 2.5]}
TRIALS = [(0.10003, 1.0), (1.0, 2.95)]


def add_report(file, name, data, nodes, elements=None, time=(10.0, 0.5), units="ms"):
    """`elements` has a list for each node, and `time` the start and the step."""
    elements = elements or [[0]] * len(nodes)
    group = file.create_group(f"report/{name}")
    group["data"] = np.asarray(data, np.float32)
    group["data"].attrs["units"] = "mV"
    group["mapping/node_ids"] = np.array(nodes, np.uint64)
    group["mapping/index_pointers"] = np.cumsum([0, *map(len, elements)], dtype=np.uint64)
    group["mapping/element_ids"] = np.concatenate(elements).astype(np.uint32)
    group["mapping/time"] = [time[0], time[0] + len(data) * time[1], time[1]]
    group["mapping/time"].attrs["units"] = units
    return group


def add_spikes(file, name, nodes, times, sorting=0, units="ms"):
    group = file.create_group(f"spikes/{name}")
    group.attrs.create("sorting", sorting, dtype=SORTING)
    group["node_ids"], group["timestamps"] = np.array(nodes, np.uint64), np.array(times, float)
    group["timestamps"].attrs["units"] = units
    return group


def new_nwb():
    return pynwb.NWBFile("d", "i", datetime.datetime(2020, 2, 3, tzinfo=datetime.UTC))


def save(nwb, path):
    with pynwb.NWBHDF5IO(path, "w") as io:
        io.write(nwb)
    return path


def _add_electrodes(nwb):
    group = nwb.create_electrode_group("shank", "d", "CA1", nwb.create_device("probe"))
    for number, place in zip([40, 12, 77], ["CA1", "CA3", "DG"], strict=True):
        nwb.add_electrode(id=number, group=group, location=place, x=number / 2)
    raw = pynwb.ecephys.ElectricalSeries(
        name="raw",
        data=np.arange(-600, 600, dtype="i2").reshape(-1, 2),
        electrodes=nwb.create_electrode_table_region([2, 0], "two"),
        channel_conversion=[2.0, 0.5],
        conversion=1e-6,
        offset=-0.01,
        starting_time=0.25,
        rate=300.0,
    )
    nwb.add_acquisition(raw)


def session(path):
    """An experiment, with a series of each kind of time, units and trials."""
    _add_electrodes(nwb := new_nwb())
    uneven = pynwb.TimeSeries(name="speed", data=np.arange(40.0), unit="m/s", timestamps=UNEVEN)
    nwb.add_acquisition(uneven)
    nwb.create_processing_module("behavior", "d").add(
        pynwb.TimeSeries(name="place", data=RANDOM.random((40, 20)), unit="m", timestamps=uneven)
    )
    nwb.add_acquisition(
        pynwb.TimeSeries(name="paused", data=np.ones((50, 2)), unit="volts", timestamps=PAUSED)
    )
    nwb.add_unit_column("quality", "d")
    nwb.add_unit_column("amplitudes", "d", index=True)
    for (number, times), quality in zip(TRAINS.items(), ["good", "noise", "good"], strict=True):
        amplitudes = np.multiply(times, number)
        nwb.add_unit(id=number, spike_times=times, quality=quality, amplitudes=amplitudes)
    nwb.add_trial_column("dose", "d")
    for dose, (start, stop) in enumerate(TRIALS):
        nwb.add_trial(start, stop, dose=dose, tags=["a", "b"][: dose + 1])
    return save(nwb, path)
