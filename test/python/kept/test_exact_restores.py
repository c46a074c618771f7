"""What comes back is what was there, byte for byte.

Each seed draws a random case for each of many types: see support/restores.
A failure prints the smallest script that was found to fail in the same way.
SEEDS=FIRST-LAST and CASES=N in the environment ask for another search, and
TYPES='xml; money' for those types alone.
"""

import itertools
import os
import re
import shutil
import subprocess
import tempfile
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from random import Random

import psycopg2
import pytest

from harness import Server
from harness.server import SqlError
from support.database import Database
from support.restores.cases import Generator, smaller
from support.restores.oracle import Fault
from support.restores.trial import Impossible, Trial, prepare, reload
from support.restores.values import CURRENCIES, MONETARY, TYPES
from support.seeds import seeds

CASES = int(os.environ.get("CASES", "40"))
NAMES = os.environ["TYPES"].split("; ") if "TYPES" in os.environ else TYPES
# How many kinds of fault to shrink, for each seed.
MOST_SHRUNK = int(os.environ.get("SHRINK", "3"))


@pytest.fixture(scope="module")
def locales():
    """Currencies for lc_monetary, where localedef can make them."""
    with (tempfile.TemporaryDirectory() as folder,
          pytest.MonkeyPatch.context() as patch):
        os.chmod(folder, 0o755)
        for name, currency in CURRENCIES.items():
            if shutil.which("localedef"):
                # It warns of each category that the source leaves out.
                subprocess.run(
                    ["localedef", "--force", f"{folder}/{name}"], text=True,
                    input=MONETARY.format(**currency), capture_output=True)
        patch.setenv("LOCPATH", folder)
        yield [name for name in CURRENCIES
               if Path(folder, name, "LC_MONETARY").exists()]


@pytest.fixture(scope="module")
def cluster(installation, locales):
    with Server(installation, jit="off", autovacuum="off") as server:
        yield server


def kind_of(error):
    """What two failures share if they are the same fault."""
    line = str(error).splitlines()[0]
    return re.sub(r'trial\d+x|"[^"]*"|\d+', "_", line)


class Batch:
    """Trials that share a database, and so the cost of dumping it."""

    def __init__(self, database, stack):
        self.database = database
        self.stack = stack
        self.trials = []
        self.failures = {}
        self.impossible = set()

    def take(self, step, trials):
        for trial in trials:
            if trial in self.failures or trial in self.impossible:
                continue
            trial.database = self.database
            try:
                step(trial)
            except Impossible:
                self.impossible.add(trial)
            except (Fault, psycopg2.Error) as error:
                crash = self.database.server.faults()
                assert not crash, f"{crash}\n{trial.script()}"
                self.failures[trial] = error

    def reload(self):
        try:
            return self.stack.enter_context(reload(self.database))
        except SqlError as error:
            named = [trial.script() for trial in self.trials
                     if trial.schema in str(error)]
            pytest.fail("\n".join([str(error)[-2000:], *named]), pytrace=False)

    def run(self, cases):
        self.trials = [Trial(case, self.database) for case in cases]
        early, late, undumped = (
            [trial for trial in self.trials if trial.case.dump == when]
            for when in ("before", "after", ""))
        self.take(Trial.keep, early + late)
        self.take(Trial.write, late)
        if early or late:
            self.database = self.reload()
            for trial in early + late:
                trial.steps.append("-- Go on in a database loaded from a dump")
        self.take(Trial.keep, undumped)
        self.take(Trial.write, early + undumped)
        self.take(Trial.restore, self.trials)

    def check_constraints(self):
        for trial in self.trials:
            if not trial.case.is_dumpable:
                trial.make_dumpable()
        self.reload()


def fresh_database(cluster, stack):
    database = stack.enter_context(Database.create(cluster))
    prepare(database)
    return database


def shrink(cluster, trial, error):
    """The smallest trial that fails in the same way, and its failure."""
    with ExitStack() as stack:
        database = fresh_database(cluster, stack)
        tried = 0
        while case := next(itertools.islice(smaller(trial.case), tried, None),
                           None):
            if case.dump and tried > 3:
                break  # each further attempt would take a dump
            batch = Batch(fresh_database(cluster, stack) if case.dump
                          else database, stack)
            batch.run([case])
            found = batch.failures.get(batch.trials[0])
            if found and kind_of(found) == kind_of(error):
                trial, error = batch.trials[0], found
                tried = max(0, tried - 1)
            else:
                tried += 1
    return trial, error


def describe(cluster, failures):
    kinds = {}
    for trial, error in failures.items():
        kinds.setdefault(kind_of(error), []).append(trial)
    lines = []
    for number, trials in enumerate(kinds.values()):
        trial = min(trials, key=lambda each: bool(each.case.dump))
        error = failures[trial]
        if number < MOST_SHRUNK:
            trial, error = shrink(cluster, trial, error)
        types = ", ".join(f"{each.case.old.name} to {each.case.new}"
                          for each in trials)
        lines.append(f"=== {str(error)[:1500]}\n-- With {types}\n"
                     f"{trial.script()}\n")
    return "\n".join(lines)


@pytest.mark.parametrize("seed", seeds(1))
def test_random_restores(cluster, locales, seed):
    # Successive seeds go round all the types.
    names = Random(0).sample(sorted(NAMES), len(NAMES))
    with ExitStack() as stack:
        batch = Batch(fresh_database(cluster, stack), stack)
        generator = Generator(seed, batch.database.admin, locales)
        batch.run([generator.case(TYPES[names[number % len(names)]])
                   for number in range(seed * CASES, (seed + 1) * CASES)])
        outcomes = Counter(trial.outcome for trial in batch.trials
                           if trial not in batch.failures)
        print(outcomes)
        if batch.failures:
            pytest.fail(describe(cluster, batch.failures), pytrace=False)
        batch.check_constraints()
    assert outcomes["restored"] >= CASES // 3, "too few cases prove anything"
    assert not cluster.faults()


def test_every_built_in_type_has_values(cluster):
    with Database.create(cluster) as database:
        prepare(database)
        for each in TYPES.values():
            assert database.admin.value(
                f"SELECT num_nulls({', '.join(each.values)})") == 0
        # The others are arrays, or take no input.
        assert database.admin.values("""
            SELECT typname FROM pg_type
            WHERE typnamespace = 'pg_catalog'::regnamespace
              AND typtype IN ('b', 'r', 'm') AND typarray <> 0
              AND typname <> 'gtsvector' AND oid <> ALL (%s::regtype[])""",
                                     list(TYPES)) == []
