PYTHON ?= python3
BIN := .venv/bin
GEMM := examples/gemm.lift A=build/a.npy B=build/b.npy
GPU_TESTS := $(addprefix tests/gpu/,test_hardware.py test_cuda.py test_device_arrays.py)

.PHONY: demo test test-slow lint bench gpu device bytecode

demo: device build/a.npy build/b.npy
	$(BIN)/lift run $(GEMM) -o build/c.npy --check
	$(BIN)/lift derive $(GEMM)

test: .venv/has-test device bytecode
	$(BIN)/pytest -n 2

# Full-size networks and the like, which take minutes each.
test-slow: .venv/has-test .venv/has-resnet device bytecode
	$(BIN)/pytest -m slow

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/has-bench device bytecode
	$(BIN)/python -m benchmarks

# For a machine with a GPU. The tests that need one say why they skip, and `doctor` what is missing.
gpu: .venv/has-gpu-bench device
	$(BIN)/lift doctor
	$(BIN)/pytest -rs $(GPU_TESTS)
	$(BIN)/python -m benchmarks gpu gpu_convolutions

# The embedded driver is too old for some processors; only those need the download.
device: .venv/has-driver
	$(BIN)/lift doctor >/dev/null 2>&1 || $(BIN)/lift doctor --install

# Tests start many processes. Under PYTHONDONTWRITEBYTECODE, each would compile all that it imports.
bytecode: | $(BIN)/python
	$(BIN)/python -m compileall -q lift accelerators explore

$(BIN)/python:
	$(PYTHON) -m venv .venv

# One stamp for each extra, so that a target installs only what it needs. Some include others.
IN_dev := test driver
IN_test := driver
.venv/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@ $(addprefix .venv/has-,$(IN_$*))

build/a.npy: SEED := 1
build/b.npy: SEED := 2
build/a.npy build/b.npy: | .venv/has-driver
	mkdir -p build
	$(BIN)/python -c "import numpy as np; \
	np.save('$@', np.random.default_rng($(SEED)).standard_normal((1024, 1024), np.float32))"
