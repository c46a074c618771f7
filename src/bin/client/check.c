/*
 * check.c
 *	  schemaevo check: the gate's verdicts on migrations that have yet to run.
 *
 * The session keeps the user's search path, by which the migrations' names are
 * resolved. So the queries here qualify every name and operator.
 */
#include "postgres_fe.h"

#include "common/logging.h"

#include "shared/cli.h"
#include "shared/db.h"
#include "commands.h"
#include "layout.h"
#include "report.h"
#include "script.h"
#include "sections.h"
#include "source.h"

static struct
{
	const ReportFormat *format;
	const char *role;
	const char *after;
	bool propose;
	bool sort;
	bool single_transaction;
	bool no_transaction;
	bool one_string;
} options;

/* Whom the statements are judged for: --role, or the role that it sets. */
static const char *acting_role;

/* A migration that has been read. */
typedef struct File
{
	const char *path;
	const char *text;
	Tool tool;
	Deployed deployed;
} File;

enum
{
	OPTION_FORMAT = CLI_FIRST_OWN_OPTION,
	OPTION_ROLE,
	OPTION_AFTER,
	OPTION_PROPOSE,
	OPTION_SORT,
	OPTION_NO_TRANSACTION,
	OPTION_ONE_STRING
};

static const struct option long_options[] = {
	CLI_LONG_OPTIONS,
	{"format", required_argument, NULL, OPTION_FORMAT},
	{"role", required_argument, NULL, OPTION_ROLE},
	{"after", required_argument, NULL, OPTION_AFTER},
	{"propose", no_argument, NULL, OPTION_PROPOSE},
	{"sort", no_argument, NULL, OPTION_SORT},
	{"no-transaction", no_argument, NULL, OPTION_NO_TRANSACTION},
	{"one-string", no_argument, NULL, OPTION_ONE_STRING},
	{"single-transaction", no_argument, NULL, '1'},
	{NULL, 0, NULL, 0},
};

#define INSUFFICIENT_PRIVILEGE "42501"

#define EQUALS " OPERATOR(pg_catalog.=) "

/* The value of setting $1 that role $2 gets at its login, or NULL. */
#define LOGIN_VALUE \
	" (SELECT o.option_value FROM pg_catalog.pg_db_role_setting AS r" \
	"  LEFT JOIN pg_catalog.pg_roles AS a ON a.oid" EQUALS "r.setrole" \
	"  LEFT JOIN pg_catalog.pg_database AS d ON d.oid" EQUALS "r.setdatabase," \
	"  pg_catalog.pg_options_to_table(r.setconfig) AS o" \
	"  WHERE o.option_name" EQUALS "$1" \
	"   AND coalesce(a.rolname" EQUALS "$2, true)" \
	"   AND coalesce(d.datname" EQUALS "pg_catalog.current_database(), true)" \
	"  ORDER BY r.setrole DESC, r.setdatabase DESC LIMIT 1)"

#define ROW_COLUMNS \
	"e.line, e.action, e.note, e.change_class, e.table_name, e.column_name," \
	" e.lock_mode, e.scans, e.rewrites, e.table_bytes," \
	" pg_catalog.pg_size_pretty(e.table_bytes), e.safer"

enum
{
	ROW_LINE,
	ROW_ACTION,
	ROW_NOTE,
	ROW_CLASS,
	ROW_TABLE,
	ROW_COLUMN,
	ROW_LOCK_MODE,
	ROW_SCANS,
	ROW_REWRITES,
	ROW_TABLE_BYTES,
	ROW_TABLE_SIZE,
	ROW_SAFER,
	ROW_PROPOSAL,
	ROW_IS_APPROVED
};

/* Prints the start of "check --help". */
void
check_print_help(void)
{
	printf(
		"%s check gives the gate's verdicts on migrations, and runs none.\n"
		"\n"
		"Usage:\n"
		"  %s check [OPTION]... FILE|FOLDER...\n"
		"\n"
		"A FILE of - is standard input. The exit status is 0 if all is safe, 1 if\n"
		"something needs a decision, and 2 after an error.\n"
		"\n"
		"Options:\n"
		"      --after=NAME            skip this migration, and all before it\n"
		"      --format=FORMAT         text (the default), json or github\n"
		"      --no-transaction        the tool opens no transaction\n"
		"      --one-string            each file will be sent as one query string\n"
		"      --propose               file a proposal for whatever would be held\n"
		"      --role=NAME             judge for the role that will deploy\n"
		"  -1, --single-transaction    all files will run in one transaction\n"
		"      --sort                  choose and sort the files as in a folder\n"
		"      --timeout=SECS          time limit for each query (default: %d)\n"
		"  -v, --verbose               name each file as it is read\n",
		cli_program(), cli_program(), connection_options.time_limit);
}

