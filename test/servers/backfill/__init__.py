"""Tests of backfill, each in a fresh copy of one prepared database."""
