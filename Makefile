# `make run`, `make test` and `make lab` create .venv themselves. ARGS goes to the command, DEVICE to `make bench`.
PYTHON ?= $(shell command -v python3.11 >/dev/null 2>&1 && python3.11 -c '' 2>/dev/null && echo python3.11 || echo python3)
DEVICE ?= cpu
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
SWEEP := $(BIN)/gnncal sweep --profile paper --out results $(ARGS)
FURTHER := $(BIN)/python -m reproduction.further_runs
PLANETOID := cora citeseer pubmed
LARGER := cs pubmed photo physics computers

.PHONY: run lint check test test-lowest lab bench docs notebooks reproduce

run: .venv/base
	$(BIN)/gnncal run $(ARGS)

lint: .venv/test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-logo
	$(BIN)/mypy

# For daily work: all tests but the notebooks, simulations and clusters.
check: lint
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist worksteal -m "not slow" $(ARGS)

test: lint
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist worksteal $(ARGS)

test-lowest:
	$(PYTHON) -m venv .venv/lowest
	.venv/lowest/bin/python -m pip install --quiet --constraint constraints-lowest.txt --editable '.[test]'
	OMP_NUM_THREADS=1 .venv/lowest/bin/pytest -n 2 --dist worksteal $(ARGS)

lab: .venv/lab
	$(BIN)/jupyter lab notebooks $(ARGS)

bench: .venv/test
	$(BIN)/python -m benchmarks --device $(DEVICE) $(ARGS)

# The docs' tables and figures/, from results/. Nothing is trained.
docs: .venv/base
	$(BIN)/python -m reproduction

# The committed notebooks, executed on Cora, and the README's picture of a report (needs Chromium).
notebooks: .venv/base
	$(BIN)/python -m reproduction.notebooks

# Adds whatever results/ lacks, and may be stopped and run again. docs/results/tables.md counts what is missing.
reproduce: .venv/base
	$(SWEEP) --protocol ferrini $(PLANETOID:%=--dataset %)
	$(SWEEP) --protocol ferrini --dataset cora --recipe inferred
	$(FURTHER) ferrini $(PLANETOID)
	$(SWEEP) --protocol hsu --dataset cora --dataset citeseer
	$(SWEEP) --protocol hsu $(PLANETOID:%=--dataset %) --runs 15 --recipe inferred
	$(SWEEP) --protocol hsu $(LARGER:%=--dataset %) --runs 15
	$(SWEEP) --protocol hsu --dataset tolokers --dataset chameleon_filtered --backbone gcn --runs 5
	$(FURTHER) local cora citeseer $(LARGER)
	$(FURTHER) appendix cora citeseer $(LARGER)
	$(BIN)/python -m reproduction

.venv/base: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(INSTALL) .
	touch $@

.venv/test .venv/lab: .venv/%: .venv/base
	$(INSTALL) '.[$*]'
	touch $@
