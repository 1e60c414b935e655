/* --trace: Chrome's trace-event JSON. A pool is a process there, and each thread that runs its tasks a track.
 *
 * Events gather in one buffer, and each write ends with the closing brackets. In a regular file the next
 * write starts on top of those, so the file is whole at any time, even if the process is killed. A pipe gets
 * them only once. Numbers are formatted here: that is quicker than printf, and no locale can change them. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#include "command.h"

#define ENDING "\n]}\n"
#define ENDING_SIZE (sizeof ENDING - 1)
#define WRITE_EVERY_SECONDS 1.0

enum {
    LONGEST_NAME = 1024,
    LONGEST_RUN =
        2 * 6 * (LONGEST_NAME + 4) + 1024, /* all that one run adds: two escaped names, and the rest */
    BUFFER_SIZE = 128 << 10,
    HASTY_MILLISECONDS = 200,
    REMEMBERED_POOLS = 64,
};

/* The fields down to `is_regular` are constant once it is open, and `lock` guards the others. */
static struct {
    const char *path;
    double origin;
    int file;
    bool is_regular;
    struct lock lock;
    bool is_open, in_haste;
    int error;
    off_t written; /* without the ending */
    double written_at;
    struct seen_pool {
        uint64_t id;
        int64_t queued;
    } pools[REMEMBERED_POOLS]; /* one that is forgotten only gets its name written again */
    size_t size;
    char buffer[BUFFER_SIZE];
} trace;

/* ---- Formatting ---- */

static void put_bytes(const char *bytes, size_t size) {
    memcpy(trace.buffer + trace.size, bytes, size);
    trace.size += size;
}

static inline void put(const char *text) { put_bytes(text, strlen(text)); }

static void put_digits(uint64_t number, size_t least) {
    char digits[20];
    size_t count = 0;
    for (; number > 0 || count < least; number /= 10)
        digits[sizeof digits - ++count] = (char)('0' + number % 10);
    put_bytes(digits + sizeof digits - count, count);
}

static void put_number(uint64_t number) { put_digits(number, 1); }

static void put_microseconds(nanos time) {
    put_number((uint64_t)(time / MICROSECONDS));
    put(".");
    put_digits((uint64_t)(time % MICROSECONDS), 3);
}

static void put_string(const char *text) {
    put("\"");
    for (size_t at = 0, size; text[at] && at < LONGEST_NAME; at += size ? size : 1) {
        unsigned char byte = (unsigned char)text[at];
        size = byte < 0x80 ? 1 : text_character_size(text + at);
        if (size == 0) {
            put("\\ufffd");
        } else if (byte < ' ' || byte == 0x7F || byte == '"' || byte == '\\') {
            put("\\u00");
            put_bytes((char[]){"01234567"[byte >> 4], "0123456789abcdef"[byte & 15]}, 2);
        } else {
            for (size_t i = 0; i < size; i++) trace.buffer[trace.size++] = text[at + i];
        }
    }
    put("\"");
}

/* ---- Writing ---- */

/* Returns 0 or an errno. */
static int write_all(const char *bytes, size_t size) {
    while (size > 0) {
        ssize_t count = write(trace.file, bytes, size);
        if (count >= 0) {
            bytes += count;
            size -= (size_t)count;
        } else if (errno == EAGAIN) {
            struct pollfd room = {.fd = trace.file, .events = POLLOUT};
            if (poll(&room, 1, trace.in_haste ? HASTY_MILLISECONDS : -1) == 0) return EAGAIN;
        } else if (errno != EINTR) {
            return errno;
        }
    }
    return 0;
}

/* A closed pipe or a limit on file size is to give an error, and not the signal that ends the process. */
static int write_without_signals(const char *bytes, size_t size) {
    sigset_t fatal, before;
    sigemptyset(&fatal);
    sigaddset(&fatal, SIGPIPE);
    sigaddset(&fatal, SIGXFSZ);
    pthread_sigmask(SIG_BLOCK, &fatal, &before);
    int error = write_all(bytes, size);
    if (error) sigtimedwait(&fatal, NULL, &(struct timespec){0});
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return error;
}

/* After a failure the trace is closed, and a regular file goes back to what it was. */
static void flush_locked(bool is_last) {
    size_t events = trace.size;
    if (is_last || trace.is_regular) put(ENDING);
    if (trace.is_regular) lseek(trace.file, trace.written, SEEK_SET);
    trace.error = write_without_signals(trace.buffer, trace.size);
    trace.size = 0;
    trace.is_open = !is_last && !trace.error;
    if (!trace.error) {
        trace.written += (off_t)events;
    } else if (trace.is_regular && trace.written > 0 && ftruncate(trace.file, trace.written) == 0) {
        lseek(trace.file, trace.written, SEEK_SET);
        write_without_signals(ENDING, ENDING_SIZE);
    }
}

