#include "state/site.h"

#include <lualib.h>

#include "state/state.h"

static const char site_key;

static int l_close(lua_State *L) {
    struct site *site = lua_touserdata(L, 1);
    counted_release(site->environment);
    site->environment = NULL;
    site->closed = true;
    if (site->pins) release_owners(L, site->pins);
    snapshot_free(&site->snapshots[0]);
    snapshot_free(&site->snapshots[1]);
    return 0;
}

/* Registers the table on top, or a new one in place of any other value. */
static int pin_table(lua_State *L, const void **address) {
    if (!lua_istable(L, -1)) {
        lua_pop(L, 1);
        lua_newtable(L);
    }
    *address = lua_topointer(L, -1);
    return luaL_ref(L, LUA_REGISTRYINDEX);
}

struct site *site_of(lua_State *L) {
    luaL_checkstack(L, 8, NULL);
    if (lua_rawgetp(L, LUA_REGISTRYINDEX, &site_key) == LUA_TNIL) {
        lua_pop(L, 1);
        struct transfer *transfer = transfer_of(L);
        struct site *site = lua_newuserdatauv(L, sizeof *site, 0);
        *site = (struct site){.transfer = transfer, .state = state_of(L)};
        set_finalizer(L, l_close);
        site->anchors = register_table(L, NULL);
        site->pins = register_table(L, NULL);
        site->locals = register_table(L, "k");
        site->inherited = register_table(L, "k");
        push_registered(L, transfer->loaded);
        raw_field(L, -1, LUA_LOADLIBNAME);
        site->package = pin_table(L, &site->package_table);
        luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_PRELOAD_TABLE);
        site->preload = pin_table(L, &site->preload_table);
        lua_copy(L, -2, -1);
        lua_rawsetp(L, LUA_REGISTRYINDEX, &site_key);
    }
    struct site *site = lua_touserdata(L, -1);
    lua_pop(L, 1);
    return site;
}

void site_prune_pins(lua_State *L, struct site *site) {
    push_registered(L, site->pins);
    lua_Integer kept = 0;
    for (lua_Integer i = 1, count = (lua_Integer)lua_rawlen(L, -1); i <= count; i++) {
        lua_rawgeti(L, -1, i);
        lua_pushnil(L);
        lua_rawseti(L, -3, i);
        struct counted *pin = *(void **)lua_touserdata(L, -1);
        if (pin && atomic_load(&pin->references) > 1) {
            lua_rawseti(L, -2, ++kept);
            continue;
        }
        lua_pushnil(L);
        lua_setiuservalue(L, -2, 1); /* the string need not wait for its owner's finalizer */
        lua_pop(L, 1);
    }
    site->pins_after_pruning = (size_t)kept;
    lua_pop(L, 1);
}

void *site_pin(lua_State *L, int index) {
    struct site *site = site_of(L);
    if (site->closed) return NULL;
    push_registered(L, site->pins);
    if (lua_rawlen(L, -1) > 2 * site->pins_after_pruning) site_prune_pins(L, site);
    void **owner = push_owner(L);
    *owner = counted_new(sizeof(struct counted), free);
    lua_pushvalue(L, index);
    lua_setiuservalue(L, -2, 1);
    lua_rawseti(L, -2, (lua_Integer)lua_rawlen(L, -2) + 1);
    lua_pop(L, 1);
    return counted_retain(*owner);
}
