/*
 * notes.h
 *	  Notes of a subscription's failures.
 */
#ifndef SCHEMAEVO_NOTES_H
#define SCHEMAEVO_NOTES_H

extern void notes_record_error(const ErrorData *error);

#endif /* SCHEMAEVO_NOTES_H */