static bool check(int error) {
    if (error) complain("cannot write the trace to '%s': %s", trace.path, strerror(error));
    return !error;
}

bool trace_open(const char *path) {
    struct stat about;
    trace.path = path;
    trace.origin = trace.written_at = luapool_now();
    trace.file = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOCTTY, 0666);
    if (trace.file < 0 || fstat(trace.file, &about) != 0) return check(errno);
    trace.is_regular = S_ISREG(about.st_mode);
    if (!trace.is_regular) fcntl(trace.file, F_SETFL, O_NONBLOCK);
    /* With one event in place, every other starts with a comma. */
    put("{\"displayTimeUnit\":\"ms\",\"traceEvents\":[\n"
        "{\"ph\":\"M\",\"pid\":0,\"tid\":0,\"name\":\"process_name\",\"args\":{\"name\":\"luapool\"}}");
    flush_locked(false);
    return check(trace.error);
}

bool trace_close(void) {
    lock_acquire(&trace.lock);
    if (trace.is_open) flush_locked(true);
    int error = trace.error;
    lock_release(&trace.lock);
    if (close(trace.file) != 0 && !error) error = errno;
    return check(error);
}

/* The lock may be held by the very thread that was interrupted. It is kept, since the process is ending. */
void trace_close_in_haste(void) {
    if (os_fork_generation != 0) return;
    for (int waited = 0; !lock_try(&trace.lock); waited++, poll(NULL, 0, 1))
        if (waited == HASTY_MILLISECONDS) return;
    trace.in_haste = true;
    if (trace.is_open) flush_locked(true);
}

/* ---- Events ---- */

static _Thread_local struct {
    pid_t thread;
    uint64_t pool_id; /* where its name was last written */
    int worker;
} track;

/* Up to the value of "name". */
static void begin_event(const char *phase, const luapool_task_event *event) {
    put(",\n{\"ph\":\"");
    put(phase);
    put("\",\"pid\":");
    put_number(event->pool_id);
    put(",\"tid\":");
    put_number((uint64_t)track.thread);
    put(",\"name\":");
}

static void put_pool_name(const luapool_task_event *event) {
    begin_event("M", event);
    put("\"process_name\",\"args\":{\"name\":");
    put_string(event->pool);
    put("}}");
}

/* A worker that runs a task as the caller keeps its own name. */
static void name_track(const luapool_task_event *event) {
    if (track.pool_id == event->pool_id && track.worker >= event->worker) return;
    track.pool_id = event->pool_id;
    track.worker = event->worker;
    begin_event("M", event);
    put("\"thread_name\",\"args\":{\"name\":\"");
    put(event->worker ? "worker " : "caller");
    if (event->worker) put_number((uint64_t)event->worker);
    put("\"}}");
}

static nanos since_origin(double time) { return (nanos)((time - trace.origin) * SECONDS); }

static void put_run(const luapool_task_event *event) {
    begin_event("X", event);
    put_string(event->task);
    put(",\"ts\":");
    put_microseconds(since_origin(event->start));
    put(",\"dur\":");
    put_microseconds(since_origin(event->end) - since_origin(event->start));
    put(",\"cat\":\"task\",\"args\":{\"status\":\"");
    put(task_status_names[event->status]);
    put("\"}}");
}

static void put_queue_depth(const luapool_task_event *event) {
    begin_event("C", event);
    put("\"queue depth\",\"ts\":");
    put_microseconds(since_origin(event->end));
    put(",\"args\":{\"queued\":");
    put_number((uint64_t)event->queued);
    put("}}");
}

static void add_run_locked(const luapool_task_event *event) {
    struct seen_pool *pool = &trace.pools[event->pool_id % REMEMBERED_POOLS];
    bool is_new = pool->id != event->pool_id;
    if (is_new) put_pool_name(event);
    name_track(event);
    put_run(event);
    if (is_new || pool->queued != event->queued) put_queue_depth(event);
    *pool = (struct seen_pool){event->pool_id, event->queued};
    if (trace.size < BUFFER_SIZE - LONGEST_RUN && event->end < trace.written_at + WRITE_EVERY_SECONDS) return;
    trace.written_at = event->end;
    flush_locked(false);
}

void trace_add_run(const luapool_task_event *event) {
    if (!track.thread) track.thread = gettid();
    lock_acquire(&trace.lock);
    if (trace.is_open) add_run_locked(event);
    lock_release(&trace.lock);
}
