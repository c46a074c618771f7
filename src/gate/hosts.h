/*
 * hosts.h
 *	  Refuses a statement whose loss another extension keeps us from keeping.
 */
#ifndef SCHEMAEVO_HOSTS_H
#define SCHEMAEVO_HOSTS_H

#include "change/capture.h"
#include "change/policy.h"

extern void hosts_check(const Capture *capture);
extern void hosts_foresee(Capture *capture, const Policy *policy);
extern void hosts_before_acting(const Capture *capture);

#endif /* SCHEMAEVO_HOSTS_H */
