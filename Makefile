PYTHON ?= python3
# The release that docs/benchmarks.md was measured on, where it exists. TORCH=torch takes the newest.
TORCH ?= torch==2.13.0; python_version < "3.15"
BIN := .venv/bin

.PHONY: run test test-ray test-gpu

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
	$(BIN)/python -m benchmarks.device $(ARGS)
	$(BIN)/pytest -q tests/test_device.py -k cuda

# A current Ray needs another RecBole release, and so an environment of its own.
test-ray: .venv-ray/.test
	.venv-ray/bin/pytest -q tests/test_ray.py

.venv-ray/.test: setup.cfg
	$(PYTHON) -m venv .venv-ray
	.venv-ray/bin/pip install --quiet '$(TORCH)' -e '.[ray]' hypothesis pytest
	@touch $@

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.run: setup.cfg | $(BIN)/python
	$(BIN)/pip install --quiet '$(TORCH)' -e .
	@touch $@

.venv/.test: setup.cfg | $(BIN)/python
	$(BIN)/pip install --quiet '$(TORCH)' -e '.[test]'
	@touch $@ .venv/.run
