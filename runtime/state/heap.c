#include "state/heap.h"

#include "layout/layout.h"
#include "transfer/message.h"

enum { SMALLEST_COUNTED = 32 * 1024 }; /* a block this large starts with a struct counted */

_Static_assert(sizeof(struct counted) % PAGES_GRAIN == 0, "alignment");

void heap_init(struct heap *heap, const luapool_host *host) {
    *heap = (struct heap){.limit = SIZE_MAX, .host = host};
    if (!host->allocate && PAGES_LARGEST > 0) heap->smallest_unpaged = PAGES_LARGEST + 1;
    pages_init(&heap->pages);
}

/* ---- Blocks of every size ---- */

enum block_kind { BLOCK_PAGED, BLOCK_PLAIN, BLOCK_COUNTED };

static enum block_kind kind_of(const struct heap *heap, size_t size) {
    return size < heap->smallest_unpaged ? BLOCK_PAGED
           : size < SMALLEST_COUNTED     ? BLOCK_PLAIN
                                         : BLOCK_COUNTED;
}

static void *resize_counted(void *block, size_t size) {
    struct counted *counted = realloc(block ? (struct counted *)block - 1 : NULL, sizeof *counted + size);
    if (!counted) return NULL;
    *counted = (struct counted){1, free};
    return counted + 1;
}

static void *resize(struct heap *heap, void *block, size_t old_size, size_t size) {
    if (heap->host->allocate) return heap->host->allocate(heap->host->data, block, old_size, size);
    enum block_kind from = kind_of(heap, old_size), to = kind_of(heap, size);
    if (block && size && from == to && to != BLOCK_PAGED)
        return (to == BLOCK_PLAIN ? realloc : resize_counted)(block, size);
    void *moved = NULL;
    if (size) {
        moved = to == BLOCK_PAGED   ? pages_take(&heap->pages, size)
                : to == BLOCK_PLAIN ? malloc(size)
                                    : resize_counted(NULL, size);
        if (!moved || !block) return moved;
        memcpy(moved, block, old_size < size ? old_size : size);
    }
    if (from == BLOCK_PAGED) pages_return(&heap->pages, block, old_size);
    if (from == BLOCK_PLAIN) free(block);
    if (from == BLOCK_COUNTED) counted_release((struct counted *)block - 1);
    return moved;
}

void *heap_borrow(const struct heap *heap, const char *string, size_t size) {
    struct counted *block = layout_string_block(string);
    return block && !heap->host->allocate && size >= SMALLEST_COUNTED ? counted_retain(block - 1) : NULL;
}

/* ---- Finalizers ---- */

/* One that has no metatable may yet get one, unless this is the `final` look. */
static void judge_last_userdata(struct heap *heap, bool final) {
    const void *metatable = NULL;
    if (!heap->last_userdata) return;
    bool known = layout_userdata_metatable(heap->last_userdata, &metatable);
    bool harmless =
        known && (metatable ? metatable == heap->harmless[0] || metatable == heap->harmless[1] : final);
    heap->made_finalizable |= !harmless;
    heap->last_userdata = NULL;
}

bool heap_made_finalizable(struct heap *heap) {
    if (unlikely(heap->last_userdata)) judge_last_userdata(heap, true);
    return heap->made_finalizable;
}

__attribute__((noinline)) static void *allocate_slowly(struct heap *heap, void *block, size_t old_size,
                                                       size_t size) {
    bool is_userdata = !block && old_size == LUA_TUSERDATA;
    if (!block) old_size = 0;
    if (!block && size == 0) return NULL;
    if (size > old_size && (heap->used > heap->limit || size - old_size > heap->limit - heap->used)) {
        heap->refused = true;
        return NULL;
    }
    if (is_userdata) judge_last_userdata(heap, false);
    if (block && block == heap->last_userdata) heap->last_userdata = NULL;
    void *moved = resize(heap, block, old_size, size);
    if (moved || size == 0) heap->used += size - old_size;
    if (is_userdata) heap->last_userdata = moved;
    return moved;
}

void *heap_allocate(void *context, void *block, size_t old_size, size_t size) {
    struct heap *heap = context;
    if (size == 0) {
        if (!block) return NULL;
        if (old_size < heap->smallest_unpaged && block != heap->last_userdata) {
            heap->used -= old_size;
            pages_return(&heap->pages, block, old_size);
            return NULL;
        }
    } else if (!block && size < heap->smallest_unpaged && old_size != LUA_TUSERDATA &&
               heap->used + size <= heap->limit) {
        block = pages_take(&heap->pages, size);
        if (likely(block)) heap->used += size;
        return block;
    }
    return allocate_slowly(heap, block, old_size, size);
}
