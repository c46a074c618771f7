/*
 * db.c
 *	  A program's one connection.
 */
#include "postgres_fe.h"

#include "common/logging.h"
#include "common/string.h"
#include "libpq-fe.h"

#include "shared/cli.h"
#include "shared/db.h"
#include "shared/process.h"

#define MAX_PARAMETERS 4

/* How long a query has after its time limit, or after a request to stop. */
#define GRACE_MS 5000

#define MAX_RECONNECT_DELAY_MS 30000

static DbSession session;
static PGconn *connection = NULL;
static char *password = NULL;
static bool has_connected = false;

static char *last_error = NULL;
static PGresult *last_failure = NULL; /* if the server has sent that error */
static bool has_reported = false;

/* Takes over the result, if there is one. */
static void
note_error(const char *message, PGresult *failure)
{
	pg_free(last_error);
	last_error = pg_strdup(message);
	pg_strip_crlf(last_error);
	PQclear(last_failure);
	last_failure = failure;
}

/* A copy in the pool, or NULL if the last failure has no such field. */
static const char *
error_field(int code)
{
	const char *value = PQresultErrorField(last_failure, code);

	return value ? pool_printf("%s", value) : NULL;
}

/* A connection string overrides what comes before "dbname". */
static PGconn *
open_connection(void)
{
	const char *keywords[] = {"host",
							  "port",
							  "user",
							  "password",
							  "fallback_application_name",
							  "connect_timeout",
							  "keepalives_idle",
							  "target_session_attrs",
							  "dbname",
							  "client_encoding",
							  NULL};
	const char *values[] = {connection_options.host,
							connection_options.port,
							connection_options.username,
							password,
							session.application_name,
							getenv("PGCONNECT_TIMEOUT") ? NULL : "30",
							"60",
							session.listens ? "primary" : NULL,
							connection_options.dbname,
							"UTF8",
							NULL};
	PGconn *opened = PQconnectdbParams(keywords, values, true);

	if (opened == NULL)
		pg_fatal("out of memory");
	return opened;
}

static bool
prepare_session(void)
{
	/*
	 * The session is idle while a command runs, and holds its locks until the
	 * server finds it gone. What a program records before it acts must
	 * survive a crash.
	 */
	return db_query(
			   "SELECT pg_catalog.set_config('statement_timeout', $1, false),"
			   " pg_catalog.set_config('idle_session_timeout', '0', false),"
			   " pg_catalog.set_config('tcp_keepalives_idle', '60', false),"
			   " pg_catalog.set_config('synchronous_commit', 'on', false),"
			   " pg_catalog.set_config('jit', 'off', false),"
			   " pg_catalog.set_config('client_min_messages', 'warning', false),"
			   " pg_catalog.set_config('default_transaction_isolation',"
			   " 'read committed', false)",
			   pool_printf("%ds", connection_options.time_limit),
			   NULL) != NULL &&
		   (session.keeps_search_path ||
			db_query("SET search_path = ''", NULL) != NULL) &&
		   (!session.listens || db_query("LISTEN schemaevo", NULL) != NULL);
}

/* Says what every later session is to be like. */
void
db_configure(DbSession wanted)
{
	session = wanted;
}

/*
 * Connects as the options say, in place of any present connection. On failure
 * returns false, and db_error() says why.
 */
bool
db_connect(void)
{
	Assert(session.application_name != NULL);

	db_close();
	if (connection_options.prompt == PROMPT_ALWAYS && password == NULL)
		password = simple_prompt("Password: ", false);
	connection = open_connection();
	if (PQconnectionNeedsPassword(connection) && password == NULL &&
		connection_options.prompt == PROMPT_IF_NEEDED && !has_connected)
	{
		db_close();
		password = simple_prompt("Password: ", false);
		connection = open_connection();
	}
	if (!db_is_connected() || PQsetnonblocking(connection, true) != 0)
		note_error(PQerrorMessage(connection), NULL);
	else if (prepare_session())
		return has_connected = true;
	db_close();
	return false;
}

/*
 * Says that the connection is lost, and tries for another like it until there
 * is one or a stop is requested.
 */
void
db_reconnect(void)
{
	int64 delay_ms = 250;
	size_t mark = pool_mark();

	pg_log_warning("lost the connection: %s", db_error());
	while (!stop_requested && !db_connect())
	{
		pg_log_debug("%s", db_error());
		pool_release(mark);
		process_wait_for(-1, delay_ms);
		delay_ms = Min(delay_ms * 2, MAX_RECONNECT_DELAY_MS);
	}
	if (db_is_connected())
		pg_log_info("reconnected");
}

/* Whether there is a connection, and it has not been found to be broken. */
bool
db_is_connected(void)
{
	return PQstatus(connection) == CONNECTION_OK;
}

/* Closes the connection, if any. That releases its advisory locks. */
void
db_close(void)
{
	PQfinish(connection);
	connection = NULL;
}

/* Whether the database's encoding is UTF-8. False without a connection. */
bool
db_is_utf8(void)
{
	const char *encoding = PQparameterStatus(connection, "server_encoding");

	return encoding != NULL && strcmp(encoding, "UTF8") == 0;
}

/* Why the extension can't be used in this database, or NULL if it can. */
const char *
db_extension_problem(void)
{
	Rows *found = db_query("SELECT FROM pg_catalog.pg_extension"
						   " WHERE extname OPERATOR(pg_catalog.=) 'schemaevo'",
						   NULL);

	if (found == NULL)
		return db_error();
	if (found->count > 0)
		return NULL;
	return pool_printf(
		"extension \"schemaevo\" is not installed in database \"%s\"",
		PQdb(connection));
}

static Rows *
copy_rows(const PGresult *result)
{
	Rows *rows = pool_new(Rows);

	rows->count = PQntuples(result);
	rows->width = PQnfields(result);
	rows->values = pool_alloc(sizeof(char *) * rows->count * rows->width);
	for (int row = 0; row < rows->count; row++)
		for (int column = 0; column < rows->width; column++)
			if (!PQgetisnull(result, row, column))
				rows->values[row * rows->width + column] =
					pool_printf("%s", PQgetvalue(result, row, column));
	return rows;
}

/*
 * statement_timeout is no help when the network or the server itself hangs, or
 * while a commit waits for a standby. Then the connection is given up.
 */
static bool
await_result(int64 deadline)
{
	for (;;)
	{
		int unsent = PQflush(connection);
		int64 now = process_clock_ms();

		/* The result will have the error. */
		if (unsent < 0 || !PQconsumeInput(connection) || !PQisBusy(connection))
			return true;
		if (stop_requested)
			deadline = Min(deadline, now + GRACE_MS);
		if (now >= deadline)
			break;
		/* Not for long, as poll() can't see what a TLS library has buffered. */
		process_poll(PQsocket(connection), unsent > 0,
					 Min(deadline - now, 100));
	}
	note_error("the server did not answer in time", NULL);
	db_close();
	return false;
}

/* Like PQexecParams(), but with a time limit. NULL after noting an error. */
static PGresult *
execute(const char *sql, int count, const char *const *values)
{
	int64 deadline = process_clock_ms() +
					 (int64) connection_options.time_limit * 1000 + GRACE_MS;
	PGresult *result = NULL;
	PGresult *next;

	if (PQsendQueryParams(connection, sql, count, NULL, values, NULL, NULL, 0))
		while (await_result(deadline) && (next = PQgetResult(connection)))
		{
			/* A statement that succeeded may still fail to commit. */
			if (result != NULL && PQresultStatus(result) == PGRES_FATAL_ERROR)
				PQclear(next);
			else
			{
				PQclear(result);
				result = next;
			}
		}
	if (connection == NULL)
	{
		PQclear(result);
		return NULL;
	}
	return result ? result : PQmakeEmptyPGresult(connection, PGRES_FATAL_ERROR);
}

