# The suites, each on throwaway servers. See docs/development.md.

WITH_SERVER = $(HARNESS) -m harness
PYTEST = $(HARNESS) -m pytest

PGTAP ?= $(wildcard test/pgtap/*/*.sql)
SERVERS ?= test/python -m 'not slow'
AGENT_TESTS ?= test/python/agent
PIPELINE ?= test/python/replication
VERSIONS ?= 15 16 17 18
NODE_MODULES = test/python/orm/typeorm/node_modules/.package-lock.json

.PHONY: test test-regress test-pgtap test-servers test-versions test-sanitize
.PHONY: test-agent test-pipeline test-orm test-package test-concurrent
.PHONY: test-property test-upgrade test-partitions test-postgres-regress

# The suites share folders for their results.
test:
	@$(PROVIDE) test $(MAKE) -j1 --keep-going test-regress test-pgtap test-servers

test-regress:
	$(WITH_SERVER) sh -c '$(MAKE) installcheck bindir="$$STAGED_BINDIR"'

test-pgtap:
	$(WITH_SERVER) sh -c 'psql -Xqc "CREATE EXTENSION pgtap; CREATE EXTENSION schemaevo" && pg_prove $(PGTAP)'

test-servers:
	$(PYTEST) $(SERVERS)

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

test-agent:
	$(PYTEST) $(AGENT_TESTS)

test-pipeline:
	$(PYTEST) $(PIPELINE)

test-orm: $(NODE_MODULES)
	$(PROVIDE) orm $(MAKE) test-servers SERVERS=test/python/orm

$(NODE_MODULES): test/python/orm/typeorm/package-lock.json
	$(PROVIDE) node npm --prefix $(<D) ci --ignore-scripts --no-audit --no-fund

test-package:
	$(PROVIDE) package $(MAKE) test-servers SERVERS=test/python/tools/test_package.py

# make test-concurrent DURATION=120 SEED=2
test-concurrent:
	$(PYTEST) -rP test/python/extension/test_concurrent.py

# A longer search than the one in "make test".
test-property:
	SEEDS=$(or $(SEEDS),1-12) STEPS=$(or $(STEPS),120) \
	$(PYTEST) test/python/extension/test_property.py

# Runs where "make test" has to skip it, with servers from conda-forge.
# Their compiler defaults to C23, which the headers of PostgreSQL 15 predate.
test-upgrade:
	MAY_FETCH_SERVER=1 PG_CFLAGS=-std=gnu17 $(PYTEST) test/python/extension/test_upgrade.py

test-partitions:
	$(PYTEST) --durations=3 test/python/kept/test_partitions.py

# make test-postgres-regress FOLDER=path/to/postgres/src/test/regress/sql
# OPTIONS=--help lists the options.
test-postgres-regress:
	$(if $(FOLDER)$(OPTIONS),,$(error name the scripts: make $@ FOLDER=...))
	$(HARNESS) -m support.postgres_regress $(OPTIONS) $(FOLDER)
