/* Small blocks with no header, cut from pages that each hold one size. For one thread at a time.
 * A block whose size is a multiple of a cache line starts on one. */
#ifndef LUAPOOL_PAGES_H
#define LUAPOOL_PAGES_H

#include "executor/list.h"
#include "os/os.h"

enum {
    PAGE_SIZE = 4096,
    PAGE_BYTES = PAGE_SIZE - 16, /* leaves room for malloc's header, so that aligned pages lie side by side */
    PAGES_GRAIN = 16,
    /* AddressSanitizer checks only the blocks that it hands out itself. */
    PAGES_LARGEST = OS_ADDRESS_SANITIZER ? 0 : 1536,
};

struct page {
    _Alignas(OS_CACHE_LINE) struct link link; /* in no list while the page is full */
    void *free;                               /* each free block points to the next */
    char *fresh;                              /* the blocks from here on have never been used */
    size_t used;
    size_t block_size;
};

struct pages {
    struct link open[PAGES_LARGEST / PAGES_GRAIN + 1]; /* those with a free block, the current one first */
    struct link spare;
    size_t count, spare_count;
};

void pages_init(struct pages *pages);
/* Gives the empty pages back. Once every block has been returned, that is all of them. */
void pages_trim(struct pages *pages);

/* For the two below. */
bool pages_add(struct pages *pages, size_t size);
void pages_retire(struct pages *pages, struct page *page);
static inline struct link *pages_open(struct pages *pages, size_t size) {
    return &pages->open[(size - 1) / PAGES_GRAIN];
}

/* `size` is from 1 to PAGES_LARGEST. NULL if out of memory. */
static inline void *pages_take(struct pages *pages, size_t size) {
    struct link *open = pages_open(pages, size);
    if (unlikely(list_empty(open)) && !pages_add(pages, size)) return NULL;
    struct page *page = container_of(open->next, struct page, link);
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

static inline void pages_return(struct pages *pages, void *block, size_t size) {
    struct page *page = (struct page *)(void *)((char *)block - (uintptr_t)block % PAGE_SIZE);
    *(void **)block = page->free;
    page->free = block;
    if (unlikely(--page->used == 0))
        pages_retire(pages, page);
    else if (unlikely(list_empty(&page->link)))
        list_append(pages_open(pages, size), &page->link);
}

/* The block that pages_take would give now, or NULL. */
static inline const void *pages_next(struct pages *pages, size_t size) {
    const struct link *open = pages_open(pages, size);
    if (list_empty(open)) return NULL;
    const struct page *page = container_of(open->next, struct page, link);
    return page->free ? page->free : page->fresh;
}

#endif
