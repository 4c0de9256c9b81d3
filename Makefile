CANDIDATES = python3.12 python3.13 python3.14 python3 \
	$(wildcard $(shell pyenv root 2>/dev/null)/versions/3.*/bin/python)
PYTHON ?= $(shell for p in $(CANDIDATES); do \
	$$p -c 'import sys; sys.exit(sys.version_info < (3, 12))' 2>/dev/null && echo $$p && break; done)
BIN = .venv/bin
READY = .venv/ready
LAYERS = core inference bayes robust studies reports

.PHONY: demo docs test test-slow lint view

demo: $(READY)
	$(BIN)/treatwise demo btheb --out demo-output

test: $(READY)
	$(BIN)/pytest -n 2 --dist loadfile

test-slow: $(READY)
	$(BIN)/pytest -n 2 -m slow

# The manual takes in notebooks/ as well as docs/, so its source is the root.
docs: $(READY)
	$(BIN)/pytest docs
	rm -rf docs/_build
	PATH="$(CURDIR)/$(BIN):$$PATH" sphinx-build --quiet --fail-on-warning --conf-dir docs . docs/_build/html
	@echo "Open docs/_build/html/docs/index.html"

lint: view
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=.venv/view $(BIN)/lint-imports --no-cache

# Static tools cannot follow the package's folder mapping, so link it into its installed shape.
view: $(READY)
	mkdir -p .venv/view/treatwise
	find .venv/view/treatwise -xtype l -delete
	ln -sf $(CURDIR)/api/* $(addprefix $(CURDIR)/,$(LAYERS)) .venv/view/treatwise/

$(READY): constraints.txt
	@test -n "$(PYTHON)" || { echo "treatwise needs Python 3.12 or later; set PYTHON to one."; exit 1; }
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python -c constraints.txt \
		-e ".[examples,cluster,docs,dev]"
	touch $@
