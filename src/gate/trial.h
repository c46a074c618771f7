/*
 * trial.h
 *	  Lets a transaction that is held run on, to find its other refusals.
 */
#ifndef SCHEMAEVO_TRIAL_H
#define SCHEMAEVO_TRIAL_H

#include "gate/hold.h"

/* Called when a trial tries to commit or prepare, to raise a better error. */
typedef void (*TrialEnding)(void);

extern void trial_offer(TrialEnding ending);
extern void trial_withdraw_offer(void);
extern bool trial_is_running(void);
extern bool trial_admit(const Refusal *refusal, List *refused);

/* trial_limits.c */
extern void trial_empty_locked(List *locks);
extern int trial_watch_waiters(void);
extern void trial_forgive_waiting(int since);

#endif /* SCHEMAEVO_TRIAL_H */
