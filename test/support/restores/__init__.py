"""Random columns that are converted or dropped, written to, and restored.

values.py has the data, cases.py draws a case from it, trial.py runs one, and
oracle.py says what its restore must do.
"""
