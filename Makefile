PYTHON ?= python3
# The release that docs/benchmarks.md was measured on, where it exists. TORCH=torch takes the newest.
TORCH ?= torch==2.13.0; python_version < "3.15"
BIN := .venv/bin
UV_INSTALL := .venv-lowest/bin/uv pip install --quiet --python .venv-lowest

.PHONY: run test test-ray test-gpu test-lowest

run: .venv/.run
	@$(BIN)/python run_recbole_nlgcl.py $(ARGS)

test: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	OMP_WAIT_POLICY=passive $(BIN)/pytest -q -n 2 --dist loadfile

# Tests and times the CUDA path. It fails where torch finds no GPU.
test-gpu: .venv/.test
	$(BIN)/python -c "import torch; torch.zeros(1, device='cuda')"
	$(BIN)/pytest -q tests/test_ops.py tests/test_device.py -k cuda
	$(BIN)/python -m benchmarks.device $(ARGS)

# A current Ray needs another RecBole release, and so an environment of its own.
test-ray: .venv-ray/.test
	.venv-ray/bin/pytest -q tests/test_ray.py

.venv-ray/.test: setup.cfg
	$(PYTHON) -m venv .venv-ray
	.venv-ray/bin/pip install --quiet '$(TORCH)' -e '.[ray]' hypothesis pytest
	@touch $@

# The lowest release of each dependency that setup.cfg allows, with today's test tools.
# import-linter stays out, since it would raise rich.
test-lowest: .venv-lowest/.test
	OMP_WAIT_POLICY=passive .venv-lowest/bin/pytest -q -n 2 --dist loadfile $(ARGS)

.venv-lowest/.test: setup.cfg
	$(PYTHON) -m venv --clear .venv-lowest
	.venv-lowest/bin/pip install --quiet uv
	$(UV_INSTALL) --resolution lowest-direct -e .
	echo import-linter | $(UV_INSTALL) --excludes - -e '.[test]'
	@touch $@

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.run: setup.cfg | $(BIN)/python
	$(BIN)/pip install --quiet '$(TORCH)' -e .
	@touch $@

.venv/.test: setup.cfg | $(BIN)/python
	$(BIN)/pip install --quiet '$(TORCH)' -e '.[test]'
	@touch $@ .venv/.run
