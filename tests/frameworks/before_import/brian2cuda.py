"""Imports the real Brian2CUDA, and gives it a test's preferences, which no file can hold."""

import importlib
import json
import os
import sys
from pathlib import Path

import brian2

# Python 3.11 ends at Brian2 2.9. Of 2.10, Brian2CUDA needs only this name, which no test uses.
vars(brian2.core.clocks).setdefault("EventClock", type("EventClock", (), {}))
sys.path[:] = [folder for folder in sys.path if Path(folder) != Path(__file__).parent]
del sys.modules[__name__]
importlib.import_module(__name__)
brian2.prefs.update(json.loads(os.environ.get("BRIAN2CUDA_PREFERENCES", "{}")))
