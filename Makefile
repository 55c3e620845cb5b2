PYTHON ?= python3
# The release that docs/benchmarks.md was measured on, where it exists. TORCH=torch takes the newest.
TORCH ?= torch==2.13.0; python_version < "3.15"
BIN := .venv/bin
UV_INSTALL := .venv-lowest/bin/uv pip install --quiet --python .venv-lowest
# A thread that spins while it waits takes a core from the other process.
NO_SPINNING := OMP_WAIT_POLICY=passive OPENBLAS_THREAD_TIMEOUT=4 OPENBLAS_NUM_THREADS=1
IN_TWO := -q -n 2 --dist loadfile
# uv compiles no bytecode, so the first import of each module must be free to.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-ray test-gpu test-hosts test-lowest

run: .venv/.run
	@$(BIN)/python run_recbole_nlgcl.py $(ARGS)

# mypy and import-linter run beside pytest, and print after it.
test: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	{ $(BIN)/mypy && $(BIN)/lint-imports; } > .venv/checks.log 2>&1 & \
	$(NO_SPINNING) $(BIN)/pytest $(IN_TWO); tests=$$?; \
	wait $$!; checks=$$?; cat .venv/checks.log; exit $$((tests | checks))

# Tests and times the CUDA path. It fails where torch finds no GPU.
test-gpu: .venv/.test
	$(BIN)/python -c "import torch; torch.zeros(1, device='cuda')"
	$(BIN)/pytest -q tests/test_ops.py tests/test_device.py -k cuda
	$(BIN)/python -m benchmarks.device $(ARGS)

# Trains on two hosts, which are network namespaces, and cuts their link. It needs root and iproute2.
test-hosts: .venv/.test
	NLGCL_TEST_HOSTS=1 $(BIN)/pytest -q tests/test_hosts.py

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
	$(NO_SPINNING) .venv-lowest/bin/pytest $(IN_TWO) $(ARGS)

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

# uv is several times as fast, but does not read pip's settings. So pip chooses the build of torch,
# and installs the rest too if uv cannot reach an index.
.venv/.test: setup.cfg | $(BIN)/python
	$(BIN)/pip install --quiet --no-compile --no-deps '$(TORCH)' uv
	$(BIN)/uv pip install --quiet --python .venv '$(TORCH)' -e '.[test]' \
		|| $(BIN)/pip install --quiet '$(TORCH)' -e '.[test]'
	@touch $@ .venv/.run
