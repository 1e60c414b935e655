# WORKERS and ROUNDS set the pools' size and the number of runs; ONLY is a Lua pattern for workload names.
WORKERS ?= 2
ROUNDS ?= 7
BENCH = BUILD='$(BUILD)' WORKERS=$(WORKERS) ROUNDS=$(ROUNDS) ONLY='$(ONLY)' $(BUILD)/lua bench/run.lua

$(BUILD)/bench_c_tasks: bench/c_tasks.c $(OBJECTS)
	$(CC) $(ALL_CFLAGS) $$(pkg-config --cflags libuv glib-2.0) $(LDFLAGS) -o $@ $^ \
		$$(pkg-config --libs libuv glib-2.0) $(LUA_LIBS)

.PHONY: bench bench-wide
bench: $(BUILD)/luapool.so $(BUILD)/lua $(BUILD)/bench_c_tasks
	@$(BENCH) headline

bench-wide: all $(BUILD)/lua
	@$(BENCH) wide
