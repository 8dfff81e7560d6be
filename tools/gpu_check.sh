#!/usr/bin/env bash
# All that needs a real GPU. With a folder wheels/ it installs from there, and needs no network.
# Usage: tools/gpu_check.sh [tests] [libraries] [sanitizer] [benchmarks]
set -euo pipefail
cd "$(dirname "$0")/.."
host=${PYTHON:-python3}
python=$PWD/.venv-gpu/bin/python
gpu=--require-gpu size=
if [[ -v GPULOG_STANDIN ]]; then
    echo "A rehearsal on the stand-in driver: it shows nothing about a GPU."
    gpu=--require-cuda size=--small
fi

install() {
    # The host's packages stay visible, for CuPy and Torch, also if its Python is a venv itself.
    "$host" -m venv --without-pip .venv-gpu
    "$host" -c 'import site
for folder in site.getsitepackages(): print(f"import site; site.addsitedir({folder!r})")' \
        >"$("$python" -c 'import site; print(site.getsitepackages()[0])')/host.pth"
    local pip=("$python" -m pip install --quiet)
    if [[ -d wheels ]]; then
        pip+=(--no-index --find-links wheels)
    elif ! "$python" -m pip show --quiet pycuda 2>/dev/null; then
        "$python" tools/build_pycuda.py .venv-gpu/built
        pip+=(--find-links .venv-gpu/built --prefer-binary)
    fi
    "${pip[@]}" -e . pycuda -r tools/gpu_check.txt
}

tests() {
    "$python" -m pytest $gpu -q -n auto --maxprocesses 8 -k cuda \
        --ignore tests/test_exports.py --ignore tests/test_reading.py
}

libraries() {
    "$python" -m pytest $gpu -q tests/other_libraries.py
}

sanitizer() {
    if [[ -v GPULOG_STANDIN ]]; then
        echo "left out: it needs a GPU"
        return
    fi
    # Not initcheck: the counts behind a spike block's clear bits are copied, though never set.
    compute-sanitizer --tool memcheck --error-exitcode 1 --report-api-errors no \
        "$python" -m pytest $gpu -q tests/test_{options,neurons,neurokernel}.py \
        -k "cuda and not scipy and not reference"
}

benchmarks() {
    "$python" -m benchmarks gpu $size
}

install
"$python" -m gpulog doctor
failed=()
for part in ${@:-tests libraries sanitizer benchmarks}; do
    echo "== $part"
    "$part" || failed+=("$part")
done
if ((${#failed[@]})); then
    echo "gpu-check failed in: ${failed[*]}"
    exit 1
fi
echo "gpu-check passed"
