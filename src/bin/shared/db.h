/*
 * db.h
 *	  A program's one connection.
 */
#ifndef SHARED_DB_H
#define SHARED_DB_H

/* What a program needs of its session. */
typedef struct DbSession
{
	const char *application_name; /* unless the user gives one */
	bool listens; /* for notifications, which takes a primary */
	bool keeps_search_path; /* else it is emptied */
} DbSession;

/* A result, copied into the pool. */
typedef struct Rows
{
	int count;
	int width;
	char **values;
} Rows;

extern void db_configure(DbSession wanted);
extern bool db_connect(void);
extern void db_reconnect(void);
extern bool db_is_connected(void);
extern void db_close(void);
extern bool db_is_utf8(void);
extern const char *db_extension_problem(void);

extern Rows *db_query(const char *sql, ...) __attribute__((sentinel));
extern const char *db_error(void);
extern const char *db_error_hint(void);
extern const char *db_error_context(void);
extern bool db_error_is(const char *sqlstate);
extern bool db_error_is_transient(void);
extern void db_report(const char *what);
extern bool db_has_reported(void);

extern const char *db_value(const Rows *rows, int row, int column);
extern bool db_is_true(const char *value);

extern void db_wait_for_notification(int64 timeout_ms);

#endif /* SHARED_DB_H */
