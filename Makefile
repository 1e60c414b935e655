LUA ?= lua5.4
CFLAGS ?= -O2 -g
LUA_CFLAGS ?= $(shell pkg-config --cflags lua5.4)
LUA_LIBS ?= $(shell pkg-config --libs lua5.4)

# SANITIZE=thread or SANITIZE=address builds, and tests, in a folder of its own.
BUILD ?= build$(if $(SANITIZE),/$(SANITIZE))
SANITIZER_FLAGS_thread := -fsanitize=thread
SANITIZER_FLAGS_address := -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer
SANITIZER_RUNTIME_thread = $(shell $(CC) -print-file-name=libtsan.so)
SANITIZER_RUNTIME_address = $(shell $(CC) -print-file-name=libasan.so)

SOURCES := $(wildcard runtime/*/*.c bindings/*.c)
OBJECTS := $(SOURCES:%.c=$(BUILD)/obj/%.o)
ALL_CFLAGS = -std=c11 -D_GNU_SOURCE -Wall -Wextra -pthread -fPIC -fvisibility=hidden -fno-plt \
	-Iruntime -Iruntime/include $(LUA_CFLAGS) $(SANITIZER_FLAGS_$(SANITIZE)) $(CFLAGS)

.PHONY: all test
all: $(BUILD)/luapool.so

$(BUILD)/luapool.so: $(OBJECTS)
	$(CC) -shared -Wl,-z,nodelete $(ALL_CFLAGS) $(LDFLAGS) -o $@ $^

$(BUILD)/obj/%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(ALL_CFLAGS) -MMD -MP -c -o $@ $<

$(BUILD)/obj/bindings/embedded.o: $(wildcard lua/luapool/*.lua)
$(BUILD)/obj/runtime/state/adapters.o: $(wildcard runtime/state/*.lua)

$(BUILD)/forget_preload.so: spec/support/forget_preload.c
	@mkdir -p $(@D)
	$(CC) -shared -fPIC -o $@ $<

# Stock Lua with this build's module on its path, and its sanitizer loaded.
PRELOAD = LD_PRELOAD="$(SANITIZER_RUNTIME_$(SANITIZE)) $(abspath $(BUILD))/forget_preload.so"
$(BUILD)/lua: Makefile $(if $(SANITIZE),$(BUILD)/forget_preload.so)
	@mkdir -p $(@D)
	printf '#!/bin/sh\nLUA_CPATH="%s/?.so;$${LUA_CPATH:-;}" %s exec "%s" "$$@"\n' '$(abspath $(BUILD))' \
		'$(if $(SANITIZE),$(PRELOAD))' "$$(command -v $(LUA))" > $@
	chmod +x $@

-include $(wildcard make/*.mk)

# SPEC names the files or folders to run.
test: all $(BUILD)/lua $(TEST_PROGRAMS)
	LUAPOOL_BUILD='$(abspath $(BUILD))' LUAPOOL_SANITIZE='$(SANITIZE)' $(BUILD)/lua "$$(command -v busted)" $(SPEC)

-include $(OBJECTS:.o=.d)
