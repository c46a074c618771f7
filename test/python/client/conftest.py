"""The program, run on files in a folder of the test's own."""

import json

import pytest


class Checker:
    def __init__(self, db, folder):
        self.db = db
        self.folder = folder

    def write(self, files):
        for name, content in files.items():
            path = self.folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(
                content if isinstance(content, bytes) else content.encode())

    def run(self, *arguments, user="app", **options):
        return self.db.server.run(
            "schemaevo", "check", "-d", self.db.name, "-U", user, *arguments,
            check=False, cwd=self.folder, **options)

    def report(self, *arguments, **options):
        """The JSON, which must agree with the exit status."""
        result = self.run("--format=json", *arguments, **options)
        report = json.loads(result.stdout)
        assert report["result"] == (
            "safe", "needs_decision", "error")[result.returncode]
        return report

    def verdicts(self, *arguments, **options):
        report = self.report(*arguments, **options)
        assert report["errors"] == []
        return [(f"{found['file']}:{found['line']}", found["change_class"],
                 found["verdict"]) for found in report["findings"]]

    def classes(self, *arguments, **options):
        return [found[1] for found in self.verdicts(*arguments, **options)]

    def errors(self, *arguments, **options):
        report = self.report(*arguments, **options)
        assert report["result"] == "error"
        return [(error["file"], error["line"], error["message"])
                for error in report["errors"]]


@pytest.fixture
def check(db, tmp_path):
    return Checker(db, tmp_path)


@pytest.fixture
def viewer(db):
    """The name of a role that owns nothing."""
    name = f"viewer_of_{db.name}"
    db.admin.run(f"CREATE ROLE {name} LOGIN")
    db.admin.run("SELECT schemaevo.grant_viewer(%s)", name)
    return name
