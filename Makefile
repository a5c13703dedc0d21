PYTHON ?= python3
BIN := .venv/bin
GPU_TESTS := $(addprefix tests/gpu/,test_hardware.py test_cuda.py test_device_arrays.py)
QUICK_TESTS := tests/test_api.py tests/test_python_versions.py tests/test_process_settings.py \
	$(addprefix tests/syntax/,test_expressions.py test_limits.py)

.PHONY: demo test test-slow test-python lint bench gpu device bytecode

demo: device
	@$(BIN)/python -m examples.demo

# NumPy's idle threads would spin on the other worker's core.
test: .venv/has-test device bytecode
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n 2

# Full-size networks, each example on every machine, and the longer searches.
test-slow: .venv/has-test .venv/has-resnet device bytecode
	$(BIN)/pytest -m slow

# A quick subset on another Python, from conda-forge. Ubuntu 24.04 has 3.12.3, whose compiler
# has faults that later ones don't.
VERSION ?= 3.12.3
OTHER := build/python-$(VERSION)
test-python: $(OTHER)/bin/python device
	$(OTHER)/bin/python -m pip install --quiet --no-compile --root-user-action=ignore . pytest
	$(OTHER)/bin/lift --version
	env -u PYTHONDONTWRITEBYTECODE $(OTHER)/bin/python -m pytest --quiet $(QUICK_TESTS)

$(OTHER)/bin/python: | .venv/has-driver
	$(BIN)/python .ci/install_python.py $(VERSION) $(OTHER)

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
	@$(BIN)/lift doctor >/dev/null 2>&1 || $(BIN)/lift doctor --install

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
