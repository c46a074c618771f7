# The suites, each on throwaway servers. See docs/development.md.

# Debian's Python modules are installed for this interpreter.
PYTHON3 ?= $(firstword $(wildcard /usr/bin/python3) python3)

# "$(PROVIDE) TASK COMMAND" first installs the packages that the task lacks.
PROVIDE = PG_CONFIG='$(PG_CONFIG)' PYTHONPATH="test$${PYTHONPATH:+:$$PYTHONPATH}" test/setup/provide
HARNESS = $(PROVIDE) test $(PYTHON3)
WITH_SERVER = $(HARNESS) -m harness

PGTAP ?= $(wildcard test/pgtap/*.sql)
SERVERS ?= test/servers
VERSIONS ?= 15 16 17 18
BENCH ?= $(sort $(basename $(notdir $(wildcard test/bench/[a-z]*.py))))
NODE_MODULES = test/orm/typeorm/node_modules/.package-lock.json

.PHONY: test test-regress test-pgtap test-servers test-versions test-sanitize
.PHONY: test-orm demo psql bench

# The suites share folders for their results.
test:
	@$(PROVIDE) test $(MAKE) -j1 --keep-going test-regress test-pgtap test-servers

test-regress:
	$(WITH_SERVER) sh -c '$(MAKE) installcheck bindir="$$STAGED_BINDIR"'

test-pgtap:
	$(WITH_SERVER) sh -c 'psql -Xqc "CREATE EXTENSION pgtap; CREATE EXTENSION schemaevo" && pg_prove $(PGTAP)'

test-servers:
	$(HARNESS) -m pytest -q -rs $(SERVERS)

# Every version runs, so that one failure does not hide another.
test-versions:
	@failed=; for major in $(VERSIONS); do \
		echo "=== PostgreSQL $$major"; \
		pg_config=$$($(HARNESS) -m harness --pg-config-for $$major) && \
		$(MAKE) --keep-going lint-warnings test PG_CONFIG="$$pg_config" || failed="$$failed $$major"; \
	done; \
	test -z "$$failed" || { echo "Failed on PostgreSQL$$failed" >&2; exit 1; }

test-sanitize:
	SCHEMAEVO_SANITIZE=1 $(MAKE) -j1 test-regress test-pgtap

test-orm: $(NODE_MODULES)
	$(PROVIDE) test,orm $(PYTHON3) -m pytest -q --tb=short test/orm

$(NODE_MODULES): test/orm/typeorm/package-lock.json
	$(PROVIDE) node npm --prefix $(<D) ci --ignore-scripts --no-audit --no-fund

demo:
	@$(PROVIDE) demo $(PYTHON3) -m demo $(STEPS)

psql:
	@$(PROVIDE) demo $(PYTHON3) -m demo --psql

bench:
	@set -e; for name in $(BENCH); do \
		$(PROVIDE) bench $(PYTHON3) -m bench.$$name; \
	done
