"""The library shares the server's namespace with every other extension."""

import subprocess


def test_only_its_own_names_are_exported(installation):
    names = subprocess.check_output(
        ["nm", "--dynamic", "--defined-only", "--format=just-symbols",
         installation.pkglibdir / "schemaevo.so"], text=True).split()
    assert "Pg_magic_func" in names
    assert [name for name in names if not name.startswith(
        ("schemaevo_", "pg_finfo_schemaevo_", "Pg_magic_func", "_"))] == []
