"""Replay migrations on stock and on a guarded database, and compare.

Each numbered .sql file runs in one transaction, unless its first line has
"no-transaction". Whatever is held is approved. At the end all that is kept is
purged, and the two schemas must be identical, but for widened sequences.

With --seed-after, the history runs on a source instead, with generated rows.
A target starts from its schema dump partway, and follows it. After each file
their data must be equal, and at the end compare() must list nothing that can
stop a row.
"""

import argparse
import re
import shlex
import signal
import sys
from contextlib import ExitStack
from pathlib import Path

from harness import Installation, Server

from .blocking import COUNTS
from .comparison import (DATABASE, Options, Report, Rule, run_guarded,
                         run_stock)
from .migration import ReplayError, read_history
from .pipeline import PipelineReport, new_server, run_pipeline


def rule(text: str) -> Rule:
    match = re.fullmatch(r"(\w+)=(\w+)(?:@(.+))?", text)
    if not match:
        raise argparse.ArgumentTypeError("expected CLASS=ACTION[@SCOPE]")
    return Rule(match[1], match[2], match[3] or "*")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="replay", description=__doc__)
    add = parser.add_argument
    add("folders", metavar="FOLDER", nargs="+", type=Path)
    add("--superuser", action="store_true",
        help="migrate as a superuser, not as the database's ordinary owner")
    add("--policy", metavar="CLASS=ACTION[@SCOPE]", type=rule, default=[],
        action="append", help="a rule to set first; may be repeated")
    add("--mapping", choices=("proposed", "none"), default="proposed",
        help="approve replace_column with the proposed mapping, or with '{}'")
    add("--explain", action="store_true",
        help="compare explain() of each file with the changes then logged,"
             " and with the locks, scans and rewrites that happen")
    add("--propose", action="store_true",
        help="propose() and approve each file first; list those still held")
    add("--strict", action="store_true",
        help="fail if --explain or --propose finds anything")
    add("--seed-after", metavar="FILES", type=int,
        help="replay through a pipeline, seeding the target after this many"
             " files; --policy is then the target's")
    add("--plain", action="store_true",
        help="with --seed-after: the source lacks the extension, and the"
             " target calls catch_up()")
    add("--keep", action="store_true",
        help="on a failure, leave both servers running")
    arguments = parser.parse_args()
    if arguments.seed_after is None:
        if arguments.plain:
            parser.error("--plain needs --seed-after")
    elif arguments.seed_after < 0:
        parser.error("--seed-after cannot be negative")
    elif arguments.explain or arguments.propose:
        parser.error("--explain and --propose do not go with --seed-after")
    return arguments


def print_report(name: str, files: int, report: Report,
                 options: Options) -> None:
    for disagreement in report.disagreements:
        print("disagreement in", disagreement)
    for held in report.still_held:
        print("still held:", held)
    if report.difference:
        print(report.difference)
    facts = [f"{files} files", f"{len(report.held_files)} held",
             f"{report.approvals} approvals", f"{report.purged} purged"]
    if options.explain or options.propose:
        facts.append(f"{len(report.disagreements)} disagreements")
    if options.explain:
        print(f"{name}: compared", ", ".join(
            f"{report.blocking[what]} {what}" for what in COUNTS))
    verdict = "DIFFERENT" if report.difference else "identical"
    print(f"{name}: {verdict} ({', '.join(facts)})", flush=True)


def print_pipeline_report(name: str, files: int,
                          report: PipelineReport) -> None:
    for file, rounds in report.rounds.items():
        if rounds > 1:
            print(f"{rounds} rounds of approvals: {file}")
    for fault in report.faults:
        print(fault)
    print(f"{name}: {report.rows_written} rows written;"
          f" {report.tables_with_rows} of {report.tables} tables end with"
          f" rows; some were emptied for {len(report.emptied_for)} files")
    facts = [f"{files} files followed", f"{len(report.rounds)} held",
             f"{sum(report.rounds.values())} rounds",
             f"{report.approvals} approvals", f"{report.seams} seams closed",
             f"{report.recopies} of them by a fresh copy",
             f"{report.copies_dropped} copied objects dropped"]
    verdict = "DIFFERENT" if report.faults else "equal"
    print(f"{name}: {verdict} ({', '.join(facts)})", flush=True)


def print_way_in(installation: Installation, **servers: Server) -> None:
    for name, server in servers.items():
        print(f"{name}: psql {shlex.quote(server.conninfo(DATABASE))}")
        print(f"  its log: {server.log}")
    pids = [(server.data / "postmaster.pid").read_text().split()[0]
            for server in servers.values()]
    folders = [str(server.folder) for server in servers.values()]
    print("afterwards: kill -QUIT", *pids, "&& rm -rf",
          shlex.join([*folders, str(installation.root)]))


def replay(folder: Path, stock: Server, guarded: Server, options: Options,
           strict: bool) -> bool:
    try:
        history = read_history(folder)
        report = run_guarded(guarded, history, options,
                             run_stock(stock, history, options))
    except ReplayError as error:
        print(f"{folder.name}: FAILED: {error}", flush=True)
        return False
    print_report(folder.name, len(history), report, options)
    foreseen = not (report.disagreements or report.still_held)
    return not report.difference and (foreseen or not strict)


def replay_pipeline(folder: Path, source: Server, target: Server,
                    options: Options, seed_after: int, is_plain: bool) -> bool:
    try:
        history = read_history(folder)
        if seed_after > len(history):
            raise ReplayError(f"it has only {len(history)} files")
        report = run_pipeline(source, target, history, seed_after, is_plain,
                              options)
    except ReplayError as error:
        print(f"{folder.name}: FAILED: {error}", flush=True)
        return False
    print_pipeline_report(folder.name, len(history) - seed_after, report)
    return not report.faults


def main() -> int:
    arguments = parse_arguments()
    options = Options(superuser=arguments.superuser,
                      rules=tuple(arguments.policy),
                      keep_mappings=arguments.mapping == "proposed",
                      explain=arguments.explain, propose=arguments.propose)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    status = 0
    with ExitStack() as outer:
        installation = outer.enter_context(Installation())
        for folder in arguments.folders:
            # Two servers, as a history may create roles.
            with ExitStack() as inner:
                if arguments.seed_after is None:
                    stock = inner.enter_context(Server(installation))
                    guarded = inner.enter_context(Server(installation))
                    servers = {"stock": stock, "guarded": guarded}
                    passed = replay(folder, stock, guarded, options,
                                    arguments.strict)
                else:
                    source = inner.enter_context(new_server(installation))
                    target = inner.enter_context(new_server(installation))
                    servers = {"source": source, "target": target}
                    passed = replay_pipeline(
                        folder, source, target, options, arguments.seed_after,
                        arguments.plain)
                if passed:
                    continue
                status = 1
                if arguments.keep:
                    print_way_in(installation, **servers)
                    inner.pop_all()
                    outer.pop_all()
                    break
    return status


if __name__ == "__main__":
    sys.exit(main())
