/*
 * sqitch.h
 *	  Reads the plan of a sqitch project.
 */
#ifndef CLIENT_SQITCH_H
#define CLIENT_SQITCH_H

#include "shared/pool.h"

extern const char *sqitch_script_kind(const char *path);
extern const char *sqitch_key(const char *path);
extern bool sqitch_add_planned(Vector *migrations, const char *folder);

#endif /* CLIENT_SQITCH_H */
