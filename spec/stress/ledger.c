#include "ledger.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "luapool.h"

enum { MOST_TICKETS = 1 << 19 };

/* Each of these may happen to a ticket at most once. */
enum event { RAN, WON_CANCEL, WAS_UNSTARTED, WAS_WATCHED, CALLED_BACK, EVENT_COUNT };
static const char *const event_names[] = {"ran", "won_cancel", "unstarted", "watched", "called_back"};
static const char *const status_names[] = {"queued",    "running",  "done",    "failed",
                                           "cancelled", "rejected", "expired", NULL};

/* Relaxed throughout: the ledger must not give ThreadSanitizer an order that the pool lacks. */
struct entry {
    atomic_uchar events;
    atomic_uchar status; /* the first final status that anybody saw, or 0 */
};

static struct entry entries[MOST_TICKETS];
static atomic_long issued, rounds;

long ledger_rounds(void) { return rounds; }

_Noreturn void ledger_fail(const char *problem) {
    fprintf(stderr, "stress failed in round %ld: %s\n", rounds + 1, problem);
    abort();
}

static void expect(bool holds, const struct entry *entry, const char *problem) {
    if (holds) return;
    char text[200];
    snprintf(text, sizeof text, "ticket %td (%s, events 0x%x): %s", entry - entries,
             status_names[entry->status], entry->events, problem);
    ledger_fail(text);
}

static void note_event(struct entry *entry, enum event event) {
    unsigned earlier = atomic_fetch_or_explicit(&entry->events, 1U << event, memory_order_relaxed);
    if (earlier & 1U << event) fprintf(stderr, "the event is '%s'\n", event_names[event]);
    expect(!(earlier & 1U << event), entry, "an event happened twice");
}

static void note_status(struct entry *entry, int status) {
    expect(status >= LUAPOOL_DONE, entry, "its future was said to have settled, and has not");
    unsigned earlier = atomic_exchange_explicit(&entry->status, (unsigned char)status, memory_order_relaxed);
    expect(!earlier || earlier == (unsigned)status, entry, "its future had another final status before");
}

static struct entry *check_entry(lua_State *L, int index) {
    lua_Integer ticket = lua_tointeger(L, index);
    if (!lua_isinteger(L, index) || ticket < 0 || ticket >= MOST_TICKETS) ledger_fail("that is no ticket");
    return &entries[ticket];
}

/* issue([count]) -> the first of `count` new tickets */
static int l_issue(lua_State *L) {
    lua_pushinteger(L, atomic_fetch_add_explicit(&issued, luaL_optinteger(L, 1, 1), memory_order_relaxed));
    return 1;
}

/* has_room() -> whether a driver may take another step */
static int l_has_room(lua_State *L) {
    return lua_pushboolean(L, atomic_load_explicit(&issued, memory_order_relaxed) < MOST_TICKETS / 2), 1;
}

/* ran(ticket), and so on for each event -> ticket */
static int l_event(lua_State *L) {
    note_event(check_entry(L, 1), (enum event)lua_tointeger(L, lua_upvalueindex(1)));
    return lua_settop(L, 1), 1;
}

/* settled(ticket, status) */
static int l_settled(lua_State *L) {
    return note_status(check_entry(L, 1), luaL_checkoption(L, 2, NULL, status_names)), 0;
}

static int l_fail(lua_State *L) { ledger_fail(luaL_tolstring(L, 1, NULL)); }

static void on_done(luapool_future *future, void *entry) {
    note_status(entry, (int)luapool_future_status(future));
    note_event(entry, CALLED_BACK);
}

/* submit_from_c(pool, fn, ticket): with a callback on whichever thread settles the future. */
static int l_submit_from_c(lua_State *L) {
    struct entry *entry = check_entry(L, 3);
    luapool_future *future;
    luapool_status status = luapool_pool_submit_lua(luapool_pool_from(L, 1), L, 1, NULL, &future);
    if (status == LUAPOOL_FULL || status == LUAPOOL_CLOSED) return note_status(entry, LUAPOOL_REJECTED), 0;
    if (status != LUAPOOL_OK || luapool_future_on_done(future, on_done, entry) != LUAPOOL_OK)
        ledger_fail(luapool_last_error());
    note_event(entry, WAS_WATCHED);
    luapool_future_release(future);
    return 0;
}

/* owes_callbacks() -> whether some callback has yet to run */
static int l_owes_callbacks(lua_State *L) {
    bool owes = false;
    for (long i = 0, count = issued; i < count && !owes; i++)
        owes = (entries[i].events >> WAS_WATCHED & 1) != (entries[i].events >> CALLED_BACK & 1);
    return lua_pushboolean(L, owes), 1;
}

static void audit_entry(const struct entry *entry) {
    unsigned events = entry->events, status = entry->status;
    bool ran = events & 1U << RAN;
    expect(ran || status != LUAPOOL_DONE, entry, "it is done, and never ran");
    expect(!ran || status != LUAPOOL_REJECTED, entry, "it was rejected, and ran");
    expect(!ran || !(events & 1U << WAS_UNSTARTED), entry, "it was said not to have started, and ran");
    expect(!(events & 1U << WON_CANCEL) || !status || status == LUAPOOL_CANCELLED, entry,
           "cancel gave true, and it ended in another way");
}

/* audit() -> the number of tickets by status; under "queued" are those whose end nobody saw. Ends the round.
 */
static int l_audit(lua_State *L) {
    lua_Integer counts[LUAPOOL_EXPIRED + 1] = {0};
    for (long i = 0, count = atomic_exchange(&issued, 0); i < count; i++) {
        audit_entry(&entries[i]);
        counts[entries[i].status]++;
    }
    memset(entries, 0, sizeof entries); /* all of it, so that it is resident from the first round */
    rounds++;
    lua_newtable(L);
    for (int i = 0; status_names[i]; i++) {
        lua_pushinteger(L, counts[i]);
        lua_setfield(L, -2, status_names[i]);
    }
    return 1;
}

int ledger_open(lua_State *L) {
    static const luaL_Reg functions[] = {{"issue", l_issue},
                                         {"has_room", l_has_room},
                                         {"settled", l_settled},
                                         {"fail", l_fail},
                                         {"submit_from_c", l_submit_from_c},
                                         {"owes_callbacks", l_owes_callbacks},
                                         {"audit", l_audit},
                                         {NULL, NULL}};
    luaL_newlib(L, functions);
    for (int event = 0; event < EVENT_COUNT; event++) {
        lua_pushinteger(L, event);
        lua_pushcclosure(L, l_event, 1);
        lua_setfield(L, -2, event_names[event]);
    }
    return 1;
}
