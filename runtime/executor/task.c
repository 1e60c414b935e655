#include "executor/task.h"

#include "executor/pool.h"

void task_release(struct task *task) {
    while (task && (task_has_one_holder(task) ||
                    atomic_fetch_sub_explicit(&task->word, TASK_REFERENCE, memory_order_acq_rel) <
                        2 * TASK_REFERENCE)) {
        struct task *parent = task->schedule ? task->schedule->parent : NULL;
        task->pool->driver->destroy_task(task);
        task = parent;
    }
}

static bool moment_has_come(const struct listener *listener, unsigned word) {
    return listener->until_stopped ? word & TASK_STOPPED : word_settled(word);
}

static void unlink_listener(struct listener *listener) {
    *listener->back = listener->next;
    if (listener->next) listener->next->back = listener->back;
    listener->back = NULL;
}

void task_announce(struct task *task) {
    unsigned word = task_word(task);
    if (!(word & TASK_WATCHED)) return;
    lock_acquire(&task->pool->listener_lock);
    struct listener *oldest_first = NULL;
    atomic_uint *sleeper = NULL;
    for (struct listener *listener = task->listeners, *next; listener; listener = next) {
        next = listener->next;
        if (!moment_has_come(listener, word)) continue;
        unlink_listener(listener);
        listener->next = oldest_first;
        oldest_first = listener;
    }
    for (struct listener *listener = oldest_first, *next; listener; listener = next) {
        next = listener->next;
        if (listener->sleeper) {
            thread_rouse(sleeper);
            sleeper = thread_permit(listener->sleeper);
        } else {
            (listener->deferred ? listener_defer : listener->notify)(listener);
        }
    }
    lock_release(&task->pool->listener_lock);
    thread_rouse(sleeper);
}

bool task_listen(struct task *task, struct listener *listener) {
    lock_acquire(&task->pool->listener_lock);
    /* One word holds the flag and the status, so either this sees the status or the settler the flag. */
    bool added = !moment_has_come(listener, task_flag(task, TASK_WATCHED));
    listener->back = NULL;
    if (added) {
        listener->next = task->listeners;
        listener->back = &task->listeners;
        if (listener->next) listener->next->back = &listener->next;
        task->listeners = listener;
    }
    lock_release(&task->pool->listener_lock);
    return added;
}

void task_unlisten(struct task *task, struct listener *listener) {
    lock_acquire(&task->pool->listener_lock);
    if (listener->back) unlink_listener(listener);
    lock_release(&task->pool->listener_lock);
}

void listener_defer(struct listener *listener) {
    struct thread *thread = &this_thread;
    listener->next = NULL;
    *(thread->deferred ? &thread->last_deferred->next : &thread->deferred) = listener;
    thread->last_deferred = listener;
}

void listeners_run_deferred(void) {
    struct thread *thread = &this_thread;
    if (!thread->deferred || thread->running_deferred) return;
    thread->running_deferred = true;
    for (struct listener *listener; (listener = thread->deferred);) {
        thread->deferred = listener->next;
        listener->notify(listener);
    }
    thread->running_deferred = false;
}
