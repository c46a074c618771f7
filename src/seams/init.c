/*
 * init.c
 *	  Set-up of this part when the library is loaded.
 */
#include "postgres.h"

#include "record/record.h"
#include "util/settings.h"
#include "seams/follow.h"

void
seams_init(void)
{
	record_listen(seams_follow_changes);
}
