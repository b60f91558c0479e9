PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
# V100 needs an older torch. The choice is made where one is present, and kept in .venv.
GPU ?= $(if $(or $(wildcard $(VENV)/installed-v100),$(findstring V100,$(shell nvidia-smi -L 2>/dev/null))),v100,a100)
override GPU := $(shell echo '$(GPU)' | tr A-Z a-z)
PACKAGES := $(patsubst %/__init__.py,%,$(wildcard */__init__.py))

.PHONY: demo test test-hub gpu-check lint setup

demo: setup
	$(BIN)/bertforge demo

test: setup
	$(BIN)/pytest --numprocesses=2 --dist=loadfile --no-loadscope-reorder

test-hub: setup
	$(BIN)/pytest --numprocesses=2 -m hub

gpu-check: setup
	$(BIN)/python benchmarks/gpu_check.py $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	shellcheck slurm/*.sh tests/*.sh .ci/*

setup: $(VENV)/installed-$(GPU)

$(VENV)/installed-%: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
		"bertforge needs Python 3.11 or newer. Name one, as in: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)
	rm -f $(VENV)/installed-*
	sed '$(if $(filter v100,$*),s/^torch==.*/torch==2.10.0/)' constraints.txt >$(VENV)/constraints.txt
	$(BIN)/pip install --constraint $(VENV)/constraints.txt --editable '.[dev]'
	mkdir -p $(VENV)/typing/bertforge
	touch $(VENV)/typing/bertforge/__init__.py
	for package in $(PACKAGES); do ln -sfn ../../../$$package $(VENV)/typing/bertforge/$$package; done
	touch $@
