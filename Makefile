STUDY ?= quick
PORT ?= 5000
# CUDA is installed where there is an NVIDIA driver. GPU=0 or GPU=1 overrides that.
GPU ?= $(if $(shell command -v nvidia-smi),1,0)

# uv takes an installed Python of this version, or downloads one. PYTHON= names an interpreter.
PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= $(PYTHON_VERSION)
UV_PATH := $(or $(shell command -v uv),.uv/bin/uv)
INSTALL_UV := python3 -m venv .uv && .uv/bin/python -m pip install --quiet --disable-pip-version-check uv
UV := { test -x "$(UV_PATH)" || { $(INSTALL_UV); }; } && "$(UV_PATH)"
BIN := .venv/bin
INSTALL := $(UV) pip install --quiet --python $(BIN)/python
# A run imports a small part of the libraries, so their bytecode is written on first import.
unexport PYTHONDONTWRITEBYTECODE
STALE := $(if $(filter $(PYTHON_VERSION).%,$(shell $(BIN)/python -V 2>/dev/null)),,stale)
INSTALLED := .venv/base.installed $(if $(filter 1,$(GPU)),.venv/gpu.installed)
INSTALLED += $(if $(findstring --ray,$(ARGS)),.venv/ray.installed)

# The text goes to the command by the environment, so that neither make nor the shell reads it.
unexport TEXT
MAKEOVERRIDES :=
predict: export TEXT_AS_TYPED := $(value TEXT)

.PHONY: stale install sweep report ui predict notebooks test bench results lock
.SILENT:

install: $(INSTALLED)

sweep: $(INSTALLED)
	$(BIN)/sentiment-search sweep "$(STUDY)" $(ARGS)

report: $(INSTALLED)
	$(BIN)/sentiment-search report "$(STUDY)" --port "$(PORT)" $(ARGS)

ui: $(INSTALLED)
	$(BIN)/sentiment-search ui --port "$(PORT)"

predict: $(INSTALLED)
	$(if $(filter undefined,$(origin TEXT)),$(error Give a text, as in: make predict TEXT="A fine film."))
	$(BIN)/sentiment-search predict $(if $(findstring --model,$(ARGS)),,"$(STUDY)") $(ARGS) -- "$$TEXT_AS_TYPED"

notebooks: $(INSTALLED) .venv/notebooks.installed
	$(BIN)/jupyter lab --LabApp.default_url=/lab/tree/notebooks $(ARGS)

# Three test processes keep two cores busy, since many tests wait for a server or a timeout.
test: $(INSTALLED) .venv/ray.installed .venv/test.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-logo
	$(BIN)/mypy & types=$$!; \
	  $(BIN)/pytest -n 3 --dist loadgroup $(ARGS); status=$$?; \
	  wait $$types && exit $$status

bench: $(INSTALLED) .venv/peers/torch
	$(BIN)/python -m benchmarks $(ARGS)

# Runs what is missing of the published studies, and rewrites their figures in the docs.
results: $(INSTALLED) .venv/test.installed
	for study in quick rates imdb controls last-state forgetting textbook; do $(BIN)/sentiment-search sweep $$study $(ARGS) || exit; done
	$(BIN)/python -m publishing

# Rewrites the locked versions from pyproject.toml. ARGS=--upgrade takes newer ones.
COMPILE := $(UV) pip compile pyproject.toml --quiet --universal --python-version $(PYTHON_VERSION) --no-header --no-annotate
lock:
	$(COMPILE) --extra offline -o requirements/base.txt $(ARGS)
	for extra in gpu ray notebooks test; do \
	  $(COMPILE) --extra $$extra -c requirements/base.txt $(ARGS) \
	    | grep -vxFf requirements/base.txt > requirements/$$extra.txt; \
	done

# An environment whose Python is missing, or of another version, is created again.
$(BIN)/python: $(STALE)
	rm -rf .venv
	$(UV) venv --quiet --python "$(PYTHON)" .venv

.venv/base.installed: requirements/base.txt pyproject.toml $(STALE) | $(BIN)/python
	echo "Installing into .venv." >&2
	$(INSTALL) --no-deps -r $< -e .
	touch $@

.venv/%.installed: requirements/%.txt $(STALE) | .venv/base.installed
	echo "Installing the $* extra." >&2
	$(INSTALL) --no-deps -r $<
	touch $@

# PyTorch is kept apart: Keras would import it into every process that is being timed.
.venv/peers/torch: | .venv/base.installed
	$(INSTALL) --target .venv/peers torch==2.16.0
