"""Compiles a user's header for the CPU, with the flags of the built-in models."""

import ctypes
import functools
import os
import re
import shlex
import subprocess
import tempfile
import tomllib
from pathlib import Path

from gpulog import native
from gpulog.cache import cached
from gpulog.neurons.header import MODEL_FOLDER, Header

_ENTRY = """#include "on_cpu.h"
extern "C" __attribute__((visibility("default"))) const CompiledModel gpulog_model = COMPILED({});
"""
_HINTS = {
    r"Real<.*'bool'": "each neuron decides for itself, so write where(condition, yes, no)",
    r"Parameter<.*operator": "a parameter cannot change during a run, so make it a STATE",
    r"operator(&&|\|\||!)'": "write a * b for and, max(a, b) for or, and 1 - a for not",
    r"Real<.*'double'|no matching function for call to '\w+\(.*Real<": (
        "a neuron's value has the type real; docs/new-model.md lists the functions for it"
    ),
    r"no arguments to '(min|max|clamp|where|power|mad)'": "one must be a real, as in real(0.5)",
    r"operator\^'|unary '\*'": "write a power as x * x, or as pow(x, y)",
    r"few arguments to function 'Declaration": "a field is declared with (name, unit, default)",
    r"to 'Start'": "a default is a number; to start from another field, give NAN and use settle",
    r"expected .*';'.* before": "it may be missing at the end of the line before",
    r"'advance'|::advance\(": (
        "a model needs INLINE real advance(const real& I), with const real& Z too if it has NOISE"
    ),
}


def kernels_address(name: str, header: Header | None) -> int:
    """Of the CompiledModel for the instruction set in use. A built-in model has no header."""
    return _load(header, native.instruction_set()) if header else native.built_in_model(name)


@functools.cache
def _load(header: Header, instruction_set: str) -> int:
    flags = tomllib.loads((MODEL_FOLDER / "flags.toml").read_text())
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    command = [*compiler, *flags["common"], *flags["instruction_sets"][instruction_set]]
    command += ["-shared", "-fPIC", "-Werror=return-type", f"-I{MODEL_FOLDER}"]
    source = header.source + _ENTRY.format(header.model_line()[1])
    try:
        version = subprocess.run([*compiler, "--version"], capture_output=True).stdout
    except FileNotFoundError:
        raise ValueError(
            f"{header.path} needs a C++ compiler, and {compiler[0]} was not found: "
            "install g++, or name another in the variable CXX"
        ) from None
    included = [file.read_text() for file in sorted(MODEL_FOLDER.glob("*.h"))]
    inputs = source, included, command, version, os.uname().machine
    with tempfile.NamedTemporaryFile(suffix=".so") as file:
        file.write(cached(inputs, ".so", lambda: _compile(header, command, source)))
        file.flush()
        library = ctypes.CDLL(file.name)  # ctypes never unloads it
    return ctypes.addressof(ctypes.c_char.in_dll(library, "gpulog_model"))


def _compile(header: Header, command: list[str], source: str) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run(
            [*command, "-xc++", "-", "-o", "model.so"],
            input=source.encode(),
            capture_output=True,
            cwd=folder,
            env=os.environ | {"LC_ALL": "C"},
        )
        if done.returncode:
            raise _first_mistake(header, done.stderr.decode(errors="replace"))
        return Path(folder, "model.so").read_bytes()


def _first_mistake(header: Header, said: str) -> ValueError:
    """A mistake often shows in gpulog's own headers, with notes that lead back to the user's."""
    errors = list(re.finditer(r"^.*?: (?:fatal )?error: (.*)", said, re.M))
    if not errors:
        return ValueError(f"{header.path} did not compile: {said}")
    first, end = errors[0], errors[1].start() if errors[1:] else len(said)
    own_line = re.compile(rf"^{re.escape(header.label)}:(\d+):", re.M)
    lines = own_line.findall(said, first.start(), end) or own_line.findall(said, 0, first.start())
    hints = [hint for pattern, hint in _HINTS.items() if re.search(pattern, first[1])]
    line = int(lines[0]) if lines else header.model_line()[0]
    return header.mistake(line, "; ".join([first[1], *hints]))
