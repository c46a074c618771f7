"""Tests of schemaevo-agent, with real git and local bare repositories."""
