PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
RUST := Cargo.toml Cargo.lock $(shell find src -name '*.rs')
# A folder with yahoo/visits.csv adds the Yahoo contexts to the benchmark.
DATA ?=

.PHONY: demo test lint bench package

demo: .venv/built
	$(BIN)/opebounds demo --report demo-report.html

test: .venv/built .venv/group-test
	cargo test --release
	$(BIN)/pytest -q -n 2 --dist loadfile

lint: .venv/built .venv/group-lint
	cargo fmt --check
	PYO3_PYTHON=$(BIN)/python cargo clippy --all-targets --features python -- -D warnings
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/built .venv/group-bench
	$(BIN)/python benches/kernel.py --plot docs/speed.png $(if $(DATA),--data $(DATA))
	$(BIN)/python benches/calls.py
	$(BIN)/python benches/scale.py

# Installs from a wheel, the source distribution and git, each into a clean environment.
package: .venv/ready
	PATH="$(BIN):$$PATH" bash .ci/package

.venv/ready:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet 'pip>=25.1' 'maturin>=1.9.4,<2'
	touch $@

.venv/built: .venv/ready pyproject.toml $(RUST)
	PIP_QUIET=1 VIRTUAL_ENV=$(CURDIR)/.venv $(BIN)/maturin develop --release --quiet
	touch $@

.venv/group-%: .venv/ready pyproject.toml
	$(BIN)/pip install --quiet --group $*
	touch $@
