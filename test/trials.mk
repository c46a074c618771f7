# Trials against stock PostgreSQL. The first two list their options with
# OPTIONS=--help.

.PHONY: replay test-postgres-regress test-concurrent test-property
.PHONY: test-upgrade test-partitions

# make replay FOLDER=path/to/migrations OPTIONS='--policy drop_column=archive'
replay:
	$(if $(FOLDER)$(OPTIONS),,$(error name the migrations: make replay FOLDER=...))
	$(HARNESS) -m replay $(OPTIONS) $(FOLDER)

# make test-postgres-regress FOLDER=path/to/postgres/src/test/regress/sql
test-postgres-regress:
	$(if $(FOLDER)$(OPTIONS),,$(error name the scripts: make $@ FOLDER=...))
	$(HARNESS) -m stress.regress $(OPTIONS) $(FOLDER)

# make test-concurrent DURATION=120 SEED=2
test-concurrent:
	$(HARNESS) -m pytest -q --tb=short -rP test/stress/test_concurrent.py

# A longer search than the one in "make test".
test-property:
	SEEDS=$(or $(SEEDS),1-12) STEPS=$(or $(STEPS),120) \
	$(HARNESS) -m pytest -q --tb=short test/servers/test_property.py

# Runs where "make test" has to skip it, with servers from conda-forge.
# Their compiler defaults to C23, which the headers of PostgreSQL 15 predate.
test-upgrade:
	MAY_FETCH_SERVER=1 PG_CFLAGS=-std=gnu17 \
	$(HARNESS) -m pytest -q -rs --tb=short test/servers/test_upgrade.py

test-partitions:
	$(HARNESS) -m pytest -q --tb=short --durations=3 test/stress/test_partitions.py
