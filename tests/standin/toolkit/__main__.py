"""Runs a command whose Brian2CUDA takes this toolkit: python -m standin.toolkit COMMAND..."""

import json
import os
import sys

from standin.toolkit import BEFORE_IMPORT, preferences

os.environ["PYTHONPATH"] += f"{os.pathsep}{BEFORE_IMPORT}"
os.environ["BRIAN2CUDA_PREFERENCES"] = json.dumps(preferences())
os.execvp(sys.argv[1], sys.argv[1:])
