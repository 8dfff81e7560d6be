PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet
EXTRAS := [test,lint]
BUILD := $(VENV)/build
CMAKE_BUILD := $(BIN)/cmake --build $(BUILD)
BUILD_TOOLS := $$($(BIN)/python -c 'import tomllib; \
	print(*tomllib.load(open("pyproject.toml", "rb"))["build-system"]["requires"])')
# Tests also wait for disks and for other processes, so it takes three to fill two cores.
PYTEST := $(BIN)/python -m pytest -n 3 --dist worksteal
PACKAGES := import site; print(site.getsitepackages()[0])
TEST_OPTIONS ?=
GPU_PYTHON ?= python3.12
RESULTS ?= build/gpu-check
CHECK_OPTIONS ?=
CLANG ?= clang++
FUZZ_SECONDS ?= 600

# The tests start hundreds of processes, each of which would compile gpulog again.
unexport PYTHONDONTWRITEBYTECODE
# Most modules of the dependencies are never imported, so pip need not compile them.
export PIP_COMPILE = 0

.PHONY: demo native test native-tests frameworks quick lint faults sanitize fuzz bench dist wheels
.PHONY: gpu-check gpu-check-1 gpu-check-2 gpu-check-3 test-tools pycuda-wheel

demo: native
	$(BIN)/gpulog run examples/odour_pulses.yaml --overwrite -o demo.h5
	$(BIN)/gpulog plot demo.h5 -o demo.png

test: native-tests
	$(PYTEST) $(TEST_OPTIONS)

native-tests: test-tools
	$(CMAKE_BUILD) --target native_tests
	$(BUILD)/native/tests/native_tests

# The adapters for Torch, JAX, Brian2 and Neurodriver, against the real ones.
frameworks: test-tools .venv-frameworks/.frameworks
	.venv-frameworks/bin/python -m pytest -n 3 --dist worksteal tests/frameworks $(TEST_OPTIONS)

# For use between commits.
quick: lint
	$(PYTEST) -q -m "not slow and not gpu" $(TEST_OPTIONS)

lint: $(VENV)/.test native
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/python -m tools.lint

# Kills the writer at every write call, fails every one, and kills the driver around a first chunk.
faults: $(VENV)/.test native
	$(PYTEST) --all-faults tests/writer/test_faults.py tests/writer/test_killed_driver.py \
		tests/writer/test_checkpoints.py

sanitize: test-tools
	$(BIN)/python tools/sanitize.py address,undefined $(TEST_OPTIONS)
	$(BIN)/python tools/sanitize.py thread $(TEST_OPTIONS)

# The corpus stays, so a later run goes on from it. An input that fails is left beside it.
# `build/fuzz/native/fuzz/fuzz_delta FILE` runs that again.
fuzz: $(VENV)/.gpulog
	$(BIN)/cmake -S . -B build/fuzz -G "Unix Makefiles" -DCMAKE_CXX_COMPILER=$(CLANG) \
		-DCMAKE_CXX_FLAGS=-Wno-unknown-warning-option \
		-DPython_EXECUTABLE=$(abspath $(BIN))/python -DSANITIZE=address,undefined,fuzzer-no-link
	$(MAKE) --no-print-directory -C build/fuzz fuzz_delta
	mkdir -p build/fuzz/corpus
	cd build/fuzz && UBSAN_OPTIONS=halt_on_error=1:print_stacktrace=1 native/fuzz/fuzz_delta corpus \
		-max_total_time=$(FUZZ_SECONDS) -max_len=4096 -timeout=60 -print_final_stats=1 \
		-len_control=0 -entropic_scale_per_exec_time=1

bench: test-tools .venv-peers/.peers .venv-frameworks/.frameworks
	$(BIN)/python -m benchmarks --peers .venv-peers/bin/python \
		--frameworks .venv-frameworks/bin/python $(BENCH_OPTIONS)

# The wheel is built from the sdist. With Python 3.12 or later it serves all versions from 3.12 on.
# nanobind needs 3.12 for the stable ABI.
dist:
	rm -rf build/dist dist
	$(PYTHON) -m venv build/dist
	build/dist/bin/pip install --quiet auditwheel build patchelf
	build/dist/bin/pyproject-build --config-setting wheel.py-api=cp312 --outdir build/dist
	PATH="$(CURDIR)/build/dist/bin:$$PATH" auditwheel repair --wheel-dir dist build/dist/*.whl
	mv build/dist/*.tar.gz dist

# For `make gpu-check` on an offline host: carry the checkout there, with wheels/ in it.
wheels:
	$(GPU_PYTHON) tools/prepare_wheels.py wheels

gpu-check:
	$(PYTHON) -m tools.gpu_check $(CHECK_OPTIONS) "$(RESULTS)" $(PARTS)

# The three sections, each of which ends within 9 minutes.
gpu-check-1 gpu-check-2 gpu-check-3: gpu-check-%:
	$(PYTHON) -m tools.gpu_check $(CHECK_OPTIONS) "$(RESULTS)" $*

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# First the dependencies, then the module. With build tools that stay in the environment, a later
# build compiles only what has changed.
define install
$(PIP) --config-settings wheel.cmake=false cmake ninja $(BUILD_TOOLS) -e ".$(1)"
$(PIP) --config-settings build-dir=$(BUILD) --no-build-isolation --no-deps -e .
endef

$(VENV)/.gpulog: pyproject.toml | $(BIN)/python
	$(call install)
	touch $@

$(VENV)/.test: pyproject.toml | $(BIN)/python
	$(call install,$(EXTRAS))
	touch $@ $(VENV)/.gpulog

# Compiles what has changed, into gpulog/.
native: $(VENV)/.gpulog
	$(CMAKE_BUILD)

test-tools:
	@$(MAKE) --no-print-directory -j2 pycuda-wheel $(VENV)/.test
	@find $(VENV) -maxdepth 2 -name 'pycuda-*.whl' -exec $(PIP) {} \; -delete
	$(CMAKE_BUILD)

# It builds for a minute, so beside the rest. Without it the tests say that they leave out CUDA.
pycuda-wheel: | $(BIN)/python
	@$(BIN)/python -m pip show --quiet pycuda 2>/dev/null || \
		$(BIN)/python tools/build_pycuda.py $(VENV)/built || true

# Brian2 needs an older NumPy, so the other simulators have an environment of their own.
.venv-peers/.peers: benchmarks/peers.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/python -m pip install --quiet -r benchmarks/peers.txt
	touch $@

# It sees the tests' environment behind its own, so neither gpulog nor PyCUDA is built twice.
.venv-frameworks/.frameworks: $(wildcard tests/frameworks/*.txt) | $(VENV)/.test
	$(BIN)/python -m venv .venv-frameworks
	echo "import site; site.addsitedir('$$($(BIN)/python -c '$(PACKAGES)')')" \
		> "$$(.venv-frameworks/bin/python -c '$(PACKAGES)')/tests.pth"
	.venv-frameworks/bin/pip install --quiet -r tests/frameworks/requirements.txt
	.venv-frameworks/bin/pip install --quiet --no-deps --ignore-installed mpich -r tests/frameworks/bare.txt
	touch $@
