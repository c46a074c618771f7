/*
 * share.h
 *	  Archives the retired columns that a statement would show to a new reader.
 */
#ifndef SCHEMAEVO_SHARE_H
#define SCHEMAEVO_SHARE_H

#include "change/capture.h"

extern void share_archive(const Capture *capture);

#endif /* SCHEMAEVO_SHARE_H */
