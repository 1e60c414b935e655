/* Usage, from the project's root: fault_host [TRIALS [RESOURCE [SPAN [REQUEST]]]]
 *
 * For each resource and span, fails each request of the script in turn, in a child process. TRIALS other than
 * 0 spreads that many over the requests instead. REQUEST runs that one trial in this process, for a debugger.
 */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "trial.h"

enum { PATIENCE = 20, MOST_FAILURES = 20 };

static const char *const resource_names[] = {"malloc", "host-heap", "worker-heap", "thread"};
static const char *const span_names[] = {"once", "twice", "onwards"};

/* `trial` is in memory that the child shares. */
static bool passes(struct trial *trial) {
    fflush(stdout);
    pid_t child = fork();
    if (child == 0) {
        alarm(PATIENCE);
        trial_run(trial);
        exit(0);
    }
    int status = -1;
    if (child > 0 && waitpid(child, &status, 0) == child && status == 0) return true;
    const char *how = !WIFSIGNALED(status)          ? "failed"
                      : WTERMSIG(status) == SIGALRM ? "hung"
                                                    : strsignal(WTERMSIG(status));
    fprintf(stderr, "%s %s %ld: %s\n", resource_names[trial->resource], span_names[trial->span], trial->first,
            how);
    return false;
}

static bool sweep(struct trial *shared, struct trial plan, long most_trials) {
    *shared = plan;
    if (!passes(shared)) return false;
    long requests = shared->requests, trials = 0, raised = 0, lossy = 0, failures = 0;
    long stride = most_trials > 0 ? (requests + most_trials - 1) / most_trials : 1;
    for (plan.first = 1 + stride / 2; plan.first <= requests && failures < MOST_FAILURES;
         plan.first += stride) {
        *shared = plan;
        failures += !passes(shared);
        raised += shared->errors > 0;
        lossy += shared->lost_finalizer;
        trials++;
    }
    printf("%s %s: %ld requests, %ld trials, %ld raised an error, %ld lost a finalizer, %ld went wrong\n",
           resource_names[plan.resource], span_names[plan.span], requests, trials, raised, lossy, failures);
    return failures == 0;
}

int main(int count, char **arguments) {
    struct trial *shared =
        mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED) return perror("mmap"), 1;
    int chosen = 0, failed = 0;
    for (int i = 0; i < RESOURCE_COUNT * SPAN_COUNT; i++) {
        struct trial plan = {.resource = i / SPAN_COUNT, .span = i % SPAN_COUNT};
        if (count > 2 && strcmp(arguments[2], resource_names[plan.resource]) != 0) continue;
        if (count > 3 && strcmp(arguments[3], span_names[plan.span]) != 0) continue;
        chosen++;
        plan.first = count > 4 ? strtol(arguments[4], NULL, 10) : 0;
        if (count > 4)
            trial_run(&plan);
        else
            failed += !sweep(shared, plan, count > 1 ? strtol(arguments[1], NULL, 10) : 0);
    }
    if (!chosen) fputs("there is no such resource or span\n", stderr);
    return failed || !chosen;
}
