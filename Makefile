PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin

.PHONY: demo test lint

demo: .venv/.runtime
	cd example_project && $(BIN)/pytest --cef-suite smoke
	cd example_project && $(BIN)/pytest --cef-dataset triage -q --cef-target with_model:run
	cd example_project && $(BIN)/cefeval show latest --dataset triage --case two-orders
	cd example_project && $(BIN)/pytest --cef-dataset triage -q
	cd example_project && $(BIN)/pytest --cef-dataset triage --cef-baseline latest -q \
		--cef-workflow-version 1.5.0 --cef-html .cefeval/demo.html
	@echo "Open $(CURDIR)/example_project/.cefeval/demo.html to see 1.5.0 beside 1.4.0."

test: .venv/.dev
	$(BIN)/pytest -n auto

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/bin/pip:
	$(PYTHON) -m venv .venv

.venv/.runtime: pyproject.toml | .venv/bin/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.dev: pyproject.toml | .venv/bin/pip
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@ .venv/.runtime
