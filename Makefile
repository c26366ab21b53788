PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# More arguments for pytest, such as "-k sql".
ARGS ?=
# Two workers with one BLAS thread each. A worker that has finished takes tests from the other.
PYTEST := OPENBLAS_NUM_THREADS=1 OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q -n 2 --dist worksteal

.PHONY: demo quick test lint docs bench evidence

demo: $(VENV)/.examples
	$(BIN)/python examples/oxygen_demand.py
	$(BIN)/python examples/breast_cancer.py

quick: $(VENV)/.test
	$(PYTEST) -m "not slow and not manual"

test: $(VENV)/.test
	$(PYTEST) $(ARGS)

lint: $(VENV)/.test $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/.test
	for name in calls speed models shipping shipping_curves questions small scale tukey verdict reweighting curves; do $(BIN)/python benchmarks/$$name.py || exit; done

evidence: $(VENV)/.test
	for name in run uncertainty small_models monitoring not_linear; do $(BIN)/python benchmarks/evidence/$$name.py || exit; done

docs: $(VENV)/.docs
	$(BIN)/python -m sphinx -W docs docs/_build

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# Each stamp stands for one of the extras in pyproject.toml. Most installed modules are never
# imported, so Python is left to byte-compile those that are.
$(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --editable ".[$*]"
	touch $@
