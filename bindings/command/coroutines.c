/* A hook belongs to one coroutine, and Lua does not say which one is running, so Ctrl-C hooks them all. They
 * are listed by the allocator, which leaves the coroutine library as it is and also finds those that a C
 * scheduler makes.
 *
 * Lua says what a block is for when it asks for it, but gives only its size when it frees it. So every block
 * of a coroutine's size is followed by a link, which is in the list only if the block is a coroutine. The
 * few blocks that a state has before it is tracked are of other sizes. */
#include <signal.h>

#include "command.h"

static lua_State *volatile main_thread;
static struct link coroutines = {&coroutines, &coroutines};
static size_t coroutine_size = SIZE_MAX; /* until the first is made */

/* A signal that finds the list changing leaves its hook in `postponed`. */
static volatile sig_atomic_t changing;
static volatile lua_Hook postponed;

OS_SIGNAL_SAFE lua_State *coroutines_main(void) { return main_thread; }

/* The module's waits look for just this mask and count. */
OS_SIGNAL_SAFE static void set_hook(lua_State *L, lua_Hook hook) {
    lua_sethook(L, hook, LUA_MASKCALL | LUA_MASKRET | LUA_MASKCOUNT, 1);
}

OS_SIGNAL_SAFE void coroutines_hook_all(lua_Hook hook) {
    postponed = changing ? hook : NULL;
    if (changing || !main_thread) return;
    set_hook(main_thread, hook);
    list_each(link, &coroutines) set_hook((void *)((char *)link - coroutine_size + LUA_EXTRASPACE), hook);
}

static void set_listed(struct link *link, bool listed) {
    changing = true;
    atomic_signal_fence(memory_order_seq_cst);
    listed ? list_append(&coroutines, link) : list_remove(link);
    atomic_signal_fence(memory_order_seq_cst);
    changing = false;
    if (postponed) coroutines_hook_all(postponed);
}

static struct link *link_after(void *block) { return (void *)((char *)block + coroutine_size); }

static void *allocate_coroutine(size_t size) {
    coroutine_size = size;
    void *block = calloc(1, size + sizeof(struct link)); /* zeroed, it can be hooked before Lua fills it */
    if (block) set_listed(link_after(block), true);
    return block;
}

static void *allocate(void *main_block, void *block, size_t old_size, size_t size) {
    if (size == 0) {
        if (unlikely(block == main_block)) main_thread = NULL;
        if (unlikely(old_size == coroutine_size) && block) set_listed(link_after(block), false);
        free(block);
        return NULL;
    }
    if (unlikely(old_size == LUA_TTHREAD) && !block) return allocate_coroutine(size);
    if (likely(size != coroutine_size)) return realloc(block, size);
    block = realloc(block, size + sizeof(struct link));
    if (block) list_init(link_after(block));
    return block;
}

void coroutines_track(lua_State *L) {
    lua_setallocf(L, allocate, lua_getextraspace(L));
    lua_newthread(L); /* shows the size */
    lua_pop(L, 1);
    main_thread = L;
}
