import snntorch
import torch

import gpulog
from benchmarks.frameworks.timing import DRIVE, main, save

torch.set_grad_enabled(False)
torch.set_num_threads(1)
CURRENT = torch.from_numpy(DRIVE[None] * 0.005)


def ours(steps, log):
    neurons, V = snntorch.Leaky(beta=0.995), torch.zeros_like(CURRENT)
    gpulog.torch.watch(neurons, log, "a", ("spikes", "V"))
    for _ in range(steps):
        _, V = neurons(CURRENT, V)


def theirs(steps, path):
    neurons, V, results = snntorch.Leaky(beta=0.995), torch.zeros_like(CURRENT), []
    for _ in range(steps):
        spikes, V = neurons(CURRENT, V)
        results.append((spikes, V))
    spikes, V = map(torch.stack, zip(*results, strict=True))
    save(path, V=V.numpy(), spikes=spikes.numpy())


main(ours=ours, theirs=theirs)
