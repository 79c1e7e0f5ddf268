# Each target first installs what it needs into .venv.
PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: install demo test lint

install: .venv/installed

# The demo does without the dev extra, whose fpsample needs a compiler.
# In setuptools' default mode, the Numba caches that an earlier `pip install .` left behind would hide the package.
.venv/installed: EXTRA = dev
.venv/installed-train: EXTRA = train
.venv/installed .venv/installed-train: pyproject.toml setup.py constraints.txt .python-version
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --constraint constraints.txt --config-settings editable_mode=compat --editable ".[$(EXTRA)]"
	touch $@

demo: .venv/installed-train
	$(BIN)/pitqmm demo

test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
