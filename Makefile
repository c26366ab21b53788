PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint docs bench evidence

demo: $(VENV)/.examples
	$(BIN)/python examples/breast_cancer.py

test: $(VENV)/.test
	$(BIN)/python -m pytest -q -n 2 --dist loadfile

lint: $(VENV)/.test $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/.test
	for name in speed models scale tukey verdict; do $(BIN)/python benchmarks/$$name.py || exit; done

evidence: $(VENV)/.test
	$(BIN)/python benchmarks/evidence/run.py

docs: $(VENV)/.docs
	$(BIN)/python -m sphinx -W docs docs/_build

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# Each stamp stands for one of the extras in pyproject.toml.
$(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
