# Python 3.11 or 3.12.
PYTHON ?= python3
BIN := .venv/bin
# A worker that runs out of tests takes over half of another's, so that all end together.
PYTEST := OMP_NUM_THREADS=1 PYTHONPATH='$(CURDIR)/tests/startup' \
  $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

.PHONY: install demo test test-fast lint

install: .venv/installed

.venv/installed: constraints.txt pyproject.toml setup.py scripts/install.sh
	PYTHON=$(PYTHON) scripts/install.sh .venv --editable '.[dev,mecab,pretrained]'
	touch $@

demo: install
	$(BIN)/fairseq-caps run demo --gpus 0

test: install
	$(PYTEST) --durations 40

test-fast: install
	$(PYTEST) -m "not slow"

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	@# mypy cannot follow setup.py's package_dir, so it gets the tree as it is installed.
	rm -rf build/typed && mkdir -p build/typed
	cp -R fairseq_caps hydra_plugins build/typed && cp -R vision build/typed/fairseq_caps
	cd build/typed && ../../$(BIN)/mypy --config-file ../../pyproject.toml \
	  --cache-dir ../../.mypy_cache --explicit-package-bases fairseq_caps hydra_plugins
