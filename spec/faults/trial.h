/* One run of spec/faults/script.lua with one fault. */
#ifndef FAULTS_TRIAL_H
#define FAULTS_TRIAL_H

#include "inject.h"

struct trial {
    enum resource resource;
    enum span span;
    long first;            /* as for inject_arm */
    long requests, errors; /* filled in: what the script asked for, and how many of its steps raised */
    bool lost_finalizer;   /* filled in: Lua had no memory to call one, so leaks were not looked for */
};

/* For a process of its own. If the trial fails, this says why on stderr and exits with status 1. */
void trial_run(struct trial *trial);

#endif
