/* Every default and every rule about options, for scripts and hosts alike. */
#include <inttypes.h>

#include "host/host.h"

enum {
    DEFAULT_QUEUE = 10000,
    DEFAULT_QUEUE_BYTES = 256 << 20,
    DEFAULT_KEEP_ALIVE = 60,
    SMALLEST_STACK = 16 << 10,
    SAFE_STACK = (RUNNER_STACK / (1 << 20) + 1) << 20,
    LARGEST_STACK = 1 << 30,
    SMALLEST_MEMORY_LIMIT = 64 << 10,
    LONGEST_NAME = 1024,
};

void luapool_options_init(luapool_options *options) {
    if (!options) return;
    *options = (luapool_options){.sizing = LUAPOOL_SIZING_UNSET,
                                 .queue_bytes = DEFAULT_QUEUE_BYTES,
                                 .grow = LUAPOOL_GROW_UNSET,
                                 .time_limit = LUAPOOL_UNSET,
                                 .host.libraries = LUAPOOL_LIB_ALL};
}

void luapool_task_options_init(luapool_task_options *options) {
    if (!options) return;
    *options = (luapool_task_options){.time_limit = LUAPOOL_UNSET,
                                      .start_within = LUAPOOL_UNSET,
                                      .every = LUAPOOL_UNSET,
                                      .between = LUAPOOL_UNSET};
}

#define REQUIRE(condition, ...)                                                                              \
    do {                                                                                                     \
        if (!(condition)) return fail_with(LUAPOOL_INVALID, __VA_ARGS__);                                    \
    } while (0)

static bool is_unset_or_positive(double seconds) { return seconds == LUAPOOL_UNSET || seconds > 0; }

static luapool_status apply_sizing(struct sizing *sizing, const void *context) {
    const luapool_sizing *changes = context;
    REQUIRE(changes->keep_alive == LUAPOOL_UNSET || changes->keep_alive >= 0,
            "option 'keep_alive' must be 0 or more");
    if (changes->core != LUAPOOL_UNSET) sizing->core = changes->core;
    if (changes->max != LUAPOOL_UNSET) sizing->max = changes->max;
    if (changes->keep_alive != LUAPOOL_UNSET) sizing->keep_alive = nanos_from_seconds(changes->keep_alive);
    if (changes->core_timeout != LUAPOOL_UNSET) sizing->core_timeout = changes->core_timeout;
    if (changes->queue != LUAPOOL_UNSET) sizing->queue = changes->queue;
    if (changes->on_full != LUAPOOL_POLICY_UNSET) sizing->on_full = changes->on_full;
    REQUIRE(changes->max != LUAPOOL_UNSET || sizing->max >= 1 || sizing->core < 0,
            "option 'core' is 0, so option 'max' must be given, and at least 1");
    REQUIRE(changes->core == LUAPOOL_UNSET || (sizing->core >= 0 && sizing->core <= POOL_MAX_WORKERS),
            "option 'core' must be from 0 to %d, not %d", POOL_MAX_WORKERS, sizing->core);
    REQUIRE(sizing->max >= 1 && sizing->max <= POOL_MAX_WORKERS, "option 'max' must be from 1 to %d, not %d",
            POOL_MAX_WORKERS, sizing->max);
    REQUIRE(sizing->core <= sizing->max, "option 'core' (%d) must not be above option 'max' (%d)",
            sizing->core, sizing->max);
    REQUIRE(!sizing->core_timeout || sizing->keep_alive > 0,
            "option 'core_timeout' needs a 'keep_alive' above 0");
    REQUIRE(sizing->queue >= 0, "option 'queue' must be 0 or more, not %" PRId64, sizing->queue);
    REQUIRE(sizing->on_full >= 0 && sizing->on_full <= LUAPOOL_DISCARD_OLDEST,
            "option 'on_full' is not a policy");
    return LUAPOOL_OK;
}

luapool_status luapool_pool_configure(luapool_pool *pool, const luapool_sizing *changes) {
    luapool_status status = pool_check(pool);
    if (status != LUAPOOL_OK) return status;
    REQUIRE(changes, "the changes are NULL");
    REQUIRE(!pool->fixed_size || (changes->core == LUAPOOL_UNSET && changes->max == LUAPOOL_UNSET),
            "options 'core' and 'max' cannot be changed: a single pool is not resizable");
    status = pool_configure(&pool->pool, apply_sizing, changes);
    if (status == LUAPOOL_OK && changes->on_full != LUAPOOL_POLICY_UNSET) pool->custom_policy = false;
    return status;
}

