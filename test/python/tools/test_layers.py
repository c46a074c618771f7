"""Each rule of the layer checker can fail, and lets the right things pass."""

import os
import subprocess
import sys

import pytest

from harness.build import SOURCE

LAYERS = ["low", "left+right", "high", "dump", "hooks"]

TREE = {
    "src/low/low.h": "extern int low_count(void);",
    "src/low/low.c": "int\nlow_count(void)\n{\n\treturn 1;\n}",
    "src/right/right.h": "",
    "src/high/high.h": "",
    "src/high/high.c": "Datum\nschemaevo_top(PG_FUNCTION_ARGS)\n{\n}",
    "src/hooks.h": "",
    "sql/tables/low.sql": """
        CREATE TABLE schemaevo._secret (id int);
        CREATE TABLE schemaevo._log (id int);
        CREATE SEQUENCE schemaevo._id;""",
    "sql/functions/low/all.sql": """
        CREATE OR REPLACE VIEW schemaevo.secrets AS TABLE schemaevo._secret;
        CREATE OR REPLACE FUNCTION schemaevo._note() RETURNS void
        LANGUAGE sql AS $$ INSERT INTO schemaevo._log VALUES (1) $$;""",
    "sql/functions/right/all.sql": "CREATE TYPE schemaevo._pair AS (a int);",
    "sql/functions/high/all.sql": """
        CREATE OR REPLACE FUNCTION schemaevo.top() RETURNS int
            LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_top';
        CREATE OR REPLACE VIEW schemaevo.summary AS SELECT 1;""",
}

C = "src/left/new.c"
SQL = "sql/functions/left/new.sql"
ABOVE = "belongs to high, which is above left"
PEER = "belongs to right, a peer of left"
NAMED = "may be named only by its owner, low"
WRITTEN = "may be written only by its owner, low"


