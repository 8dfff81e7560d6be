"""Usage: nvcc.py TOOLKIT FLAGS, and then nvcc's arguments as Brian2CUDA's makefile gives them."""

import itertools
import re
import subprocess
import sys
from pathlib import Path

toolkit, flags, *arguments = sys.argv[1:]
if "--version" in arguments:
    print("\n\n\nCuda compilation tools, release 13.0, stand-in")
    sys.exit()
command = ["c++", *flags.split(), "-o", arguments[arguments.index("-o") + 1]]
if sources := [Path(word) for word in arguments if word.endswith((".cu", ".cpp"))]:
    text = re.sub(r"(\w+)<<<(.*?)>>>", r"standin_launch(\1, \2)", sources[0].read_text())
    command += [word for word in arguments if word.startswith(("-I", "-D"))]
    command += [f"-I{toolkit}/include", "-include", f"{toolkit}/everything.h", "-c", "-xc++", "-"]
    sys.exit(subprocess.run(command, input=f'#line 1 "{sources[0]}"\n{text}', text=True).returncode)
command += [word for word in arguments if word.endswith(".o") or word == "-shared"]
command += [f"-Wl,{word}" for before, word in itertools.pairwise(arguments) if before == "-Xlinker"]
command += [f"{toolkit}/runtime.o", Path(toolkit).with_name("libcuda.so.1"), "-pthread", "-ldl"]
sys.exit(subprocess.run(command).returncode)
