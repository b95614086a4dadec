PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed

.PHONY: install quickstart test test-slow kill-test bench gpu wide format

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet $(shell grep '^torch==' constraints.txt)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

quickstart: $(INSTALLED)
	$(BIN)/elf fit --config quickstart

test: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest --numprocesses 2 --dist worksteal

# Full-size models, and the real judges on long samples.
test-slow: $(INSTALLED)
	$(BIN)/pytest -m slow -k 'not killed'

kill-test: $(INSTALLED)
	$(BIN)/pytest -m slow -k killed --capture no

# PEER is a command that times another program on the same cases: see docs/speed.md.
bench: $(INSTALLED)
	$(BIN)/python benchmarks/flops.py
	$(BIN)/python benchmarks/traffic.py
	$(BIN)/python benchmarks/speed.py $(if $(PEER),--peer '$(PEER)')
	$(BIN)/python benchmarks/baselines.py
	$(BIN)/python benchmarks/decoding.py

# The CUDA tests, and then the figures in the order of their importance, for as long as five minutes allow.
gpu: $(INSTALLED)
	$(BIN)/python -c 'import sys, torch; torch.cuda.is_available() or sys.exit("There is no GPU here.")'
	timeout 300 sh -c "$(BIN)/pytest -m cuda --numprocesses 4 && \
		$(BIN)/python benchmarks/speed.py --seconds 170 $(if $(PEER),--peer '$(PEER)')"

# Three minutes each for ELF, ELF-CE and AR on the pairs in multi30k/, at ELF-B's width. FLAGS go to every run.
wide: $(INSTALLED)
	$(BIN)/elf compare wide/multi30k $(FLAGS)

format: $(INSTALLED)
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .
