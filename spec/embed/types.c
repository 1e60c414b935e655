/* A host's userdata type, which travels by reference. */
#include "harness.h"

struct mesh {
    atomic_int references;
    lua_Integer vertices; /* a negative number makes `take` refuse, and 0 makes it raise */
};

static atomic_int meshes_alive;
static atomic_bool push_raises;

static struct mesh *check_mesh(lua_State *L, int index) {
    return *(struct mesh **)luaL_checkudata(L, index, "mesh");
}

static void *take_mesh(lua_State *L, int index) {
    struct mesh *mesh = check_mesh(L, index);
    if (mesh->vertices == 0) luaL_error(L, "the mesh is empty");
    if (mesh->vertices < 0) return NULL;
    mesh->references++;
    return mesh;
}

static void release_mesh(void *object) {
    struct mesh *mesh = object;
    if (--mesh->references > 0) return;
    free(mesh);
    meshes_alive--;
}

static void push_mesh(lua_State *L, void *object) {
    if (push_raises) luaL_error(L, "no room for a mesh");
    struct mesh **slot = lua_newuserdatauv(L, sizeof(struct mesh *), 0);
    *slot = object;
    (*slot)->references++;
    luaL_setmetatable(L, "mesh");
}

static const luapool_type mesh_type = {"mesh", take_mesh, push_mesh, release_mesh};

static int l_mesh(lua_State *L) {
    struct mesh *mesh = calloc(1, sizeof *mesh);
    mesh->vertices = lua_tointeger(L, 1);
    meshes_alive++;
    return push_mesh(L, mesh), 1;
}

static int l_length(lua_State *L) { return lua_pushinteger(L, check_mesh(L, 1)->vertices), 1; }

static int l_equal(lua_State *L) { return lua_pushboolean(L, check_mesh(L, 1) == check_mesh(L, 2)), 1; }

static int l_finalize(lua_State *L) { return release_mesh(check_mesh(L, 1)), 0; }

static void open_meshes(lua_State *L, void *registered) {
    static const luaL_Reg metamethods[] = {
        {"__len", l_length}, {"__eq", l_equal}, {"__gc", l_finalize}, {NULL, NULL}};
    luaL_newmetatable(L, "mesh");
    luaL_setfuncs(L, metamethods, 0);
    lua_pop(L, 1);
    lua_register(L, "mesh", l_mesh);
    if (registered) luapool_register_type(L, registered);
}

static lua_State *host;
static luapool_pool *pool;

static void set_up(const luapool_type *in_workers) {
    luapool_options options = sized(2);
    options.host.open_state = open_meshes;
    options.host.data = (void *)in_workers;
    pool = open_pool(options);
    host = open_host();
    open_meshes(host, (void *)&mesh_type);
    EQUAL(lua_gettop(host), 0);
    luapool_pool_push(host, pool);
    lua_setglobal(host, "pool");
}

static void expect_none_left(void) {
    finish(pool);
    lua_close(host);
    EQUAL(meshes_alive, 0);
}

TEST("sends the host's userdata as an argument, an upvalue and a key") {
    set_up(&mesh_type);
    const char *call = "local a = mesh(100);"
                       "return function(b, t) return #a + #b + #next(t) end, mesh(20), { [mesh(3)] = true }";
    EQUAL(integer_of(submit_returned(pool, host, call)), 123);
    expect_none_left();
}

TEST("brings the host's userdata back, as the same object") {
    set_up(&mesh_type);
    RUN(host, "local sent = mesh(5);"
              "local back, made, same = pool:submit(function(a, b) return a, mesh(6), rawequal(a, b) end, "
              "sent, sent):get();"
              "assert(back == sent and #made == 6 and same)");
    expect_none_left();
}

TEST("keeps a result alive for as long as its future") {
    set_up(&mesh_type);
    luapool_future *future = evaluate(pool, "return mesh(7)");
    OK(luapool_pool_close(pool));
    EQUAL(meshes_alive, 1);
    OK(luapool_future_push_results(future, host, NULL));
    EQUAL(luaL_len(host, -1), 7);
    luapool_future_release(future);
    expect_none_left();
}

TEST("sends the host's userdata through a channel, and to several workers at once") {
    set_up(&mesh_type);
    RUN(host, "local channel, shared = luapool.channel(), mesh(2);"
              "pool:map(function(n) channel:send(mesh(n * #shared)) end, { 1, 1, 1, 1 }, { chunk = 1 });"
              "assert(#select(2, channel:receive()) == 2 and #channel == 3)");
    expect_none_left();
}

TEST("releases the arguments of a task that never ran") {
    set_up(&mesh_type);
    RUN(host, "assert(pool:submit({ delay = 3600 }, print, mesh(1)):cancel())");
    expect_none_left();
}

static void expect_refused(const char *call, const char *cause) {
    RUN(host, call);
    EQUAL(luapool_pool_submit_lua(pool, host, lua_gettop(host) - 1, NULL, NULL), LUAPOOL_TRANSFER);
    CONTAINS(luapool_last_error(), cause);
}

TEST("refuses what `take` refuses or raises on, and releases what it had taken") {
    set_up(&mesh_type);
    expect_refused("return print, mesh(1), { part = mesh(-1) }", ".part");
    expect_refused("return print, mesh(1), mesh(0)", "the mesh is empty");
    expect_none_left();
}

TEST("fails the task when `push` raises") {
    set_up(&mesh_type);
    RUN(host, "kept = mesh(1)");
    push_raises = true;
    CONTAINS(failure_of(submit_returned(pool, host, "return print, kept"), LUAPOOL_FAILED, NULL), "no room");
    expect_none_left();
}

TEST("needs the type registered only in the state that sends it") {
    set_up(NULL);
    EQUAL(integer_of(submit_returned(pool, host, "return function(m) return #m end, mesh(4)")), 4);
    CONTAINS(failure_of(evaluate(pool, "return mesh(1)"), LUAPOOL_FAILED, NULL), "result 1");
    expect_none_left();
}

static int l_register_null(lua_State *L) { return luapool_register_type(L, NULL), 0; }

static int l_register_partial(lua_State *L) {
    return luapool_register_type(L, &(luapool_type){"mesh", take_mesh, push_mesh, NULL}), 0;
}

static int l_register_meshes(lua_State *L) { return luapool_register_type(L, &mesh_type), 0; }

TEST("raises for a type that is incomplete or has no metatable") {
    host = open_host();
    CONTAINS(raised_by(host, l_register_null), "three functions");
    CONTAINS(raised_by(host, l_register_partial), "three functions");
    CONTAINS(raised_by(host, l_register_meshes), "no metatable 'mesh'");
    lua_close(host);
}
