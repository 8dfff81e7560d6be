"""Runs a command if a framework can use the GPU."""

import os
import subprocess
import sys

from tools.gpu_check.steps import CANNOT_RUN

TRIALS = {
    "torch": "import snntorch, torch; torch.ones(1, device='cuda')",
    "training": "import norse.torch, snntorch, spikingjelly.activation_based.neuron, torch; "
    "torch.ones(1, device='cuda')",
    "jax": "import jax; jax.devices('gpu')",
    "brian2cuda": "import brian2cuda",
    "neurodriver": "import neurokernel, pandas, tqdm; from mpi4py import MPI",
}

if __name__ == "__main__":
    name, *command = sys.argv[1:]
    trial = subprocess.run([sys.executable, "-c", TRIALS[name]], capture_output=True, text=True)
    if trial.returncode:
        print(f"{name} cannot use a GPU here:", *trial.stderr.splitlines()[-1:])
        sys.exit(CANNOT_RUN)
    os.execv(command[0], command)
