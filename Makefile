# Python 3.11 or 3.12.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test lint

install: .venv/installed

.venv/installed: constraints.txt pyproject.toml setup.py scripts/install.sh
	PYTHON=$(PYTHON) scripts/install.sh .venv --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/python -m fairseq_caps.experiment.demo

test: install
	$(BIN)/pytest

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
