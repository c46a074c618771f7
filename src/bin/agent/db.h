/*
 * db.h
 *	  The agent's one connection.
 */
#ifndef AGENT_DB_H
#define AGENT_DB_H

/* A result, copied into the pool. */
typedef struct Rows
{
	int count;
	int width;
	char **values;
} Rows;

extern bool db_connect(void);
extern bool db_is_connected(void);
extern void db_close(void);
extern bool db_is_utf8(void);

extern Rows *db_query(const char *sql, ...) __attribute__((sentinel));
extern const char *db_error(void);
extern bool db_error_is_transient(void);
extern void db_report(const char *what);
extern bool db_has_reported(void);

extern const char *db_value(const Rows *rows, int row, int column);
extern bool db_is_true(const char *value);

extern void db_wait_for_notification(int64 timeout_ms);

#endif /* AGENT_DB_H */
