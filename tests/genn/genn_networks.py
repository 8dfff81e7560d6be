"""Models for the real GeNN and the fake alike, and what GeNN itself reports of their steps."""

from collections import defaultdict

import numpy as np

DT_MS, DT = 0.25, 0.25e-3
SIZES = {"a": 70, "b": 37}


def _neuron_model(pygenn):
    variables = [("V", "scalar"), ("now", "double"), ("count", "int")]
    variables += [("drive", "scalar", pygenn.VarAccess.READ_ONLY)]
    variables += [("gain", "scalar", pygenn.VarAccess.READ_ONLY_SHARED_NEURON)]
    return pygenn.create_neuron_model(
        "Counter",
        vars=variables,
        sim_code="V += gain * drive + Isyn; now = t; count++;",
        threshold_condition_code="V > 1.0",
        reset_code="V -= 1.0;",
    )


def _plastic_model(pygenn):
    return pygenn.create_weight_update_model(
        "Plastic",
        vars=[("g", "scalar")],
        pre_vars=[("sent", "scalar")],
        post_vars=[("heard", "scalar")],
        pre_neuron_var_refs=[("V_pre", "scalar"), ("now_pre", "double")],
        pre_spike_syn_code="addToPost(0.01 * g); g += 0.01 * (V_pre + sent + heard + now_pre);",
        pre_dynamics_code="sent += 0.125;",
        post_dynamics_code="heard += 0.25;",
    )


def network(pygenn, backend, batch=1):
    """The variables V and now of `b` are read through a delay, and those of `a` are not."""
    model = pygenn.GeNNModel("float", f"network{batch}", backend=backend)
    model.dt, model.batch_size, model.seed = DT_MS, batch, 7
    model.default_narrow_sparse_ind_enabled = True
    uniform, neuron = pygenn.init_var("Uniform", {"min": 0.05, "max": 0.3}), _neuron_model(pygenn)
    start = {"V": uniform, "now": -1.0, "count": 0, "drive": uniform, "gain": 0.75}
    a, b = (model.add_neuron_population(n, size, neuron, {}, start) for n, size in SIZES.items())
    a.spike_recording_enabled = b.spike_recording_enabled = True
    a.set_var_location("now", pygenn.VarLocation.DEVICE)
    a.set_var_location("count", pygenn.VarLocation.HOST_DEVICE_ZERO_COPY)
    read = {f"{name}_pre": pygenn.create_var_ref(b, name) for name in ("V", "now")}
    values = {"g": uniform}, {"sent": uniform}, {"heard": uniform}
    rule = _plastic_model(pygenn)  # init_weight_update does not keep it alive
    plastic = pygenn.init_weight_update(rule, {}, *values, pre_var_refs=read)
    filtered = pygenn.create_postsynaptic_model(
        "Filtered",
        vars=[("x", "scalar")],
        sim_code="x = 0.9 * x + inSyn; inSyn = 0; injectCurrent(0.001 * x);",
    )
    inputs = pygenn.init_postsynaptic(filtered, {}, {"x": uniform})
    wiring = pygenn.init_sparse_connectivity("FixedProbability", {"prob": 0.1})
    sparse = model.add_synapse_population("sparse", "SPARSE", b, a, plastic, inputs, wiring)
    sparse.axonal_delay_steps, sparse.back_prop_delay_steps = 3, 2
    small = pygenn.init_var("Uniform", {"min": 0.0, "max": 0.001})
    static = pygenn.init_weight_update("StaticPulse", {}, {"g": small})
    model.add_synapse_population(
        "dense", "DENSE", a, b, static, pygenn.init_postsynaptic("DeltaCurr")
    )
    ramp = pygenn.create_current_source_model(
        "Ramp", vars=[("level", "scalar")], injection_code="level += 0.5; injectCurrent(0.0);"
    )
    model.add_current_source("ramp", ramp, b, {}, {"level": uniform})
    return model


def oddities(pygenn, backend):
    """What a monitor must refuse, and a kernel's weights."""
    model = pygenn.GeNNModel("double", "oddities", backend=backend)
    model.fuse_postsynaptic_models = True
    uniform, neuron = pygenn.init_var("Uniform", {"min": 0.05, "max": 0.3}), _neuron_model(pygenn)
    start = {"V": 0.0, "now": -1.0, "count": 0, "drive": uniform, "gain": 1.0}
    a, b, c = (model.add_neuron_population(name, 16, neuron, {}, start) for name in "abc")
    static = pygenn.init_weight_update("StaticPulse", {}, {"g": uniform})
    summed = pygenn.create_postsynaptic_model(
        "Summed", vars=[("x", "scalar")], sim_code="x += inSyn; inSyn = 0; injectCurrent(x);"
    )
    inputs = pygenn.init_postsynaptic(summed, {}, {"x": 0.0})
    wiring = pygenn.init_sparse_connectivity("FixedProbability", {"prob": 0.3})
    constant = pygenn.init_weight_update("StaticPulse", {}, {"g": 0.1})
    model.add_synapse_population("computed", "DENSE_PROCEDURALG", a, b, constant, inputs)
    model.add_synapse_population("random", "SPARSE", a, b, static, inputs, wiring)
    pruned = model.add_synapse_population("pruned", "SPARSE", a, b, static, inputs, wiring)
    prune = pygenn.create_custom_connectivity_update_model(
        "Prune", row_update_code="for_each_synapse { remove_synapse(); break; }"
    )
    model.add_custom_connectivity_update("prune", "Prune", pruned, prune)
    shape = {"kh": 3, "kw": 3, "ih": 4, "iw": 4, "ic": 1, "oh": 4, "ow": 4, "oc": 1}
    kernel = pygenn.init_toeplitz_connectivity("Conv2D", {f"conv_{k}": n for k, n in shape.items()})
    model.add_synapse_population("kernel", "TOEPLITZ", a, c, static, inputs, kernel)
    return model


def groups_of(model):
    return model.neuron_populations | model.synapse_populations | model.current_sources


def variables(model, *paths):
    """As a monitor takes them."""
    found = defaultdict(list)
    for group, name in (path.split("/") for path in paths):
        found[groups_of(model)[group]].append(name)
    return found


def pulled(model, path):
    """By GeNN's own means."""
    name, variable = path.split("/")
    group = groups_of(model)[name]
    kinds = (getattr(group, kind, {}) for kind in ("vars", "pre_vars", "post_vars", "psm_vars"))
    found = next(own[variable] for own in kinds if variable in own)
    found.pull_from_device()
    return found.current_values


def decoded(model, name):
    """The step, the member and the neuron of each spike in a ring that has just been filled."""
    model.pull_recording_buffers_from_device()
    members = model.neuron_populations[name].spike_recording_data
    return {
        (round(time / DT_MS), member, int(neuron))
        for member, (times, neurons) in enumerate(members)
        for time, neuron in zip(times, neurons, strict=True)
    }


def stored_spikes(spikes):
    """As `decoded`."""
    steps = np.rint(spikes.times / DT).astype(int)
    np.testing.assert_allclose(spikes.times, steps * DT, rtol=1e-12)
    neurons = spikes.ids[spikes.columns]
    found = set(zip(steps.tolist(), spikes.members.tolist(), neurons.tolist(), strict=True))
    assert len(found) == len(spikes)
    return found
