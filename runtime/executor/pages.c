#include "executor/pages.h"

#include <stdlib.h>

enum { SPARE_PAGES = (1 << 20) / PAGE_SIZE };

void pages_init(struct pages *pages) {
    for (size_t i = 0; i < sizeof pages->open / sizeof *pages->open; i++) list_init(&pages->open[i]);
    list_init(&pages->spare);
    pages->count = pages->spare_count = 0;
}

bool pages_add(struct pages *pages, size_t size) {
    void *memory = pages->spare.previous;
    if (pages->spare_count > 0) {
        list_remove(memory);
        pages->spare_count--;
    } else if (posix_memalign(&memory, PAGE_SIZE, PAGE_BYTES) != 0) {
        return false;
    }
    struct page *page = memory;
    *page = (struct page){.fresh = (char *)(page + 1),
                          .block_size = (size + PAGES_GRAIN - 1) / PAGES_GRAIN * PAGES_GRAIN};
    list_append(pages_open(pages, size), &page->link);
    pages->count++;
    return true;
}

void pages_retire(struct pages *pages, struct page *page) {
    list_remove(&page->link);
    pages->count--;
    if (pages->spare_count >= SPARE_PAGES + pages->count) {
        free(page);
        return;
    }
    list_append(&pages->spare, &page->link);
    pages->spare_count++;
}

void pages_trim(struct pages *pages) {
    list_each(page, &pages->spare) free(page);
    list_init(&pages->spare);
    pages->spare_count = 0;
}
