/*
 * message.h
 *	  Statements that are run to apply a message from another database.
 */
#ifndef SCHEMAEVO_MESSAGE_H
#define SCHEMAEVO_MESSAGE_H

#include "lib/stringinfo.h"

extern void message_add_to_request(StringInfo json, const char *statement);
extern bool message_denies_rename(void);

#endif /* SCHEMAEVO_MESSAGE_H */
