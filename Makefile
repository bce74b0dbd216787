# Each target installs what it needs into .venv.
PYTHON ?= python3
NEWEST ?= python3.14
BIN := .venv/bin
PYTEST := $(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadfile
# The manual's code, the examples, slices of the galleries, long runs, and what needs a browser, a cluster or restarts of the server.
LONG := tests/long tests/test_docs.py tests/test_examples.py tests/gallery tests/many_gallery tests/execution/test_clusters.py \
	$(addprefix tests/service/,page test_cluster.py test_description.py test_many.py test_server.py test_tasks.py) \
	$(addprefix tests/studies/,test_advice_many.py test_step_size.py test_studies_in_many_dimensions.py) \
	$(addprefix tests/solvers/polynomial/,test_storage.py test_terms.py) tests/cli/test_solve_many.py
SLICE := tests/fem/test_mesh_formats.py tests/problem/test_formula.py tests/problem/test_tracing.py tests/rendering \
	tests/studies/test_gates.py tests/studies/test_options.py tests/cli/test_sample_command.py \
	tests/chains/test_chains.py::test_arviz_gets_the_draws_and_finds_the_same_r_hat \
	'tests/test_examples.py::test_the_example_is_right[arviz_export]'

.PHONY: demo test test-long lint test-wheel test-newest reference gallery gallery-many bench

demo: .venv/has-service
	mkdir -p out
	$(BIN)/poisson-fem study examples/double_well_minibatch.toml --order 3 --report out/demo.html
	@echo "The plots are in out/demo.html"

test: .venv/has-dev
	$(PYTEST) $(addprefix --ignore=,$(LONG))

test-long: .venv/has-dev
	$(PYTEST) $(LONG)

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The demo's study from a built wheel, away from the checkout and with the required dependencies only.
test-wheel:
	set -e; work=$$(mktemp -d); trap 'rm -rf "$$work"' EXIT; \
	$(PYTHON) -m venv "$$work/venv"; \
	"$$work/venv/bin/pip" wheel -q --no-deps -w "$$work" .; \
	"$$work/venv/bin/pip" install -q "$$work"/*.whl; \
	cp examples/double_well_minibatch.toml examples/tilts.csv "$$work"; cd "$$work"; \
	venv/bin/poisson-fem study double_well_minibatch.toml --order 3 --report demo.html; test -s demo.html

# A slice of the tests with the newest Python, NumPy and ArviZ.
test-newest:
	set -e; work=$$(mktemp -d); trap 'rm -rf "$$work"' EXIT; \
	$(NEWEST) -m venv "$$work/venv"; \
	"$$work/venv/bin/pip" install -q --no-compile '.[arviz,meshes]' hypothesis pytest; \
	"$$work/venv/bin/pytest" -q $(SLICE)

reference: .venv/has-dev
	$(BIN)/python -m docs.tools.make_reference

gallery: .venv/has-dev
	$(BIN)/python -m tests.gallery.trial --seed $(or $(SEED),0) --workers $(or $(WORKERS),2)

gallery-many: .venv/has-dev
	$(BIN)/python -m tests.many_gallery.trial --seed $(or $(SEED),0) --workers $(or $(WORKERS),2)

# NGSolve compiles its coefficients with g++, through a script that it looks for on the PATH.
bench: .venv/has-bench
	PATH="$(CURDIR)/$(BIN):$$PATH" python -m benchmarks $(ONLY)

.venv/has-%: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e '.[$*]'
	touch $@
