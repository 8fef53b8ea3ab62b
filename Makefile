PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN := $(VENV)/bin
PLATFORMS := x86_64-manylinux_2_28 aarch64-manylinux_2_28 aarch64-apple-darwin x86_64-pc-windows-msvc

.PHONY: demo graphs platforms quality test test-environment test-install

demo: $(VENV)/.installed
	$(BIN)/tf-faces remove examples/hat_shadow.jpg --output=demo/hat_shadow.jpg --compare --overwrite
	@echo "Before and after: demo/hat_shadow_compare.jpg"

graphs: $(VENV)/.installed
	$(BIN)/python -m tf_faces.export.bundled_graphs

# Every dependency must have a wheel for each platform, except pyvips, which is pure Python.
platforms: $(BIN)/uv
	$(BIN)/python -c "import configparser; (c := configparser.ConfigParser()).read('setup.cfg'); \
	  print(c['options']['install_requires'], c['options.extras_require']['ui'])" > $(VENV)/requirements.in
	for platform in $(PLATFORMS); do \
	  MACOSX_DEPLOYMENT_TARGET=15.0 $(BIN)/uv pip compile --quiet $(VENV)/requirements.in --python $(BIN)/python \
	    --python-platform $$platform --only-binary :all: --no-binary pyvips >/dev/null || exit 1; \
	done

test: test-environment
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest --numprocesses=2 --dist=loadfile tests/unit tests/integration $(PYTEST_FLAGS)

quality: test-environment
	$(BIN)/pytest --numprocesses=2 tests/quality $(PYTEST_FLAGS)

# Builds the inference-only install in a temporary directory, from a wheel and from a git URL, and uses it.
test-install: test-environment
	$(BIN)/pytest tests/install $(PYTEST_FLAGS)

test-environment: $(VENV)/.installed-test

$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet uv

$(VENV)/.installed: setup.cfg | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable .
	touch $@

$(VENV)/.installed-test: setup.cfg | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable ".[test]"
	touch $@