def check(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    result = subprocess.run(
        [sys.executable, "-m", "layers", "--root", root, "--layers", *LAYERS,
         "--readable", "_log"], text=True, capture_output=True,
        env={**os.environ, "PYTHONPATH": str(SOURCE / "src/tools")})
    assert result.stderr == ""
    assert result.returncode == bool(result.stdout)
    return result.stdout.splitlines()


@pytest.mark.parametrize("path, text, message", [
    (C, '#include "high/high.h"', f'"high/high.h" {ABOVE}'),
    (C, "#include <high/high.h>", f'"high/high.h" {ABOVE}'),
    (C, '#include "../right/right.h"', f'"../right/right.h" {PEER}'),
    (C, '#include "hooks.h"',
     '"hooks.h" belongs to hooks, which is above left'),
    (C, "extern Datum schemaevo_top(PG_FUNCTION_ARGS);",
     f"C function schemaevo_top {ABOVE}"),
    (C, 'q = "SELECT schemaevo." "top()";', f"function schemaevo.top {ABOVE}"),
    (C, 'q = "select * from schemaevo.summary";',
     f"view schemaevo.summary {ABOVE}"),
    (C, 'r = store_relid("_secret");', f"table schemaevo._secret {NAMED}"),
    (C, 'store_insert("_log", 1, v, n);', f"table schemaevo._log {WRITTEN}"),
    (C, 'q = "SELECT schemaevo._gone()";', "schemaevo._gone is not defined"),
    (C, "planner_hook = ours;", "planner_hook belongs in src/hooks.c"),
    (C, "EventTriggerData *data;", "an event trigger belongs in src/hooks.c"),
    ("src/other.c", "planner_hook = ours;",
     "planner_hook belongs in src/hooks.c"),
    (SQL, "DO $$ BEGIN PERFORM SchemaEvo.Top(); END $$;",
     f"function schemaevo.top {ABOVE}"),
    (SQL, "EXECUTE format('SELECT a FROM schemaevo.summary, %I', t);",
     f"view schemaevo.summary {ABOVE}"),
    (SQL, "RAISE 'it is %', schemaevo.top();",
     f"function schemaevo.top {ABOVE}"),
    (SQL, "SELECT NULL::schemaevo._pair;", f"type schemaevo._pair {PEER}"),
    (SQL, "AS 'MODULE_PATHNAME', 'schemaevo_top';",
     f"C function schemaevo_top {ABOVE}"),
    (SQL, "AS 'MODULE_PATHNAME', 'schemaevo_gone';",
     "C function schemaevo_gone is not defined"),
    (SQL, "SELECT FROM schemaevo._secret;",
     f"table schemaevo._secret {NAMED}"),
    (SQL, 'SELECT FROM "_secret";', f"table schemaevo._secret {NAMED}"),
    (SQL, "SELECT nextval('schemaevo._id');",
     f"sequence schemaevo._id {NAMED}"),
    *((SQL, f"{verb} schemaevo._log", f"table schemaevo._log {WRITTEN}")
      for verb in ("INSERT INTO", "UPDATE ONLY", "DELETE FROM", "MERGE INTO",
                   "TRUNCATE")),
    (SQL, "DELETE FROM schemaevo.secrets;",
     f"view schemaevo.secrets {WRITTEN}"),
    (SQL, "CREATE EVENT TRIGGER t ON sql_drop",
     "an event trigger belongs in the SQL module hooks"),
    (SQL, "RETURNS event_trigger",
     "an event trigger belongs in the SQL module hooks"),
    ("src/bin/tool/main.c", '#include "low/low.h"',
     'a client program includes "low/low.h"'),
    ("src/bin/tool/main.c", 'q = "TABLE schemaevo._log";',
     "a client program names schemaevo._log, which is internal"),
])
def test_a_violation_is_reported(tmp_path, path, text, message):
    assert check(tmp_path, {**TREE, path: f"/* a\n b */\n{text}\n"}) == [
        f"{path}:3: {message}"]


@pytest.mark.parametrize("path, text", [
    (C, '#include "postgres.h"\n#include "catalog/pg_class.h"\n'
        '#include "low/low.h"\nextern int low_count(void);'),
    (C, '/* "schemaevo._secret" */ q = "SELECT FROM schemaevo._log";'),
    (C, 'errhint("schemaevo.top() has the list."); s = "schemaevo.mode";'),
    (C, "static callback my_hook;\nmy_hook = f; state->p_ref_hook = g;"),
    (SQL, "-- schemaevo.top()\nSELECT schemaevo._note() FROM schemaevo._log, "
          "schemaevo.secrets FOR UPDATE;"),
    (SQL, "RAISE 'no' USING HINT = 'schemaevo.top() may help.';"),
    (SQL, "RETURN 'it waits; see schemaevo.summary';"),
    ("sql/functions/dump/new.sql", "SELECT FROM schemaevo._secret;"),
    ("src/hooks.c", '#include "high/high.h"\nplanner_hook = ours;'),
    ("sql/functions/hooks/new.sql", "CREATE EVENT TRIGGER t ON sql_drop"),
    ("src/bin/tool/main.c", 'q = "SELECT schemaevo.top()";'),
])
def test_what_keeps_the_rules_passes(tmp_path, path, text):
    assert check(tmp_path, {**TREE, path: text}) == []


def test_a_name_belongs_to_one_module(tmp_path):
    path = "sql/functions/right/new.sql"
    assert check(tmp_path, {
        **TREE, path: "CREATE FUNCTION schemaevo._note(a int)"}) == [
        f"{path}:1: schemaevo._note is also defined in low"]


def test_a_folder_must_be_a_layer(tmp_path):
    assert check(tmp_path, {**TREE, "src/stray/a.c": ""}) == [
        'src/stray/a.c:1: "stray" is not one of the layers']


def test_an_empty_tree_does_not_pass(tmp_path):
    assert check(tmp_path, {}) == [f"{tmp_path}:1: there are no sources here"]
