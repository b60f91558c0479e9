PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
PACKAGES := $(patsubst %/__init__.py,%,$(wildcard */__init__.py))

# The oldest and the newest torch that pyproject.toml admits. PyPI builds each for one version of CUDA.
TORCH_FOR_12 := 2.10.0
TORCH_FOR_13 := $(shell sed -n 's/^torch==//p' constraints.txt)
# CUDA 13 needs driver 580 and a GPU newer than V100. `make setup CUDA=12` overrides the choice, and .venv keeps it.
NAMED_BY_GPU := $(shell echo '$(GPU)' | sed -n 's/^v100$$/12/Ip; s/^a100$$/13/Ip')
INSTALLED := $(patsubst $(VENV)/installed-cuda%,%,$(subst v100,cuda12,$(wildcard $(VENV)/installed-[cv]*)))
DETECTED = $(shell nvidia-smi --query-gpu=driver_version,compute_cap --format=csv,noheader 2>/dev/null \
	| awk -F, '/^[0-9]/ && ($$1 + 0 < 580 || $$2 + 0 < 7.5) { print 12; exit }')
CUDA := $(or $(NAMED_BY_GPU),$(INSTALLED),$(DETECTED),13)
override CUDA := $(basename $(CUDA))
$(if $(TORCH_FOR_$(CUDA)),,$(error CUDA must be 12 or 13, as the head of nvidia-smi's table shows it on a GPU node))

# Exports must also open in these versions, which need their own tokenizers and huggingface_hub.
TRANSFORMERS_4 := transformers==4.57.6 tokenizers==0.22.2 huggingface_hub==0.36.2 \
	requests==2.34.2 urllib3==2.8.1 charset_normalizer==3.5.3

# $(call install,ENVIRONMENT,TORCH REQUIREMENT,OPTIONS OF PIP)
define install
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
		"bertforge needs Python 3.11 or newer. Name one, as in: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(1)
	sed 's/^torch==.*/$(2)/' constraints.txt >$(1)/constraints.txt
	$(1)/bin/pip install --constraint $(1)/constraints.txt --editable '.[dev]' $(3)
endef

.PHONY: demo test test-slurm test-quick test-benchmarks test-onnx test-hub test-transformers4 test-cuda test-cuda12 test-cuda13 gpu-check lint setup

demo: setup
	$(BIN)/bertforge demo

test: setup
	$(BIN)/pytest --numprocesses=2 --dist=loadfile --no-loadscope-reorder --ignore-glob='*/test_slurm*'

test-slurm: setup
	$(BIN)/pytest --numprocesses=2 --dist=loadfile $(wildcard tests/launcher/test_slurm*.py)

# Some of every package, in about a minute.
test-quick: setup
	$(BIN)/pytest --numprocesses=2 --dist=loadfile tests/common tests/model tests/test_stored.py tests/hub/test_export.py \
		$(addprefix tests/data/test_,corpus.py readers.py stream.py) $(addprefix tests/train/test_,damage.py loss.py settings.py) \
		tests/tasks/test_task_files.py

test-benchmarks: setup
	$(BIN)/pytest --numprocesses=2 -m benchmark tests/benchmarks

test-onnx: setup
	$(BIN)/pytest --numprocesses=2 -m onnx tests/tasks/test_onnx.py

test-hub: setup $(VENV)/transformers4/installed
	$(BIN)/pytest --numprocesses=2 -m hub

test-transformers4: setup $(VENV)/transformers4/installed
	$(BIN)/pytest -m 'transformers4 and not hub' tests/hub/test_both_versions.py

# One after the other, as both installs write bertforge.egg-info; then side by side.
test-cuda: .venv-cuda12/installed .venv-cuda13/installed
	$(MAKE) --jobs=2 --output-sync test-cuda12 test-cuda13

# The stand-in computes nothing, so the oldest torch also runs the engine's and the model's numbers on the CPU.
# ON_CUDA12 selects among them, as pytest -k does.
test-cuda12: .venv-cuda12/installed
	.venv-cuda12/bin/pytest -m 'not gpu and not hub' -k '$(ON_CUDA12)' tests/cuda tests/train/test_engine.py tests/model/test_flash.py tests/test_stored.py

test-cuda13: .venv-cuda13/installed
	.venv-cuda13/bin/pytest -m stand_in tests/cuda

gpu-check: setup
	$(BIN)/python benchmarks/gpu_check.py $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	shellcheck slurm/*.sh tests/*.sh .ci/*

setup: $(VENV)/installed-cuda$(CUDA)

$(VENV)/installed-cuda%: pyproject.toml constraints.txt
	@# NVIDIA's packages for CUDA 12 and 13 share file names, so one build must go before the other comes.
	$(if $(filter-out $*,$(INSTALLED)),$(BIN)/pip freeze | grep -E '^(nvidia-|cuda-|torch=)' | xargs -r $(BIN)/pip uninstall -y)
	rm -f $(VENV)/installed-*
	$(call install,$(VENV),torch==$(TORCH_FOR_$*))
	mkdir -p $(VENV)/typing/bertforge
	touch $(VENV)/typing/bertforge/__init__.py
	for package in $(PACKAGES); do ln -sfn ../../../$$package $(VENV)/typing/bertforge/$$package; done
	touch $@
	@echo "Installed torch $(TORCH_FOR_$*).$(if $(filter 13,$*), For V100s or an NVIDIA driver older than 580: make setup CUDA=12)"

# A test puts this folder first on the path of a subprocess, which takes torch and the rest from .venv.
$(VENV)/transformers4/installed: Makefile | setup
	rm -rf $(@D)
	$(BIN)/pip install --quiet --no-deps --target $(@D) $(TRANSFORMERS_4)
	touch $@

# Three signs keep pip from being content with a build for CPUs.
.venv-cuda%/installed: pyproject.toml constraints.txt
	$(call install,$(@D),torch===$(TORCH_FOR_$*),--quiet --no-compile)
	touch $@
