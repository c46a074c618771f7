"""Slow trials: the server's own regression SQL, and concurrent abuse."""
