/*
 * undo.h
 *	  The journal from which undo_script() reverses a transaction.
 */
#ifndef SCHEMAEVO_UNDO_H
#define SCHEMAEVO_UNDO_H

#include "catalog/objectaccess.h"
#include "nodes/nodes.h"

extern void journal_init(void);
extern void journal_open(Node *statement);
extern void journal_before_server(Node *statement);
extern void journal_note_access(ObjectAccessType access, Oid classid, Oid oid,
								int subid, const void *argument);
extern void journal_after_server(Node *statement);
extern void journal_close(Node *statement);

#endif /* SCHEMAEVO_UNDO_H */
