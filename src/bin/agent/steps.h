/*
 * steps.h
 *	  Takes a job as far as it can go.
 */
#ifndef AGENT_STEPS_H
#define AGENT_STEPS_H

#include "job.h"

typedef enum StepResult
{
	STEP_DONE,
	STEP_MERGED, /* so the next dependents may have jobs */
	STEP_FAILED,
	STEP_UNREACHABLE /* the repository could not be fetched */
} StepResult;

extern StepResult steps_take(const Job *job);
extern void steps_postpone(const Job *job);

#endif /* AGENT_STEPS_H */
