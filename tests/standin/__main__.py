"""Runs a command on the stand-in driver: python -m standin COMMAND..., from tests/."""

import os
import sys

from standin import environment

os.execvpe(sys.argv[1], sys.argv[1:], os.environ | environment())
