PYTHON ?= python3
BIN := .venv/bin
PACKAGE := $(CURDIR)/build/package
PEERS := build/peers

.PHONY: demo test test-package bench

demo: .venv/installed
	$(BIN)/python examples/demo.py

test: .venv/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest -q -n 2

# The wheel, in an environment of its own, beside imbalanced-learn.
test-package: .venv/installed-test
	rm -rf $(PACKAGE)
	$(BIN)/pip wheel -q --no-deps -w $(PACKAGE) .
	$(PYTHON) -m venv $(PACKAGE)/venv
	$(PACKAGE)/venv/bin/pip install -q $(PACKAGE)/*.whl imbalanced-learn pytest hypothesis
	cd $(PACKAGE) && venv/bin/marginkit --version
	cd $(PACKAGE) && venv/bin/python $(CURDIR)/examples/demo.py demo > /dev/null
	$(PACKAGE)/venv/bin/pytest -q tests/integration/*.py

bench: .venv/installed-bench $(PEERS)/installed
	$(BIN)/python -m benchmarks --data $(DATA) $(SUITES)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e .
	touch $@

.venv/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e ".[$*]"
	touch $@

# CatBoost has no build for Python 3.15.
$(PEERS)/installed:
	python3.14 -m venv $(PEERS)
	$(PEERS)/bin/pip install -q catboost imbalanced-learn pyarrow skrub
	touch $@
