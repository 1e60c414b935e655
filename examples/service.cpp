// A service whose threads have no Lua state, and call Lua handlers under a time and a memory limit.
//
//   c++ -std=c++17 -pthread examples/service.cpp $(pkg-config --cflags --libs luapool) -o service
//   ./service            (from the project's root, where it finds examples/hosts/)
#include <cstdio>
#include <future>
#include <lua.hpp>
#include <luapool.h>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

struct Request {
    std::string handler, body;
    double time_limit = 30;
};

struct Response {
    int code;
    std::string body;
};

struct Release {
    void operator()(luapool_future *future) const { luapool_future_release(future); }
    void operator()(luapool_pool *pool) const {
        luapool_pool_close(pool);
        luapool_pool_release(pool);
    }
};

class Service {
  public:
    explicit Service(std::string region) : region_(std::move(region)) {
        luapool_options options;
        luapool_options_init(&options);
        options.name = "handlers";
        options.sizing.max = 4;
        options.sizing.queue = 64;
        options.sizing.on_full = LUAPOOL_ABORT; // shed load rather than hold up the caller
        options.memory_limit = 4 << 20;
        options.package_path = "examples/hosts/?.lua";
        options.host.data = this;
        options.host.libraries = LUAPOOL_LIB_STRING | LUAPOOL_LIB_TABLE | LUAPOOL_LIB_MATH;
        options.host.open_state = open_state;
        options.host.log = [](const char *message, void *) { std::fprintf(stderr, "[log] %s\n", message); };
        luapool_pool *pool;
        if (luapool_pool_new(&options, &pool) != LUAPOOL_OK) throw std::runtime_error(luapool_last_error());
        pool_.reset(pool);
    }
    Service(const Service &) = delete; // the pool points to it
    Service &operator=(const Service &) = delete;

    // Any number of threads may call this at once.
    Response handle(const Request &request) const {
        luapool_value body{LUAPOOL_STRING, {}};
        body.as.string = {request.body.data(), request.body.size()};
        luapool_task_options options;
        luapool_task_options_init(&options);
        options.time_limit = request.time_limit;

        luapool_future *submitted;
        if (luapool_pool_submit_named(pool_.get(), "handlers", request.handler.c_str(), &body, 1, &options,
                                      &submitted) != LUAPOOL_OK)
            return {503, luapool_last_error()};
        std::unique_ptr<luapool_future, Release> future(submitted);
        luapool_future_wait(future.get(), LUAPOOL_FOREVER); // the time limit settles it, whatever it does
        return response_from(future.get());
    }

  private:
    // Lua's errors are longjmps, so nothing here may have a destructor, and nothing may throw.
    static void open_state(lua_State *L, void *data) {
        luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_LOADED_TABLE);
        lua_newtable(L);
        lua_pushstring(L, static_cast<const Service *>(data)->region_.c_str());
        lua_setfield(L, -2, "region");
        lua_setfield(L, -2, "service");
    }

    // The future owns its strings, so they are copied.
    static Response response_from(luapool_future *future) {
        luapool_error error;
        if (luapool_future_error(future, &error) == LUAPOOL_OK)
            return {error.kind == LUAPOOL_EXPIRED ? 504 : error.limit ? 507 : 500, error.message};
        luapool_value reply{};
        luapool_future_results(future, &reply, 1, nullptr);
        if (reply.type != LUAPOOL_STRING) return {500, "the handler did not return a string"};
        return {200, {reply.as.string.data, reply.as.string.size}};
    }

    std::string region_;
    std::unique_ptr<luapool_pool, Release> pool_; // last, so that it closes while the rest is still there
};

std::string serve(const Service &service, const std::vector<Request> &requests) {
    std::string transcript;
    for (const Request &request : requests) {
        Response response = service.handle(request);
        transcript += request.handler + " -> " + std::to_string(response.code) + " " + response.body + "\n";
    }
    return transcript;
}

} // namespace

int main() try {
    const Service service("the north");
    const std::vector<std::vector<Request>> connections = {
        {{"greet", "reader"}, {"sum", "1 2 39"}, {"sum", "1 two"}},
        {{"spin", "", 0.1}, {"greet", "again"}},
        {{"hoard", ""}, {"sum", "2 2"}},
        {{"remember", "first"}, {"remember", "second"}},
    };
    std::vector<std::future<std::string>> threads;
    threads.reserve(connections.size());
    for (const auto &requests : connections)
        threads.push_back(std::async(std::launch::async, [&] { return serve(service, requests); }));
    for (auto &thread : threads) std::fputs(thread.get().c_str(), stdout);
} catch (const std::exception &error) {
    std::fprintf(stderr, "service: %s\n", error.what());
    return 1;
}
