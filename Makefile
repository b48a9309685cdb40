PYTHON ?= python3
REVISION ?= HEAD
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt --editable

.PHONY: run install test test-slow test-cluster test-slurm gpu compare docs lint bench

run: .venv/core
	$(BIN)/raywm launch swimmer-es

install: .venv/all

test: .venv/all
	tests/loopback $(BIN)/pytest -q -n 2 --dist loadfile -m 'not slow and not cluster'

test-slow: .venv/all
	tests/loopback $(BIN)/pytest -q -n 2 --dist loadfile -m 'slow and not cluster'

test-cluster: .venv/all
	tests/loopback $(BIN)/pytest -q -m 'cluster and not slurm'

test-slurm: .venv/all
	tests/loopback $(BIN)/pytest -q -m slurm

# It installs nothing, so that it can use a machine's own torch. A test that fails does not cost the record.
gpu: GPU_PYTHON := $(or $(wildcard $(BIN)/python),$(PYTHON))
gpu:
	@$(GPU_PYTHON) -c 'import torch; raise SystemExit(0 if torch.cuda.is_available() else "torch finds no GPU.")'
	tests/loopback $(GPU_PYTHON) -m pytest -q tests/gpu; tests=$$?; $(GPU_PYTHON) -m benchmarks.gpu_speed && exit $$tests

compare: .venv/all
	tests/loopback $(BIN)/python -m benchmarks.compare_revision $(REVISION)

docs: .venv/all
	$(BIN)/raywm schema --out docs/settings.md
	$(BIN)/raywm schema --out docs/experiment.schema.json
	$(BIN)/python -m scripts.api_reference
	$(BIN)/python -m scripts.results_page

lint: .venv/all
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/all
	tests/loopback $(BIN)/python -m benchmarks.time_to_score halfcheetah-es hopper-es
	tests/loopback $(BIN)/python -m benchmarks.es_speed halfcheetah --peers
	tests/loopback $(BIN)/python -m benchmarks.es_speed quadruped
	$(BIN)/python -m benchmarks.three_keys es
	tests/loopback $(BIN)/python -m benchmarks.overheads
	tests/loopback $(BIN)/python -m benchmarks.start_up
	tests/loopback $(BIN)/python -m benchmarks.cem_rl_speed --episode 25 --workers 2
	$(BIN)/python -m benchmarks.mppve_speed
	$(BIN)/python -m benchmarks.log_loading
	$(BIN)/python -m benchmarks.from_logs pendulum --set stop.iterations=10
	$(BIN)/python -m benchmarks.learner_speed
	tests/loopback $(BIN)/python -m benchmarks.driver_cost
	tests/loopback $(BIN)/python -m benchmarks.slow_simulator
	tests/loopback $(BIN)/python -m benchmarks.minimize
	$(BIN)/python -m benchmarks.features
	$(BIN)/python -m benchmarks.growth
	$(BIN)/python -m benchmarks.floors

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/core: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) .
	touch $@

.venv/all: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) '.[all]'
	touch .venv/core $@
