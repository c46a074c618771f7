# Logical replication across real servers. See docs/pipelines.md.

PIPELINE ?= test/pipeline

.PHONY: test-pipeline demo-pipeline

test-pipeline:
	$(HARNESS) -m pytest -q -rs --tb=short $(PIPELINE)

demo-pipeline:
	@$(PROVIDE) demo $(PYTHON3) -m demo.pipeline