static luapool_status check_options(const luapool_options *options) {
    REQUIRE(!options->name || strnlen(options->name, LONGEST_NAME + 1) <= LONGEST_NAME,
            "option 'name' must be at most %d bytes long", LONGEST_NAME);
    REQUIRE(options->queue_bytes > 0, "option 'queue_bytes' must be above 0");
    REQUIRE(options->grow >= LUAPOOL_GROW_UNSET && options->grow <= LUAPOOL_GROW_EAGER,
            "option 'grow' is not valid");
    REQUIRE((unsigned)options->reset <= LUAPOOL_RESET_NONE, "option 'reset' is not valid");
    REQUIRE(is_unset_or_positive(options->time_limit), "option 'time_limit' must be above 0");
    REQUIRE(options->memory_limit == 0 || options->memory_limit >= SMALLEST_MEMORY_LIMIT,
            "option 'memory_limit' must be at least %d bytes", SMALLEST_MEMORY_LIMIT);
    REQUIRE(options->max_tasks >= 0, "option 'max_tasks' must be at least 1");
    REQUIRE(options->stack_size == 0 ||
                (options->stack_size >= SMALLEST_STACK && options->stack_size <= LARGEST_STACK),
            "option 'stack_size' must be from %d to %d bytes", SMALLEST_STACK, LARGEST_STACK);
    REQUIRE(options->nice >= -20 && options->nice <= 19, "option 'nice' must be from -20 to 19");
    return LUAPOOL_OK;
}

luapool_status options_resolve(const luapool_options *options, struct settings *settings,
                               struct sizing *sizing) {
    const luapool_sizing *given = &options->sizing;
    int cpus = os_cpus();
    int size = given->max != LUAPOOL_UNSET ? given->max : given->core != LUAPOOL_UNSET ? given->core : cpus;
    *sizing = (struct sizing){size, size, DEFAULT_KEEP_ALIVE * SECONDS, false, DEFAULT_QUEUE, LUAPOOL_BLOCK};
    luapool_status status = apply_sizing(sizing, given);
    if (status == LUAPOOL_OK) status = check_options(options);
    if (status != LUAPOOL_OK) return status;
    bool finite_queue = given->queue != LUAPOOL_UNSET && given->queue != LUAPOOL_UNBOUNDED;
    *settings = (struct settings){
        .queue_bytes = (size_t)options->queue_bytes,
        .stack_size = (size_t)(options->stack_size && options->stack_size < SAFE_STACK ? SAFE_STACK
                                                                                       : options->stack_size),
        .eager = options->grow == LUAPOOL_GROW_UNSET ? !finite_queue : options->grow == LUAPOOL_GROW_EAGER,
        .time_limit = options->time_limit > 0 ? nanos_from_seconds(options->time_limit) : NANOS_NEVER,
        .signal = os_signal_claim(options->host.signal, state_on_signal),
        .cpus = cpus};
    REQUIRE(settings->signal != 0, "signal %d cannot be handled", options->host.signal);
    return LUAPOOL_OK;
}

luapool_status task_options_check(const luapool_task_options *options) {
    REQUIRE(!options->name || strnlen(options->name, LONGEST_NAME + 1) <= LONGEST_NAME,
            "option 'name' must be at most %d bytes long", LONGEST_NAME);
    REQUIRE(is_unset_or_positive(options->time_limit), "option 'time_limit' must be above 0");
    REQUIRE(is_unset_or_positive(options->start_within), "option 'start_within' must be above 0");
    REQUIRE(is_unset_or_positive(options->every), "option 'every' must be above 0");
    REQUIRE(is_unset_or_positive(options->between), "option 'between' must be above 0");
    REQUIRE(options->every < 0 || options->between < 0, "options 'every' and 'between' cannot both be given");
    REQUIRE(!isnan(options->delay), "option 'delay' is NaN");
    return LUAPOOL_OK;
}
