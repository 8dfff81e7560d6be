"""An snnTorch network whose hidden layer is recorded, with a trial for each minibatch."""

import snntorch
import torch

import gpulog

torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
synapses = torch.nn.Linear(20, 100).to(device)
neurons = snntorch.Leaky(beta=0.9).to(device)

with gpulog.Logger("snn.h5", dt=1e-3, mode="w") as log:
    gpulog.torch.watch(neurons, log, "hidden", ("spikes", "V"))
    for rate in (0.1, 0.3, 0.6):
        membrane = neurons.reset_mem()
        with log.trial(rate=rate):
            for _ in range(50):
                inputs = (torch.rand(16, 20, device=device) < rate).float()
                spikes, membrane = neurons(synapses(inputs), membrane)

with gpulog.open("snn.h5") as recording:
    for number, trial in enumerate(recording.trials):
        print(f"rate {trial['rate']}: {len(recording['hidden/spikes'].sel(trial=number))} spikes")
