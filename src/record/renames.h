/*
 * renames.h
 *	  Keeps what is stored by name attached to its object.
 */
#ifndef SCHEMAEVO_RENAMES_H
#define SCHEMAEVO_RENAMES_H

extern void renames_note_alter(Oid classid, Oid oid, int attnum);
extern void renames_note_drop(Oid relid, int attnum);
extern void renames_settle(void);
extern void renames_leave_rules(Oid oid);
extern void renames_stop_leaving_rules(void);

#endif /* SCHEMAEVO_RENAMES_H */
