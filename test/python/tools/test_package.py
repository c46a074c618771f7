"""Each way to get schemaevo installs outside the checkout and runs the demo.

The source tree is deleted before the server starts, so nothing can lean on it.
"""

import gzip
import json
import os
import shutil
import subprocess
import zipfile
from contextlib import ExitStack

import pytest

from demo.tour import STEPS, run_steps, start_server
from harness import Installation
from harness.build import SOURCE
from harness.versions import build_path
from package import control
from package.debian import is_debians

pytestmark = pytest.mark.slow

VERSION = control(SOURCE, "default_version")
MAINTAINER = ("Schemaevo maintainers "
              "<maintainers@users.noreply.schemaevo.example>")
PROGRAMS = ("schemaevo", "schemaevo-agent")
# These tests are about what is installed where, so the quickest build will do.
QUICK = "COPT=-O0 -g0"


def run(*command, **options):
    return subprocess.check_output(command, text=True, **options)


@pytest.fixture
def stock():
    with Installation(source=None) as installation:
        assert not installation.has_extension("schemaevo")
        yield installation


def make(stock, tree, *arguments):
    env = {**os.environ, "PATH": build_path(stock.pg_config), "MAKEFLAGS": "",
           "MAINTAINER": ""}
    run("make", "-j2", f"PG_CONFIG={stock.pg_config}", *arguments, cwd=tree,
        env=env, umask=0o022)


def assert_runs_the_demo(installation):
    with ExitStack() as stack:
        server = start_server(stack, installation)
        list(run_steps(server, STEPS))
        assert server.sql("SELECT extversion FROM pg_extension "
                          "WHERE extname = 'schemaevo'", "shop") == VERSION
        assert server.run(
            installation.bindir / "schemaevo", "check", "-",
            "--dbname=shop", input="SELECT").stdout == "1 file: safe\n"
        server.run(installation.bindir / "schemaevo-agent", "--version")
        assert not server.faults()


def test_a_git_clone(stock, tmp_path):
    if not (SOURCE / ".git").exists():
        pytest.skip("this is not a git checkout")
    clone = tmp_path / "clone"
    run("git", "clone", "-q", SOURCE, clone)
    make(stock, clone, QUICK)
    make(stock, clone, "install", f"DESTDIR={stock.root}")
    assert run("git", "status", "--porcelain", cwd=clone) == ""
    make(stock, clone, "clean")
    assert run("git", "status", "--porcelain", "--ignored", cwd=clone) == ""
    shutil.rmtree(clone)
    assert_runs_the_demo(stock)


def test_the_pgxn_archive(stock, tmp_path):
    if not (SOURCE / ".git").exists():
        pytest.skip("this is not a git checkout")
    make(stock, SOURCE, "dist", f"DISTDIR={tmp_path}")
    with zipfile.ZipFile(tmp_path / f"schemaevo-{VERSION}.zip") as archive:
        archive.extractall(tmp_path)
    tree = tmp_path / f"schemaevo-{VERSION}"
    assert {path.name for path in tree.glob("[!.]*")} == {
        "LICENSE", "META.json", "Makefile", "README.md", "schemaevo.control",
        "docs", "expected", "sql", "src", "test"}

    meta = json.loads((tree / "META.json").read_text())
    assert {"name", "version", "abstract", "maintainer", "license", "provides",
            "meta-spec"} <= set(meta)
    assert meta["maintainer"] == MAINTAINER
    provided = meta["provides"]["schemaevo"]
    assert meta["version"] == provided["version"] == VERSION
    assert (tree / provided["file"]).is_file()
    assert (tree / provided["docfile"]).is_file()

    # Outside the source tree, as Debian's pg_buildext builds.
    build = tmp_path / "build"
    build.mkdir()
    make(stock, build, "-f", tree / "Makefile", "install", QUICK,
         f"DESTDIR={stock.root}")
    shutil.rmtree(tree)
    shutil.rmtree(build)
    assert_runs_the_demo(stock)


@pytest.fixture(scope="module")
def deb(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    with Installation(source=None) as stock:
        if not is_debians(stock.pg_config):
            pytest.skip("the server is not installed from Debian's packages")
        make(stock, SOURCE, "deb", f"DISTDIR={folder}")
    path, = folder.glob(f"postgresql-{stock.major}-schemaevo_{VERSION}-1_*")
    return path


def test_the_debian_package(stock, deb):
    depends = run("dpkg-deb", "--field", deb, "Depends").split(", ")
    assert depends[0] == f"postgresql-{stock.major}"
    assert any(name.startswith("libc6") for name in depends)
    run("apt-get", "install", "--simulate", deb)
    run("dpkg-deb", "--extract", deb, stock.root)
    assert_runs_the_demo(stock)


def test_the_debian_package_has_a_maintainer_and_changelogs(deb, tmp_path):
    assert run("dpkg-deb", "--field", deb, "Maintainer").strip() == MAINTAINER
    run("dpkg-deb", "--extract", deb, tmp_path)
    manual, = tmp_path.glob("usr/share/doc/*")
    ours = (SOURCE / "docs/changelog.md").read_bytes()
    assert (manual / "docs/changelog.md").read_bytes() == ours
    assert gzip.decompress((manual / "changelog.gz").read_bytes()) == ours

    parsed = subprocess.run(
        ["dpkg-parsechangelog", "-l", manual / "changelog.Debian.gz"],
        text=True, capture_output=True, check=True)
    assert parsed.stderr == ""
    assert {"Source: schemaevo", f"Version: {VERSION}-1",
            f"Maintainer: {MAINTAINER}"} <= set(parsed.stdout.splitlines())


def test_the_debian_package_puts_the_programs_on_path(deb, tmp_path):
    """dpkg installs it, and runs its scripts, under an empty root folder."""
    for folder in ("usr/bin", "etc/alternatives", "var/lib/dpkg", "var/log"):
        (tmp_path / folder).mkdir(parents=True)

    def dpkg(*arguments):
        run("dpkg", f"--root={tmp_path}", f"--log={tmp_path}/var/log/dpkg.log",
            "--force-depends,not-root,script-chrootless", *arguments,
            env={**os.environ, "PATH": "/usr/sbin:/usr/bin:/sbin:/bin"})

    dpkg("--install", deb)
    installed = []
    for name in PROGRAMS:
        program = link = tmp_path / "usr/bin" / name
        while program.is_symlink():
            program = tmp_path / program.readlink().relative_to("/")
        assert run(program, "--version").startswith(f"{name} {VERSION} ")
        installed.append((link, program))

    dpkg("--remove", run("dpkg-deb", "--field", deb, "Package").strip())
    for link, program in installed:
        assert not link.is_symlink() and not program.exists()
