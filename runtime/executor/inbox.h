/* Tasks in order of completion: what as_completed, map and event loops wait on.
 * Threads: any may add and check; one at a time may wait or clear. */
#ifndef LUAPOOL_INBOX_H
#define LUAPOOL_INBOX_H

#include "executor/task.h"

struct inbox {
    struct lock lock;
    struct link pending, ready;
    size_t pending_count, ready_count;
    bool has_own; /* some task is of a pool that the waiting thread works for */
    unsigned fork_generation;
    struct link arrival; /* a condition */
    int event;           /* readable while `ready` is not empty; -1 until asked for */
};

/* One entry. The caller allocates it, and keeps the task and its pool alive while it is in the inbox. */
struct letter {
    struct link link;
    struct listener listener;
    struct inbox *inbox;
    struct task *task;
};

void inbox_init(struct inbox *inbox);
void inbox_add(struct inbox *inbox, struct letter *letter, struct task *task);
/* The next letter whose task has settled. LUAPOOL_CLOSED if the inbox is empty. */
luapool_status inbox_take(struct inbox *inbox, const struct wait *wait, struct letter **letter);
size_t inbox_ready(struct inbox *inbox);
/* -1 after a failure. */
int inbox_descriptor(struct inbox *inbox);
/* Hands every letter to `discard` and closes the descriptor. The inbox is then as new. */
void inbox_clear(struct inbox *inbox, void (*discard)(struct letter *letter));

#endif
