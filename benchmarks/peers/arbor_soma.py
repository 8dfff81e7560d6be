"""Prints the seconds of simulation, and the number of spikes."""

import sys
import time

import arbor
from arbor import units

size, duration = int(sys.argv[1]), float(sys.argv[2])
RADIUS = 10  # um


class Somas(arbor.recipe):
    def num_cells(self):
        return size

    def cell_kind(self, _):
        return arbor.cell_kind.cable

    def global_properties(self, _):
        return arbor.neuron_cable_properties()

    def cell_description(self, _):
        tree, decor = arbor.segment_tree(), arbor.decor()
        ends = (arbor.mpoint(x, 0, 0, RADIUS) for x in (-RADIUS, RADIUS))
        tree.append(arbor.mnpos, *ends, tag=1)
        decor.paint("(all)", arbor.density("hh", {"el": -54.387}))
        current = 10 * 4 * 3.141592653589793 * RADIUS**2 * 1e-5  # 10 uA/cm2, in nA
        decor.place(
            "(root)", arbor.i_clamp(0 * units.s, 2 * duration * units.s, current * units.nA)
        )
        decor.place("(root)", arbor.threshold_detector(-40 * units.mV), "detector")
        return arbor.cable_cell(tree, decor)


recipe, context = Somas(), arbor.context(threads=1)
hints = {arbor.cell_kind.cable: arbor.partition_hint(cpu_group_size=512)}
simulation = arbor.simulation(recipe, context, arbor.partition_load_balance(recipe, context, hints))
simulation.record(arbor.spike_recording.local)
began = time.perf_counter()
simulation.run(duration * units.s, 0.025 * units.ms)
print(time.perf_counter() - began, len(simulation.spikes()))
