# The agent's full suite. "make test" has only test/servers/test_agent.py.

AGENT_TESTS ?= test/agent

.PHONY: test-agent

test-agent:
	$(HARNESS) -m pytest -q --tb=short $(AGENT_TESTS)
