"""Rows and times that carry the units of Brian2, pint or quantities."""

import brian2
import numpy as np
import pint
import pytest
import quantities
from support import logger, read

import gpulog

REGISTRY = pint.UnitRegistry()


@pytest.fixture(params=["brian2", "pint", "quantities"])
def units(request):
    return {"brian2": brian2, "pint": REGISTRY, "quantities": quantities}[request.param]


def test_a_row_must_have_the_arrays_units(path, units):
    volts = np.array([1.0, 2.0]) * units.volt
    with logger(path) as log:
        for number, text in enumerate(["V", "volt", ""]):
            array = log.create_array(f"V{number}", 2, units=text, t0=0)
            array.append(volts)
            array.extend([volts, volts])
            log.probe({f"V{number}": volts}).sample()
        for number, text in enumerate(["mV", "A", "V/s", "a.u.", "furlongs of joy"]):
            array = log.create_array(f"other{number}", 2, units=text, t0=0)
            array.append(np.zeros(2))
            for give in (
                array.append,
                lambda row, array=array: array.append(list(row)),
                lambda row, array=array: array.extend([row]),
                lambda row, array=array: array.extend([list(row)]),
                lambda row, number=number: log.probe({f"other{number}": row}),
            ):
                with pytest.raises(
                    ValueError, match=f"units are {text}, but the row's are (V|volt)"
                ):
                    give(volts)
            assert array.steps == 1
    for number in range(3):
        np.testing.assert_array_equal(read(path, f"V{number}"), [[1, 2]] * 4)


@pytest.mark.parametrize("text", ["uA/cm2", "\u00b5A / cm\u00b2", "uA*cm**-2", "uA/(cm^2)"])
@pytest.mark.parametrize("units", [REGISTRY, quantities], ids=["pint", "quantities"])
def test_the_spellings_of_a_unit(path, units, text):
    with logger(path) as log:
        array = log.create_array("I", 1, units=text)
        array.append(np.array([3.0]) * units.uA / units.cm**2)
        with pytest.raises(ValueError, match="units"):
            array.append(np.array([3.0]) * units.mA / units.cm**2)
    assert read(path, "I").tolist() == [[3]]


def test_a_brian2_variable_is_in_si_units(path):
    neurons = brian2.NeuronGroup(2, "v : volt\nJ : amp/meter**2")
    neurons.v = 5 * brian2.mV
    with logger(path) as log:
        log.create_array("v", 2, units="V").append(neurons.v)
        log.create_array("J", 2, units="A/m^2").append(neurons.J)
        with pytest.raises(ValueError, match="units are mV, but the row's are volt"):
            log.create_array("mv", 2, units="mV").append(neurons.v)
    assert read(path, "v").tolist() == [[0.005] * 2]


def test_units_are_checked_on_a_gpu_at_every_step(cuda, path):
    row = cuda.array([1.0])
    with logger(path) as log:
        array = log.create_array("V", 1, units="mV")
        array.append(REGISTRY.Quantity(row, "mV"))
        with pytest.raises(ValueError, match="the row's are volt"):
            array.append(REGISTRY.Quantity(row, "V"))
    assert read(path, "V").tolist() == [[1]]


def test_times_are_converted(path, units):
    ms = units.ms
    with gpulog.Logger(path, 0.1 * ms, flush_interval=500 * ms) as log:
        V = log.create_array("V", 1, dt=1 * ms, t0=2 * ms, start=3 * ms, stop=9 * ms)
        V.extend(np.ones((20, 1)))
        spikes = log.create_spikes("s", 2, t0=0 * ms)
        spikes.extend_events(np.array([0.3, 1.25]) * ms, [0, 1], until=2 * ms)
        spikes.extend_events([2.5 * ms], [0], until=3 * ms)
        gpulog.HodgkinHuxley(1, 0.1 * ms, device="cpu").record(log, "soma", "V")
        with pytest.raises(ValueError, match=r"W: dt must be a time, but its units are (V|volt)"):
            log.create_array("W", 1, dt=1 * units.volt)
    gpulog.Logger(path, 1e-4, mode="a", rewind=8 * ms).close()
    with gpulog.open(path, dt=0.1 * ms) as recording:
        times = recording["V"].sel(start=4 * ms, stop=20 * ms).times
        np.testing.assert_allclose(times, [5e-3, 6e-3, 7e-3, 8e-3])
        np.testing.assert_allclose(recording["s"].times, [3e-4, 13e-4, 25e-4])
