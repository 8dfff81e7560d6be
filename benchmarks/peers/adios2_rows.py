"""ADIOS2 takes a step for each row. It has no chunks: the rows lie one after another."""

import adios2
from streaming import check, folder, sample, timed_rows, width

adios = adios2.Adios()
io = adios.declare_io("rows")
io.set_engine("BP5")
# Each row is written from where it lies, with no copy and no search for its extremes.
io.set_parameters({"MinDeferredSize": "0", "StatsLevel": "0", "Profile": "Off"})
variable = io.define_variable("V", sample[0], [width], [0], [width])
engine = io.open(str(folder), adios2.Mode.Write)
with timed_rows() as rows:
    for row in rows:
        engine.begin_step()
        engine.put(variable, row)
        engine.end_step()
    engine.close()

with adios2.FileReader(str(folder)) as stored:
    check(stored.num_steps(), lambda step: stored.read("V", step_selection=[step, 1]))
