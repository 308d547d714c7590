# `make run`, `make test` and `make lab` create .venv themselves. ARGS goes to the command, DEVICE to `make bench`.
# Arguments to Python that succeed if constraints.txt has wheels for its version. PYTHON is the first that passes.
SUITS := -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 15))' 2>/dev/null
PYTHON ?= $(shell for name in python3.11 python3.12 python3.13 python3.14 python3 python; do \
	$$name $(SUITS) && echo $$name && break; done)
NEED_PYTHON = $(or $(PYTHON),false) $(SUITS) || { echo "make needs Python 3.11 to 3.14. Install one, or name it as in \
	'make PYTHON=/path/to/python3.12'; docs/guide/installing.md has other ways." >&2; exit 1; }
DEVICE ?= cpu
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
SWEEP := $(BIN)/gnncal sweep --profile paper --out results $(ARGS)
FURTHER := $(BIN)/python -m reproduction.further_runs
PLANETOID := cora citeseer pubmed
PUBLISHED := ts vs ets irm spline dirichlet oi cagcn gats rbs simi_mailbox wats gets lore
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
	@$(NEED_PYTHON)
	$(PYTHON) -m venv .venv/lowest
	.venv/lowest/bin/python -m pip install --quiet --constraint constraints-lowest.txt --editable '.[test]'
	OMP_NUM_THREADS=1 .venv/lowest/bin/pytest -n 2 --dist worksteal $(ARGS)

lab: .venv/lab
	$(BIN)/jupyter lab --LabApp.default_url=/lab/tree/notebooks/01_data.ipynb $(ARGS)

bench: .venv/test
	$(BIN)/python -m benchmarks --device $(DEVICE) $(ARGS)

# The docs' tables and figures/, from results/. Nothing is trained.
docs: .venv/base
	$(BIN)/python -m reproduction

# The committed notebooks, executed on Cora, and the README's picture of a report (needs Chromium).
notebooks: .venv/base
	$(BIN)/python -m reproduction.notebooks

# Adds whatever results/runs lacks, and may be stopped and run again. docs/results/tables.md counts what is missing.
reproduce: .venv/base
	$(SWEEP) --protocol ferrini $(PLANETOID:%=--dataset %)
	$(SWEEP) --protocol ferrini --dataset cora --recipe inferred
	$(FURTHER) ferrini $(PLANETOID)
	$(SWEEP) --protocol hsu --dataset cora --dataset citeseer $(PUBLISHED:%=--calibrator %)
	$(SWEEP) --protocol hsu $(PLANETOID:%=--dataset %) --runs 15 --recipe inferred
	$(SWEEP) --protocol hsu $(LARGER:%=--dataset %) --runs 15 $(PUBLISHED:%=--calibrator %)
	$(FURTHER) appendix cora citeseer $(LARGER)
	$(BIN)/python -m reproduction

# An environment of another Python is replaced, and one that could not be finished is not kept.
.venv/base: pyproject.toml constraints.txt
	@$(BIN)/python $(SUITS) || { $(NEED_PYTHON); $(PYTHON) -m venv --clear .venv || { rm -rf .venv; exit 1; }; }
	$(INSTALL) .
	touch $@

.venv/test .venv/lab: .venv/%: .venv/base
	$(INSTALL) '.[$*]'
	touch $@
