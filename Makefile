PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
HBIQTL := $(BIN)/hbiqtl

# The steps of `hbiqtl run`, in order. Each is a target, as in `make fit CONFIG=study.toml`.
STEPS := $(shell sed -n 's/^ *Stage."\([a-z-]*\)".*/\1/p' hbiqtl/stages/__init__.py)
LAST_STEP := $(lastword $(filter $(MAKECMDGOALS),$(STEPS)))

.PHONY: install demo study $(STEPS) test lint test-slurm bench paper-study

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

demo: install
	$(HBIQTL) run configs/blood.toml --overwrite
	@echo "The report is demo/blood/report.html"

# However many steps are named, one command runs the study as far as the last of them. So
# `make -j` cannot start a step early, or run one twice.
$(STEPS): study
	@:

study: install
	$(if $(CONFIG),,$(error Name your study, as in `make $(MAKECMDGOALS) CONFIG=study.toml`))
	$(HBIQTL) run "$$CONFIG" $(if $(LAST_STEP),--last $(LAST_STEP)) $(OPTIONS)

test: $(VENV)/.installed-dev
	$(BIN)/pytest --quiet --numprocesses 2 --dist loadfile

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.installed-dev
	$(if $(DATA),$(BIN)/python -m scripts.benchmarks.study --data $(DATA) --work bench)
	$(BIN)/python -m scripts.benchmarks.scan --work bench $(OPTIONS)

paper-study: $(VENV)/.installed-dev
	$(BIN)/python -m scripts.studies.paper --figure docs/priors-study.png $(OPTIONS)

# Needs slurm-wlm and munge, but none of their system configuration.
test-slurm: install
	$(BIN)/python -m scripts.slurm.trial
