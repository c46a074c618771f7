/*
 * evidence.h
 *	  What a proposal keeps for the admin who decides on it.
 */
#ifndef SCHEMAEVO_EVIDENCE_H
#define SCHEMAEVO_EVIDENCE_H

#include "change/capture.h"

extern void evidence_add_to_request(StringInfo json, const Capture *capture,
									const Change *strictest);

#endif /* SCHEMAEVO_EVIDENCE_H */
