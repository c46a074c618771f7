"""Replay a folder of migrations on stock and on a guarded database."""
