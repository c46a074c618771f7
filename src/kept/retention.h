/*
 * retention.h
 *	  Keeping the vault within its bounds.
 */
#ifndef SCHEMAEVO_RETENTION_H
#define SCHEMAEVO_RETENTION_H

#include "change/change.h"
#include "record/listener.h"

extern const Listener retention_listener;

extern bool retention_is_needed(const Change *drop);
extern void retention_remove_surplus(int64 kept_id);

extern List *retention_list_overdue(bool complete);
extern ErrorData *retention_remove(const char *entry);
extern bool retention_can_wait(const ErrorData *error);
extern void retention_report(int level, const char *entry,
							 const ErrorData *error);

#endif /* SCHEMAEVO_RETENTION_H */