static bool
set_option(int option)
{
	switch (option)
	{
		case OPTION_FORMAT:
			if ((options.format = report_format_named(optarg)) == NULL)
				pg_fatal("--format must be text, json or github");
			break;
		case OPTION_ROLE:
			options.role = cli_text_argument("--role");
			break;
		case OPTION_AFTER:
			options.after = cli_text_argument("--after");
			break;
		case OPTION_PROPOSE:
			options.propose = true;
			break;
		case OPTION_SORT:
			options.sort = true;
			break;
		case OPTION_NO_TRANSACTION:
			options.no_transaction = true;
			break;
		case OPTION_ONE_STRING:
			options.one_string = true;
			break;
		case '1':
			options.single_transaction = true;
			break;
		default:
			return false;
	}
	return true;
}

static Vector
find_migrations(int count, char **paths)
{
	Vector migrations = {0};

	for (int i = 0; i < count; i++)
		layout_add(&migrations, paths[i], options.sort);
	if (report_has_errors())
		return migrations;
	if (options.sort)
		layout_sort(&migrations);
	if (migrations.length == 0 && !options.sort)
		report_error((Place){0}, "there is no migration to check",
					 "To check such a file anyway, give it on standard input.");
	else if (options.after != NULL)
		layout_skip_through(&migrations, options.after);
	return migrations;
}

/* Without --role, the arguments end after the script. */
static Rows *
explain(const char *script)
{
	return db_query(options.role ? "SELECT " ROW_COLUMNS ", NULL, false"
								   " FROM schemaevo.explain($1, $2) AS e" :
								   "SELECT " ROW_COLUMNS ", NULL, false"
								   " FROM schemaevo.explain($1) AS e",
					script, acting_role, NULL);
}

static Rows *
propose(const char *script)
{
	return db_query(pool_printf("SELECT " ROW_COLUMNS ", e.proposal_id,"
								" (SELECT p.status" EQUALS "'approved'"
								"  FROM schemaevo.proposals AS p"
								"  WHERE p.id" EQUALS "e.proposal_id)"
								" FROM schemaevo.propose($1%s) AS e",
								options.role ? ", $2" : ""),
					script, acting_role, NULL);
}

/*
 * Gives the session the value of a setting that --role gets at its login, and
 * appends a statement that does so again. A value from PGOPTIONS stays.
 */
static bool
adopt_setting(const char *name, StringInfo again)
{
	enum
	{
		SETTING_SOURCE,
		SETTING_BUILT_IN,
		SETTING_OF_ROLE
	};
	Rows *rows =
		db_query("SELECT s.source, s.boot_val," LOGIN_VALUE
				 " FROM pg_catalog.pg_settings AS s WHERE s.name" EQUALS "$1",
				 name, options.role, NULL);
	const char *source;
	const char *value;

	if (rows == NULL)
		return false;
	source = db_value(rows, 0, SETTING_SOURCE);
	value = db_value(rows, 0, SETTING_OF_ROLE);

	/* The caller's own value hides the server's, so the default must serve. */
	if (value == NULL &&
		(strcmp(source, "user") == 0 || strcmp(source, "database user") == 0))
		value = db_value(rows, 0, SETTING_BUILT_IN);
	if (value == NULL || strcmp(source, "client") == 0)
		return true;

	rows = db_query("SELECT pg_catalog.quote_literal("
					"pg_catalog.set_config($1, $2, false))",
					name, value, NULL);
	if (rows != NULL)
		appendStringInfo(again,
						 "SELECT pg_catalog.set_config('%s', %s, false);", name,
						 db_value(rows, 0, 0));
	return rows != NULL;
}

/*
 * Follows ALTER ROLE ... SET role, which a login ignores if it lacks the right.
 */
static bool
adopt_role(void)
{
	Rows *rows = db_query(
		"SELECT t.rolname FROM pg_catalog.pg_roles AS t"
		" WHERE t.rolname" EQUALS LOGIN_VALUE
		" AND pg_catalog.pg_has_role($2, t.oid, CASE WHEN"
		"  pg_catalog.starts_with(pg_catalog.current_setting('server_version_num'), '15')"
		"  THEN 'MEMBER' ELSE 'SET' END)",
		"role", options.role, NULL);

	if (rows != NULL && rows->count > 0)
		acting_role = db_value(rows, 0, 0);
	return rows != NULL;
}

/*
 * Connects, and returns the SQL that a script needs after each RESET ALL.
 * Reports an error and returns NULL if no script could be explained.
 */
