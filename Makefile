PYTHON ?= python3
DEVICE ?= cuda
SCALE ?= published
SEEDS ?= 0
BIN := .venv/bin

.PHONY: book test test-real test-site lint bench gpu tolerances headline clean

book: .venv/installed  ## Execute every chapter, and write the site to _build/html
	$(BIN)/jupyter-book build . --warningiserror --keep-going

test: .venv/installed  ## The tests that need no data set, with every chapter at smoke scale
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

test-real: .venv/installed  ## The tests that need MNIST, CIFAR-10 and PACS in FLTOOLS_DATA
	$(BIN)/pytest -m real_data

test-site: book  ## The tests of the built site, which need Chromium, and of the wheel
	$(BIN)/pytest -m site tests/book tests/test_wheel.py

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	if command -v actionlint > /dev/null; then actionlint; fi

bench: .venv/installed  ## Speed against pfl and a plain loop, and memory
	$(BIN)/pip install --quiet --editable ".[bench]"
	$(BIN)/python tests/benchmarks/bench.py

gpu: .venv/installed  ## On a GPU: its tests, its speed, and the lines of the full VGG11
	$(BIN)/pytest tests/test_cuda.py
	$(BIN)/python tests/benchmarks/gpu.py --device $(DEVICE) --scale $(SCALE)
	$(BIN)/fltools run global-modes --output _build/gpu \
		-p device $(DEVICE) -p scale $(SCALE) -p full_seeds $(SEEDS)

tolerances: .venv/installed  ## What rounding and planted faults do to the replays of `fltools verify`
	$(BIN)/python tests/benchmarks/tolerances.py

headline: book  ## Copy the README's figure out of the built book
	$(BIN)/python -c "import base64, nbformat, sys; \
	cells = nbformat.read('_build/executed/book/personalization/fair-comparison.ipynb', 4).cells; \
	cell = next(cell for cell in cells if cell.id == 'steps-figure'); \
	sys.stdout.buffer.write(base64.b64decode(cell.outputs[0].data['image/png']))" > book/_static/headline.png

clean:
	rm -rf _build

.venv/installed: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[book,dev]"
	touch $@
