PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo demo-of-time demo-compile install test lint bench

demo: .venv/has-all
	@$(MAKE) --no-print-directory -j2 demo-of-time demo-compile
	$(BIN)/python examples/deliveries.py

demo-of-time:
	$(BIN)/rtclock demo

# The second half compiles on whatever CPU time the first leaves spare.
demo-compile:
	@nice $(BIN)/python -c "from rtclock.runtime import warm_up as w; w.compile_schedule(); w.compile_doors()"

install: .venv/has-all
	$(BIN)/rtclock warm-up

# Most tests wait on a clock, so three run at once. Those that must meet a real deadline run alone,
# and only they get a second try. The last pass checks every array index in the kernels.
test: .venv/has-dev
	$(BIN)/rtclock warm-up
	$(BIN)/pytest -q -n 3 --dist loadfile -m "not deadline"
	$(BIN)/pytest -q -m deadline || $(BIN)/pytest -q -m deadline --last-failed
	NUMBA_BOUNDSCHECK=1 $(BIN)/rtclock warm-up
	NUMBA_BOUNDSCHECK=1 $(BIN)/pytest -q -n 2 -m "bounds and not deadline"

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/has-bench
	$(BIN)/python -m benchmarks $(ONLY)

.venv/has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable ".[$*]"
	touch $@

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit("rtclock needs Python 3.10 or later: run make PYTHON=python3.10" if sys.version_info < (3, 10) else 0)'
	$(PYTHON) -m venv .venv