static const char *
open_session(void)
{
	StringInfo settings = pool_buffer();
	const char *problem;

	acting_role = options.role;
	db_configure((DbSession){.application_name = "schemaevo check",
							 .keeps_search_path = true});
	if (!db_connect())
		report_error((Place){0}, db_error(), NULL);
	else if ((problem = db_extension_problem()) != NULL)
		report_error((Place){0}, problem, NULL);
	else if (explain("") == NULL ||
			 (options.role != NULL &&
			  !(adopt_role() && adopt_setting("search_path", settings) &&
				adopt_setting("TimeZone", settings))))
		report_error((Place){0}, db_error(), db_error_hint());
	else
		return settings->data;
	return NULL;
}

/*
 * Reports an error unless a file can be parsed by itself. Whatever fails later
 * may be for lack of the earlier files. After a first statement, explain() puts
 * most of that in a row, which keeps it out of the server's log.
 */
static void
check_syntax(const char *path, const char *sql)
{
	Script alone = {pool_buffer()};

	script_add_file(&alone, path, (Deployed){pool_printf("SELECT;%s", sql)});
	if (db_is_connected() && explain(alone.text->data) == NULL &&
		!script_error_is_in_statement())
		script_report_error(&alone, NULL);
}

/* The options say more than the layout can. */
static Tool
choose_tool(const Migration *migration, const char *text)
{
	Tool tool = tool_of(migration->tool, migration->path, text);

	tool.sends_one_string |= options.one_string;
	if (options.single_transaction)
		tool.transaction = TRANSACTION_SHARED;
	else if (options.no_transaction || migration->has_no_transaction)
		tool.transaction = TRANSACTION_NONE;
	return tool;
}

/* Returns NULL after reporting that it can't be read. */
static File *
read_file(const Migration *migration)
{
	File *file = pool_new(File);

	pg_log_debug("reading \"%s\"", migration->path);
	report_file(migration->path);
	file->path = migration->path;
	file->text = migration->is_code ? "" : source_read(file->path);
	if (file->text == NULL)
		return NULL;
	file->tool = choose_tool(migration, file->text);
	file->deployed = sections_to_deploy(file->path, file->text, &file->tool);
	check_syntax(file->path, file->deployed.sql);
	if (migration->is_code)
		report_finding(&(Finding){
			.place = {file->path},
			.action = "unknown",
			.change_class = "unknown",
			.note =
				"its name is not that of an SQL file, so later files are judged without it; if it is SQL, give it on standard input"});
	return file;
}

static Vector
read_files(const Vector *migrations)
{
	Vector files = {0};
	bool all_empty = migrations->length > 0;

	for (int i = 0; i < migrations->length; i++)
	{
		const Migration *migration = migrations->items[i];
		const File *file = read_file(migration);

		all_empty &= file != NULL && !migration->is_code &&
					 file->text[strspn(file->text, " \t\r\n")] == '\0';
		vector_append(&files, file);
	}

	/* A command that was meant to print the SQL may have failed. */
	if (all_empty)
		report_error((Place){((File *) files.items[0])->path}, "file is empty",
					 NULL);
	return files;
}

/* A BEGIN only tells explain() that another query string follows. */
static const char *
between_files(const Tool *one, const Tool *next, const char *settings,
			  bool other_way)
{
	if (one->transaction == TRANSACTION_SHARED &&
		next->transaction == TRANSACTION_SHARED)
		return "BEGIN;";
	if (one->settings == SETTINGS_KEPT ||
		(one->settings == SETTINGS_EITHER && other_way))
		return "COMMIT;";
	return pool_printf("COMMIT; RESET ALL;%s", settings);
}

/*
 * Where the layout leaves it open, a file is one transaction and its settings
 * end with it. "other_way" makes the other choice.
 */
static Script
join_files(const Vector *files, const char *settings, bool other_way)
{
	Script script = {pool_buffer()};

	for (int i = 0; i < files->length; i++)
	{
		const File *file = files->items[i];
		const File *next = i + 1 < files->length ? files->items[i + 1] : NULL;
		Deployed deployed = file->deployed;
		Tool tool = file->tool;

		if (other_way && tool.transaction == TRANSACTION_EITHER)
		{
			tool.transaction = TRANSACTION_NONE;
			deployed = sections_to_deploy(file->path, file->text, &tool);
		}
		script_add_file(&script, file->path, deployed);
		script_end_file(&script, next ? between_files(&tool, &next->tool,
													  settings, other_way) :
										"COMMIT;");
	}
	return script;
}

