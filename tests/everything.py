"""A small recording with every kind of array, and the values that it must give."""

import numpy as np
from support import DT, logger, ramp

V = ramp(18, 2)
COUNTS = np.arange(54).reshape(18, 3) % 4 % 3
VECTORS = [[1.5, 2.5], [], [3.5]]
RECORD = np.dtype([("x", "f8"), ("on", bool), ("text", "S3"), ("inner", [("z", "c8", (2,))])])
RECORDS = np.array([(n, n % 2, b"ab", ([1j, n],)) for n in range(3)], RECORD)
_STEPS, _COLUMNS = (np.repeat(axis, COUNTS[COUNTS > 0]) for axis in np.nonzero(COUNTS))

EXPECTED = {
    "names": ["fixed/names", "fixed/weights", "lpu/V", "lpu/on", "lpu/spikes", "ragged", "table"],
    "attrs": {"protocol": {"odour": "cineole"}},
    "trials": [0, 1, 2],
    "V": V[1::2].tolist(),
    "V's labels": ([7, 450], "mV", {"note": "kept"}),
    "V's times": (np.arange(2, 19, 2) * DT).tolist(),
    "V in a trial": V[7:12:2, 1:].tolist(),
    "on": (np.dtype(bool), (V % 3 == 0).tolist()),
    "spikes": (((_STEPS + 1) * DT).tolist(), _COLUMNS.tolist(), ["a", "b", "c"]),
    "ragged": VECTORS,
    "table": (RECORD, RECORDS.tobytes()),
    "fixed": ([[1, 0], [0, 1]], ["é", "b"]),
}
QUESTIONS = {
    "names": sorted,
    "attrs": lambda r: r.attrs,
    "trials": lambda r: [trial["number"] for trial in r.trials],
    "V": lambda r: r["lpu/V"][:].tolist(),
    "V's labels": lambda r: (r["lpu/V"].ids.tolist(), r["lpu/V"].units, r["lpu/V"].attrs),
    "V's times": lambda r: r["lpu/V"].times.tolist(),
    "V in a trial": lambda r: r["lpu/V"].sel(ids=[450], trial=1)[:].tolist(),
    "on": lambda r: (r["lpu/on"][:].dtype, r["lpu/on"][:].tolist()),
    "spikes": lambda r: tuple(
        getattr(r["lpu/spikes"], part).tolist() for part in ("times", "columns", "ids")
    ),
    "ragged": lambda r: [vector.tolist() for vector in r["ragged"]],
    "table": lambda r: (r["table"][:].dtype, r["table"][:].tobytes()),
    "fixed": lambda r: (r["fixed/weights"][:].tolist(), r["fixed/names"][:].tolist()),
}


def create_v(log):
    return log.create_array("lpu/V", 2, ids=[7, 450], units="mV", every=2, chunkshape=(4, 2))


def write(path, **options):
    with logger(path, **options) as log:
        log.attrs.update(EXPECTED["attrs"])
        v, on = create_v(log), log.create_array("lpu/on", 2, bool)
        spikes = log.create_spikes("lpu/spikes", 3, ids=["a", "b", "c"])
        ragged, table = log.create_ragged("ragged", float), log.create_table("table", RECORD)
        v.attrs["note"] = "kept"
        log.write("fixed", {"weights": np.eye(2), "names": ["é", "b"]})
        for number in range(3):
            steps = slice(6 * number, 6 * number + 6)
            with log.trial(number=number):
                v.extend(V[steps])
                on.extend(V[steps] % 3 == 0)
                spikes.extend(COUNTS[steps])
                ragged.append(VECTORS[number])
                table.append(RECORDS[number])
    return path


def answers(recording):
    return {name: question(recording) for name, question in QUESTIONS.items()}
