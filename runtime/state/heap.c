#include "state/heap.h"

#include "layout/layout.h"
#include "transfer/message.h"

enum {
    PAGE_SIZE = 16 * 1024,
    PAGE_BYTES = PAGE_SIZE - 16, /* leaves room for malloc's header, so that aligned pages lie side by side */
    SPARE_PAGES = 64,
    SMALLEST_COUNTED = 32 * 1024, /* a block this large starts with a struct counted */
};

/* Aligned so that the nodes of tables are too, which the reset compares as vectors. */
struct page {
    _Alignas(OS_CACHE_LINE) struct link link; /* in no list while the page is full */
    void *free;                               /* each free block points to the next */
    char *fresh;                              /* the blocks from here on have never been used */
    size_t used;
    size_t block_size;
};

_Static_assert(sizeof(struct page) % HEAP_GRAIN == 0 && sizeof(struct counted) % HEAP_GRAIN == 0,
               "alignment");

void heap_init(struct heap *heap, const luapool_host *host) {
    *heap = (struct heap){.limit = SIZE_MAX, .host = host};
    /* AddressSanitizer checks only the blocks that it hands out itself. */
    if (!host->allocate && !OS_ADDRESS_SANITIZER)
        heap->smallest_unpaged = (size_t)HEAP_GRAIN * HEAP_CLASSES + 1;
    for (int i = 0; i < HEAP_CLASSES; i++) list_init(&heap->pages[i]);
    list_init(&heap->spare);
}

/* ---- Pages ---- */

static struct link *pages_for(struct heap *heap, size_t size) {
    return &heap->pages[(size - 1) / HEAP_GRAIN];
}

static bool add_page(struct heap *heap, size_t size) {
    void *memory = heap->spare.previous;
    if (heap->spare_count > 0) {
        list_remove(memory);
        heap->spare_count--;
    } else if (posix_memalign(&memory, PAGE_SIZE, PAGE_BYTES) != 0) {
        return false;
    }
    struct page *page = memory;
    *page = (struct page){.fresh = (char *)(page + 1),
                          .block_size = (size + HEAP_GRAIN - 1) / HEAP_GRAIN * HEAP_GRAIN};
    list_append(pages_for(heap, size), &page->link);
    heap->page_count++;
    return true;
}

static inline void *take_block(struct heap *heap, size_t size) {
    struct link *pages = pages_for(heap, size);
    if (unlikely(list_empty(pages)) && !add_page(heap, size)) return NULL;
    struct page *page = container_of(pages->next, struct page, link);
    void *block = page->free;
    if (block) {
        page->free = *(void **)block;
    } else {
        block = page->fresh;
        page->fresh += page->block_size;
    }
    page->used++;
    if (unlikely(!page->free && page->fresh + page->block_size > (char *)page + PAGE_BYTES))
        list_remove(&page->link);
    return block;
}

static void retire_page(struct heap *heap, struct page *page) {
    list_remove(&page->link);
    heap->page_count--;
    if (heap->spare_count >= SPARE_PAGES + heap->page_count) {
        free(page);
        return;
    }
    list_append(&heap->spare, &page->link);
    heap->spare_count++;
}

static inline void return_block(struct heap *heap, void *block, size_t size) {
    struct page *page = (struct page *)(void *)((char *)block - (uintptr_t)block % PAGE_SIZE);
    *(void **)block = page->free;
    page->free = block;
    if (unlikely(--page->used == 0))
        retire_page(heap, page);
    else if (unlikely(list_empty(&page->link)))
        list_append(pages_for(heap, size), &page->link);
}

void heap_trim(struct heap *heap) {
    list_each(page, &heap->spare) free(page);
    list_init(&heap->spare);
    heap->spare_count = 0;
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
        moved = to == BLOCK_PAGED   ? take_block(heap, size)
                : to == BLOCK_PLAIN ? malloc(size)
                                    : resize_counted(NULL, size);
        if (!moved || !block) return moved;
        memcpy(moved, block, old_size < size ? old_size : size);
    }
    if (from == BLOCK_PAGED) return_block(heap, block, old_size);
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
            return_block(heap, block, old_size);
            return NULL;
        }
    } else if (!block && size < heap->smallest_unpaged && old_size != LUA_TUSERDATA &&
               heap->used + size <= heap->limit) {
        block = take_block(heap, size);
        if (likely(block)) heap->used += size;
        return block;
    }
    return allocate_slowly(heap, block, old_size, size);
}
