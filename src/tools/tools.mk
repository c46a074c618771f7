# The demo, the replay tool and the benchmarks. See docs/development.md.

# Debian's Python modules are installed for this interpreter.
PYTHON3 ?= $(firstword $(wildcard /usr/bin/python3) python3)

# "$(PROVIDE) TASK COMMAND" first installs the packages that the task lacks.
PROVIDE = PG_CONFIG='$(PG_CONFIG)' \
	PYTHONPATH="$(CURDIR)/src/tools:$(CURDIR)/test$${PYTHONPATH:+:$$PYTHONPATH}" src/tools/provide
HARNESS = $(PROVIDE) test $(PYTHON3)

BENCH ?= $(sort $(basename $(notdir $(wildcard src/tools/bench/[a-z]*.py))))

.PHONY: demo demo-pipeline psql replay bench

demo:
	@$(PROVIDE) demo $(PYTHON3) -m demo $(STEPS)

demo-pipeline:
	@$(PROVIDE) demo $(PYTHON3) -m demo.pipeline

psql:
	@$(PROVIDE) demo $(PYTHON3) -m demo --psql

# make replay FOLDER=path/to/migrations OPTIONS='--policy drop_column=archive'
# OPTIONS=--help lists the options.
replay:
	$(if $(FOLDER)$(OPTIONS),,$(error name the migrations: make replay FOLDER=...))
	$(HARNESS) -m replay $(OPTIONS) $(FOLDER)

bench:
	@set -e; for name in $(BENCH); do \
		$(PROVIDE) bench $(PYTHON3) -m bench.$$name; \
	done
