PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready

.PHONY: demo test bytecode lint docs lock model benchmarks

demo: $(READY) demo/survey/labels.csv  ## Simulate a small survey and run the main job on it
	$(BIN)/psrvote run demo/survey --out demo/run

demo/survey/labels.csv: | $(READY)
	rm -rf demo/survey
	$(BIN)/psrvote simulate --out demo/survey --count 1000 --pulsar-share 0.03

test: bytecode  ## Many tests wait for other processes, so there is one more of these than cores
	$(BIN)/pytest --numprocesses $$(($$(nproc) + 1)) --maxprocesses 8 --dist loadfile --no-loadscope-reorder

# As an installed package has. Where Python may not write it, each of hundreds of commands would compile it again.
bytecode: $(READY)
	$(BIN)/python -m compileall -q pipeline jobs

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(READY)  ## Write the command and Python references
	$(BIN)/python docs/generate.py

lock:  ## Pin the newest releases that pyproject.toml allows, but the present torch
	$(PYTHON) -m venv --clear build/lock
	build/lock/bin/pip install --quiet $$(grep ^torch== requirements.lock) '.[dev]'
	build/lock/bin/pip freeze --exclude psrvote | sed 's/+cpu$$//' > requirements.lock

model: $(READY)  ## Rebuild the shipped committee, image nets and screen from simulation
	$(BIN)/python -m psrvote.training.shipped

benchmarks: bytecode  ## The figures of docs/performance.md that need no other program
	$(BIN)/python benchmarks/start_up.py
	$(BIN)/python benchmarks/run.py --workers 1
	$(BIN)/python benchmarks/run.py
	$(BIN)/python benchmarks/matrix.py
	$(BIN)/python benchmarks/image_run.py
	$(BIN)/python benchmarks/scale.py
	$(BIN)/python benchmarks/ledger.py
	$(BIN)/python benchmarks/training.py --votes 2000000
	$(BIN)/python benchmarks/image_speed.py
	$(BIN)/python benchmarks/sifting.py
	$(BIN)/python benchmarks/review.py
	$(BIN)/python benchmarks/plots.py

$(READY): pyproject.toml requirements.lock
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --no-compile --constraint requirements.lock --editable '.[dev]'
	@# pip would compile on one core. A few of the files are for other Pythons, and fail.
	$(BIN)/python -m compileall -qq -j 0 -x /tests/ $(VENV)/lib || true
	touch $@
