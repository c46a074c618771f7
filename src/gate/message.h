/*
 * message.h
 *	  Statements that are run to apply a message from another database.
 */
#ifndef SCHEMAEVO_MESSAGE_H
#define SCHEMAEVO_MESSAGE_H

#include "lib/stringinfo.h"

extern void message_add_to_request(StringInfo json, const char *statement);
extern const char *message_id_of(const char *statement);
extern bool message_denies_rename(void);
extern bool message_vouches_for_swap(void);

#endif /* SCHEMAEVO_MESSAGE_H */