static Finding
finding_in(const Script *script, const Rows *rows, int row, int line)
{
	Place place = script_place(script, line);
	Finding finding = {
		.place = place,
		.action = db_value(rows, row, ROW_ACTION),
		.note = script_place_note(script, db_value(rows, row, ROW_NOTE), place),
		.change_class = db_value(rows, row, ROW_CLASS),
		.table_name = db_value(rows, row, ROW_TABLE),
		.column_name = db_value(rows, row, ROW_COLUMN),
		.lock_mode = db_value(rows, row, ROW_LOCK_MODE),
		.scans = db_value(rows, row, ROW_SCANS),
		.rewrites = db_value(rows, row, ROW_REWRITES),
		.table_bytes = db_value(rows, row, ROW_TABLE_BYTES),
		.table_size = db_value(rows, row, ROW_TABLE_SIZE),
		.safer = db_value(rows, row, ROW_SAFER),
		.proposal_id = db_value(rows, row, ROW_PROPOSAL),
		.is_approved = db_is_true(db_value(rows, row, ROW_IS_APPROVED)),
	};

	/* No other row lacks both a table and a class. */
	finding.needs_one_string = finding.table_name == NULL &&
							   finding.change_class == NULL &&
							   !script_is_one_string(script, line);
	if (finding.needs_one_string)
		finding.note =
			pool_printf("%s; if it will be, give --one-string", finding.note);
	return finding;
}

/* The Findings in a script's rows, which are NULL after an error. */
static Vector
findings_in(const Script *script, const Rows *rows)
{
	Vector findings = {0};

	for (int row = 0; rows != NULL && row < rows->count; row++)
	{
		int line = (int) strtol(db_value(rows, row, ROW_LINE), NULL, 10);
		Finding *finding = pool_new(Finding);

		*finding = finding_in(script, rows, row, line);

		/* Doubt about a statement of our own only repeats an earlier row's. */
		if (script_is_in_file(script, line) || finding->table_name != NULL)
			vector_append(&findings, finding);
	}
	return findings;
}

/* Returns the script's Findings, or reports an error. */
static Vector
judge(const Script *script)
{
	Rows *rows = (options.propose ? propose : explain)(script->text->data);

	if (rows == NULL)
		script_report_error(
			script,
			options.propose && options.role == NULL &&
					db_error_is(INSUFFICIENT_PRIVILEGE) ?
				"A proposal serves one role. Name the one that will deploy with --role." :
				NULL);
	return findings_in(script, rows);
}

/* Whether one of them says the same, or fails the check on that line anyway. */
static bool
is_covered(const Finding *other, const Vector *findings)
{
	for (int i = 0; i < findings->length; i++)
	{
		const Finding *finding = findings->items[i];

		if (finding->place.file == other->place.file &&
			finding->place.line == other->place.line &&
			(!report_is_safe(finding) ||
			 strcmp(finding->note, other->note) == 0))
			return true;
	}
	return false;
}

/*
 * What would need a decision only if the files were run the other way. What
 * would fail that way, as all does after pg_dump's empty search path, only
 * shows that they are not.
 */
static void
report_doubts(const Vector *others, const Vector *findings)
{
	for (int i = 0; i < others->length; i++)
	{
		Finding doubt = *(Finding *) others->items[i];

		if (report_is_safe(&doubt) || strcmp(doubt.action, "unknown") == 0 ||
			is_covered(&doubt, findings))
			continue;
		doubt.note = pool_printf(
			"it depends on how the tool runs the files; possibly %s: %s",
			doubt.action, doubt.note);
		doubt.action = doubt.change_class = "unknown";
		report_finding(&doubt);
	}
}

/*
 * The last statement files all the proposals, so after an error there are none.
 */
static void
check_migrations(const Vector *migrations)
{
	const char *settings = open_session();
	Vector files;
	Script script;
	Script other_way;
	Vector findings;
	Vector others = {0};

	if (settings == NULL || migrations->length == 0)
		return;
	files = read_files(migrations);
	if (report_has_errors())
		return;
	script = join_files(&files, settings, false);
	other_way = join_files(&files, settings, true);
	if (strcmp(script.text->data, other_way.text->data) != 0)
		others = findings_in(&other_way, explain(other_way.text->data));
	findings = judge(&script);
	if (report_has_errors())
		return;
	for (int i = 0; i < findings.length; i++)
		report_finding(findings.items[i]);
	report_doubts(&others, &findings);
}

/* Runs "schemaevo check". */
int
check_main(int argc, char **argv)
{
	Vector migrations;

	options.format = report_format_named("text");
	cli_parse(argc, argv, CLI_SHORT_OPTIONS "1", long_options, set_option);
	if (optind == argc)
	{
		pg_log_error("no file or folder given");
		cli_exit_with_hint();
	}
	if (options.single_transaction && options.no_transaction)
	{
		pg_log_error(
			"--single-transaction and --no-transaction cannot be used together");
		cli_exit_with_hint();
	}

	migrations = find_migrations(argc - optind, argv + optind);
	if (!report_has_errors())
		check_migrations(&migrations);
	return report_print(options.format);
}
