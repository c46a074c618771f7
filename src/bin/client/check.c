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
	bool single_transaction;
} options;

enum
{
	OPTION_FORMAT = CLI_FIRST_OWN_OPTION,
	OPTION_ROLE,
	OPTION_AFTER,
	OPTION_PROPOSE
};

static const struct option long_options[] = {
	CLI_LONG_OPTIONS,
	{"format", required_argument, NULL, OPTION_FORMAT},
	{"role", required_argument, NULL, OPTION_ROLE},
	{"after", required_argument, NULL, OPTION_AFTER},
	{"propose", no_argument, NULL, OPTION_PROPOSE},
	{"single-transaction", no_argument, NULL, '1'},
	{NULL, 0, NULL, 0},
};

#define EQUALS " OPERATOR(pg_catalog.=) "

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
		"      --propose               file a proposal for whatever would be held\n"
		"      --role=NAME             judge for the role that will deploy\n"
		"  -1, --single-transaction    all files will run in one transaction\n"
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
		layout_add(&migrations, paths[i]);
	if (report_has_errors())
		return migrations;
	if (migrations.length == 0)
		report_error((Place){0}, "there is no migration to check",
					 "To check such a file anyway, give it on standard input.");
	else if (options.after && !layout_skip_through(&migrations, options.after))
		report_error((Place){0},
					 pool_printf("no migration has the name or version \"%s\"",
								 options.after),
					 NULL);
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
					script, options.role, NULL);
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
					script, options.role, NULL);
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
	Rows *rows = db_query(
		"SELECT s.source, s.boot_val,"
		" (SELECT o.option_value"
		"  FROM pg_catalog.pg_db_role_setting AS r"
		"  LEFT JOIN pg_catalog.pg_roles AS a ON a.oid" EQUALS "r.setrole"
		"  LEFT JOIN pg_catalog.pg_database AS d ON d.oid" EQUALS
		"r.setdatabase,"
		"  pg_catalog.pg_options_to_table(r.setconfig) AS o"
		"  WHERE o.option_name" EQUALS "s.name"
		"   AND coalesce(a.rolname" EQUALS "$2, true)"
		"   AND coalesce(d.datname" EQUALS
		"pg_catalog.current_database(), true)"
		"  ORDER BY r.setrole DESC, r.setdatabase DESC LIMIT 1)"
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
 * Connects, and returns the SQL that a script needs after each RESET ALL.
 * Reports an error and returns NULL if no script could be explained.
 */
static const char *
open_session(void)
{
	StringInfo settings = pool_buffer();
	const char *problem;

	db_configure((DbSession){.application_name = "schemaevo check",
							 .keeps_search_path = true});
	if (!db_connect())
		report_error((Place){0}, db_error(), NULL);
	else if ((problem = db_extension_problem()) != NULL)
		report_error((Place){0}, problem, NULL);
	else if (explain("") == NULL || (options.role != NULL &&
									 !(adopt_setting("search_path", settings) &&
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
	Script alone = {0};

	script_add_file(&alone, path, pool_printf("SELECT;%s", sql));
	if (db_is_connected() && explain(alone.text->data) == NULL &&
		!script_error_is_in_statement())
		script_report_error(&alone);
}

/* Returns whether the file has nothing in it. */
static bool
add_migration(Script *script, const Migration *migration)
{
	const char *text = migration->is_code ? "" : source_read(migration->path);
	const char *sql;

	if (text == NULL)
		return false;
	pg_log_debug("reading \"%s\"", migration->path);
	sql = sections_to_deploy(text, migration->autocommits);
	check_syntax(migration->path, sql);
	script_add_file(script, migration->path, sql);
	if (migration->is_code)
		report_finding(&(Finding){
			.place = {migration->path},
			.action = "unknown",
			.change_class = "unknown",
			.note = "it is not SQL, so later files are judged without it"});
	return !migration->is_code && text[strspn(text, " \t\r\n")] == '\0';
}

static bool
share_transaction(const Migration *one, const Migration *next)
{
	return options.single_transaction ||
		   (one->joins_others && next->joins_others);
}

static Script
join_migrations(const Vector *migrations, const char *settings)
{
	Script script = {0};
	bool all_empty = true;

	for (int i = 0; i < migrations->length; i++)
	{
		const Migration *migration = migrations->items[i];

		if (i > 0 && !share_transaction(migrations->items[i - 1], migration))
			script_end_session(&script, settings);
		report_file(migration->path);
		all_empty &= add_migration(&script, migration);
	}
	script_end_session(&script, "");

	/* A command that was meant to print the SQL may have failed. */
	if (all_empty)
		report_error((Place){script_place(&script, 1).file}, "file is empty",
					 NULL);
	return script;
}

static void
report_row(const Script *script, const Rows *rows, int row)
{
	int line = (int) strtol(db_value(rows, row, ROW_LINE), NULL, 10);
	Place place = script_place(script, line);

	/* Doubt about a statement of our own only repeats an earlier row's. */
	if (!script_is_in_file(script, line) &&
		db_value(rows, row, ROW_TABLE) == NULL)
		return;
	report_finding(&(Finding){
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
	});
}

/* One statement files all the proposals, so after an error there are none. */
static void
check_migrations(const Vector *migrations)
{
	const char *settings = open_session();
	Script script;
	Rows *rows;

	if (settings == NULL || migrations->length == 0)
		return;
	script = join_migrations(migrations, settings);
	if (report_has_errors())
		return;
	rows = (options.propose ? propose : explain)(script.text->data);
	if (rows == NULL)
		script_report_error(&script);
	for (int row = 0; rows != NULL && row < rows->count; row++)
		report_row(&script, rows, row);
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

	migrations = find_migrations(argc - optind, argv + optind);
	if (!report_has_errors())
		check_migrations(&migrations);
	return report_print(options.format);
}
