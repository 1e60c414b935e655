/* An intrusive, circular, doubly linked list. A link that is in no list points to itself. */
#ifndef LUAPOOL_LIST_H
#define LUAPOOL_LIST_H

#include <stdbool.h>
#include <stddef.h>

struct link {
    struct link *next, *previous;
};

#define container_of(pointer, type, member) ((type *)(void *)((char *)(pointer)-offsetof(type, member)))

/* The body may remove `item`, and no other link. */
#define list_each(item, list)                                                                                \
    for (struct link *item = (list)->next, *item##_next = item->next; item != (list);                        \
         item = item##_next, item##_next = item->next)

static inline void list_init(struct link *list) { list->next = list->previous = list; }

static inline bool list_empty(const struct link *list) { return list->next == list; }

static inline void list_append(struct link *list, struct link *item) {
    item->next = list;
    item->previous = list->previous;
    list->previous->next = item;
    list->previous = item;
}

static inline void list_remove(struct link *item) {
    item->previous->next = item->next;
    item->next->previous = item->previous;
    list_init(item);
}

#endif