/*
 * Runs one statement, within the time limit, and returns its rows. Up to
 * MAX_PARAMETERS text parameters follow, and a NULL ends them, so none can be
 * an SQL NULL. On failure returns NULL, and db_error() says why.
 */
Rows *
db_query(const char *sql, ...)
{
	const char *values[MAX_PARAMETERS + 1];
	int count = 0;
	va_list args;
	PGresult *result;
	const char *primary;
	Rows *rows = NULL;

	/* The error that lost the connection is the one to report. */
	if (!db_is_connected())
		return NULL;
	va_start(args, sql);
	while (count < MAX_PARAMETERS &&
		   (values[count] = va_arg(args, const char *)) != NULL)
		count++;
	Assert(count < MAX_PARAMETERS || va_arg(args, const char *) == NULL);
	va_end(args);

	if ((result = execute(sql, count, values)) == NULL)
		return NULL;
	primary = PQresultErrorField(result, PG_DIAG_MESSAGE_PRIMARY);
	if (PQresultStatus(result) == PGRES_TUPLES_OK ||
		PQresultStatus(result) == PGRES_COMMAND_OK)
	{
		rows = copy_rows(result);
		PQclear(result);
	}
	else
		note_error(primary ? primary : PQerrorMessage(connection), result);
	return rows;
}

/* The message of the last failure, as a copy in the pool. */
const char *
db_error(void)
{
	return pool_printf("%s", last_error ? last_error : "no connection");
}

/* The server's hint about the last failure, as a copy in the pool, or NULL. */
const char *
db_error_hint(void)
{
	return error_field(PG_DIAG_MESSAGE_HINT);
}

/* Likewise its context, which has the innermost line first. */
const char *
db_error_context(void)
{
	return error_field(PG_DIAG_CONTEXT);
}

/*
 * Logs the last failure, after "what". This is for one that can't be recorded
 * as the outcome of a job.
 */
void
db_report(const char *what)
{
	pg_log_error("%s: %s", what, db_error());
	has_reported = true;
}

/* Whether db_report() has ever been called, which decides the exit status. */
bool
db_has_reported(void)
{
	return has_reported;
}

/* Whether the last failure has this SQLSTATE, or one that starts so. */
bool
db_error_is(const char *sqlstate)
{
	const char *found = error_field(PG_DIAG_SQLSTATE);

	return found != NULL && strncmp(found, sqlstate, strlen(sqlstate)) == 0;
}

/*
 * Whether a retry may get past the last failure: it was a lost connection, a
 * conflict, a lack of resources, a timeout or a lock.
 */
bool
db_error_is_transient(void)
{
	static const char *const prefixes[] = {"08", "40", "53", "57", "55P03"};

	for (int i = 0; i < lengthof(prefixes); i++)
		if (db_error_is(prefixes[i]))
			return true;
	return !db_is_connected();
}

/*
 * One value of a result, counting from 0. NULL for an SQL NULL, and for a row
 * beyond the last.
 */
const char *
db_value(const Rows *rows, int row, int column)
{
	Assert(row >= 0 && column >= 0 && column < rows->width);

	return row < rows->count ? rows->values[row * rows->width + column] : NULL;
}

/* Whether a value is SQL's or JSON's true. NULL is not. */
bool
db_is_true(const char *value)
{
	return value != NULL && value[0] == 't';
}

/* Whether any has come. Anyone can send one, so payloads are not read. */
static bool
take_notifications(void)
{
	PGnotify *notification;
	bool any = false;

	while ((notification = PQnotifies(connection)) != NULL)
	{
		PQfreemem(notification);
		any = true;
	}
	return any;
}

/*
 * Returns when a notification comes, the time is up, a stop is requested or the
 * connection is lost.
 */
void
db_wait_for_notification(int64 timeout_ms)
{
	int64 deadline = process_clock_ms() + timeout_ms;

	while (
		db_is_connected() && !take_notifications() &&
		process_wait_for(PQsocket(connection), deadline - process_clock_ms()))
		if (!PQconsumeInput(connection))
		{
			note_error(PQerrorMessage(connection), NULL);
			db_close();
		}
}
