/* The script's state, and the code that runs in it. Each run_ function reports an error and returns false. */
#include <lualib.h>

#include "command.h"

static int l_describe_error(lua_State *L) {
    if (!lua_isstring(L, 1)) {
        if (luaL_callmeta(L, 1, "__tostring") && lua_type(L, -1) == LUA_TSTRING) return 1;
        lua_pushfstring(L, "(error object is a %s value)", luaL_typename(L, 1));
        lua_replace(L, 1);
    }
    luaL_traceback(L, L, lua_tostring(L, 1), 1);
    return 1;
}

bool script_is_failing(lua_State *L, lua_Debug *event) {
    lua_getinfo(L, "f", event);
    bool is_failing = lua_tocfunction(L, -1) == l_describe_error;
    return lua_pop(L, 1), is_failing;
}

static bool succeeded(lua_State *L, int status) {
    if (status == LUA_OK) return true;
    complain("%s", lua_type(L, -1) == LUA_TSTRING ? lua_tostring(L, -1) : "(an error with no message)");
    lua_pop(L, 1);
    return false;
}

/* ---- Running code ---- */

enum { HANDLER = 2 }; /* where l_run_all keeps l_describe_error */

static bool run_loaded(lua_State *L, int load_status) {
    return succeeded(L, load_status) && succeeded(L, lua_pcall(L, 0, 0, HANDLER));
}

static bool run_text(lua_State *L, const char *text, const char *name) {
    return run_loaded(L, luaL_loadbuffer(L, text, strlen(text), name));
}

static bool run_init(lua_State *L) {
    static const char *const chunk_names[] = {"=LUA_INIT" LUA_VERSUFFIX, "=LUA_INIT"};
    for (int i = 0; i < 2; i++) {
        const char *text = getenv(chunk_names[i] + 1);
        if (!text) continue;
        return *text == '@' ? run_loaded(L, luaL_loadfile(L, text + 1)) : run_text(L, text, chunk_names[i]);
    }
    return true;
}

/* `text` is "module" or "global=module". */
static bool run_require(lua_State *L, const char *text) {
    size_t length = strcspn(text, "=");
    const char *global = lua_pushlstring(L, text, length);
    lua_getglobal(L, "require");
    lua_pushstring(L, text[length] ? text + length + 1 : text);
    if (!succeeded(L, lua_pcall(L, 1, 1, HANDLER))) return false;
    lua_setglobal(L, global);
    lua_pop(L, 1);
    return true;
}

static bool run_step(lua_State *L, const struct step *step) {
    if (step->letter == 'e') return run_text(L, step->text, "=(command line)");
    if (step->letter == 'l') return run_require(L, step->text);
    lua_warning(L, "@on", false);
    return true;
}

/* Its `...` comes from the global `arg`, which earlier code may have changed. */
static bool run_script(lua_State *L, const struct arguments *arguments) {
    int status = luaL_loadfile(L, arguments->reads_stdin ? NULL : arguments->words[arguments->script]);
    if (status != LUA_OK || !arguments->script) return run_loaded(L, status);
    if (lua_getglobal(L, "arg") != LUA_TTABLE) luaL_error(L, "'arg' is not a table");
    int table = lua_gettop(L), count = (int)lua_rawlen(L, table);
    luaL_checkstack(L, count, "too many arguments for the script");
    for (int i = 1; i <= count; i++) lua_rawgeti(L, table, i);
    lua_remove(L, table);
    return succeeded(L, lua_pcall(L, count, 0, HANDLER));
}

/* ---- The state ---- */

/* The stock os.execute has the process ignore Ctrl-C meanwhile, so take a worker's. io.popen stays. */
static void replace_execute(lua_State *L) {
    lua_getglobal(L, LUA_IOLIBNAME);
    lua_getfield(L, -1, "popen");
    process_open(L);
    lua_setfield(L, -2, "popen");
    lua_pop(L, 1);
}

static void prepare(lua_State *L, const struct arguments *arguments) {
    coroutines_track(L);
    if (arguments->ignores_environment) {
        lua_pushboolean(L, true);
        lua_setfield(L, LUA_REGISTRYINDEX, "LUA_NOENV");
    }
    luaL_openlibs(L);
    replace_execute(L);
    luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_PRELOAD_TABLE);
    lua_pushcfunction(L, luaopen_luapool);
    lua_setfield(L, -2, "luapool");
    lua_pop(L, 1);
    luapool_set_defaults(L, &arguments->defaults);
    lua_newtable(L);
    for (int i = 0; i < arguments->word_count; i++) {
        lua_pushstring(L, arguments->words[i]);
        lua_rawseti(L, -2, i - arguments->script);
    }
    lua_setglobal(L, "arg");
    lua_gc(L, LUA_GCGEN, 0, 0);
}

/* (arguments) -> whether all went well */
static int l_run_all(lua_State *L) {
    const struct arguments *arguments = lua_touserdata(L, 1);
    lua_pushcfunction(L, l_describe_error);
    prepare(L, arguments);
    bool ok = !signals_interrupted() && (arguments->ignores_environment || run_init(L));
    for (int i = 0; ok && i < arguments->step_count; i++) ok = run_step(L, &arguments->steps[i]);
    if (ok && (arguments->script || arguments->reads_stdin)) ok = run_script(L, arguments);
    return lua_pushboolean(L, ok), 1;
}

bool script_run(const struct arguments *arguments) {
    lua_State *L = luaL_newstate();
    if (!L) return complain("not enough memory"), false;
    lua_pushcfunction(L, l_run_all);
    lua_pushlightuserdata(L, (void *)arguments);
    bool ok = succeeded(L, lua_pcall(L, 1, 1, 0)) && lua_toboolean(L, -1);
    if (!ok) census_stop_all();
    lua_close(L);
    return ok;
}
