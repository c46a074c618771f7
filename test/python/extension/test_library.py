"""The names that the library exports to the server, and those it needs."""

import subprocess

from harness.build import usual_flags


def test_only_its_own_names_are_exported(installation):
    names = subprocess.check_output(
        ["nm", "--dynamic", "--defined-only", "--format=just-symbols",
         installation.pkglibdir / "schemaevo.so"], text=True).split()
    assert "Pg_magic_func" in names
    assert [name for name in names if not name.startswith(
        ("schemaevo_", "pg_finfo_schemaevo_", "Pg_magic_func", "_"))] == []


def test_assertions_are_live_when_asked_for(installation):
    needed = subprocess.check_output(
        ["nm", "--dynamic", "--undefined-only", "--format=just-symbols",
         installation.pkglibdir / "schemaevo.so"], text=True).split()
    asked = ("-DUSE_ASSERT_CHECKING" in usual_flags()
             or "--enable-cassert" in installation.setting("configure"))
    assert ("ExceptionalCondition" in needed) == asked
