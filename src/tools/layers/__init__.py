"""Checks that the extension's modules depend on each other one way only."""
