# The layer checker. The Makefile has the order of the layers.

# The stored tables that the modules above their owner may read, but not write.
READABLE_TABLES = _table _change _dump

LINTERS += lint-layers

.PHONY: lint-layers

lint-layers:
	@PYTHONPATH=src/tools $(PYTHON3) -m layers --layers $(LAYERS) --readable $(READABLE_TABLES)
