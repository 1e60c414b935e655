# `make` builds the Lua module, the C libraries and the command in build/. It installs nothing.
# docs/install.md describes the variables, and docs/testing.md the checks.

VERSION := $(shell sed -n 's/^.define LUAPOOL_VERSION "\(.*\)"/\1/p' runtime/include/luapool.h)
SONAME := libluapool.so.$(firstword $(subst ., ,$(VERSION)))

LUA ?= lua5.4
OBJCOPY ?= objcopy
OPTIMIZE ?= -O2 -flto=auto -fno-plt
CFLAGS ?= -g
ifeq ($(origin LUA_CFLAGS),undefined)
LUA_CFLAGS := $(shell sh scripts/find-lua cflags)
endif
LUA_LIBS ?= $(shell sh scripts/find-lua libs)
SYSTEM_LIBS := -pthread -lm -ldl

# Where scripts/setup keeps the tools that it does not install system-wide.
export PATH := $(PATH):$(CURDIR)/.tools/bin

# SANITIZE=thread or SANITIZE=address builds, and tests, in a folder of its own.
BUILD ?= build$(if $(SANITIZE),/$(SANITIZE))
SANITIZER_FLAGS_thread := -fsanitize=thread
SANITIZER_FLAGS_address := -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer
SANITIZER_RUNTIME_thread = $(shell $(CC) -print-file-name=libtsan.so)
SANITIZER_RUNTIME_address = $(shell $(CC) -print-file-name=libasan.so)
$(if $(SANITIZE),$(if $(SANITIZER_FLAGS_$(SANITIZE)),,$(error SANITIZE is thread or address)))

SOURCES := $(wildcard runtime/*/*.c bindings/*.c)
OBJECTS := $(SOURCES:%.c=$(BUILD)/obj/%.o)
COMMAND_OBJECTS := $(patsubst %.c,$(BUILD)/obj/%.o,$(wildcard bindings/command/*.c))
CODE_FLAGS = -fPIC -fvisibility=hidden $(OPTIMIZE) $(SANITIZER_FLAGS_$(SANITIZE))
ALL_CFLAGS = -std=c11 -D_GNU_SOURCE -Wall -Wextra -pthread -Iruntime -Iruntime/include -Ibindings \
	$(LUA_CFLAGS) $(CODE_FLAGS) $(CPPFLAGS) $(CFLAGS)

.PHONY: all module libraries command test test-programs clean lua-headers
.DELETE_ON_ERROR:
all: module libraries command
module: $(BUILD)/luapool.so
libraries: $(BUILD)/libluapool.a $(BUILD)/libluapool.so
command: $(if $(COMMAND_OBJECTS),$(BUILD)/luapool)

# Lua's symbols come from the host, so that a process has one Lua. The code is never unloaded: a stuck
# worker and the signal handler outlive the state that loaded it.
LINK_SHARED = $(CC) -shared -Wl,-z,nodelete $(ALL_CFLAGS) $(LDFLAGS) -o $@ $^ $(SYSTEM_LIBS)

$(BUILD)/luapool.so: $(OBJECTS)
	$(LINK_SHARED)

$(BUILD)/libluapool.so.$(VERSION): $(OBJECTS)
	$(LINK_SHARED) -Wl,-soname,$(SONAME)

$(BUILD)/libluapool.so: $(BUILD)/libluapool.so.$(VERSION)
	ln -sf $(<F) $(@D)/$(SONAME)
	ln -sf $(SONAME) $@

# Visibility means nothing inside an archive, so the objects are joined and their internal names made local.
# Under -flto, gcc has to be told to emit machine code; clang does so anyway, and lacks the option.
FINISH_LTO = $(if $(shell $(CC) -dM -E -x c /dev/null | grep __clang__),-fno-sanitize=all,-flinker-output=nolto-rel)
$(BUILD)/libluapool.a: $(OBJECTS)
	$(CC) -r -nostdlib $(CODE_FLAGS) $(CFLAGS) $(FINISH_LTO) -o $(BUILD)/obj/luapool.o $^
	$(OBJCOPY) --wildcard -G 'luapool_*' -G luaopen_luapool $(BUILD)/obj/luapool.o
	$(AR) rcs $@ $(BUILD)/obj/luapool.o

# -rdynamic lets C modules find a statically linked Lua.
$(BUILD)/luapool: $(COMMAND_OBJECTS) $(OBJECTS)
	$(CC) -rdynamic $(ALL_CFLAGS) $(LDFLAGS) -o $@ $^ $(LUA_LIBS) $(SYSTEM_LIBS)

$(BUILD)/obj/%.o: %.c | lua-headers
	@mkdir -p $(@D)
	$(CC) $(ALL_CFLAGS) -MMD -MP -c -o $@ $<

# The compiler does not list embedded files as dependencies.
$(BUILD)/obj/bindings/embedded.o: $(wildcard lua/luapool/*.lua)
$(BUILD)/obj/runtime/state/adapters.o: $(wildcard runtime/state/*.lua)
$(COMMAND_OBJECTS): $(wildcard bindings/command/*.lua lua/luapool/*.lua lua/luapool/*/*.lua)

lua-headers:
	@command -v $(firstword $(CC)) >/dev/null || { echo "luapool needs a C compiler, and found no $(CC)." >&2; exit 1; }
	@echo LUA_VERSION_NUM | $(CC) $(LUA_CFLAGS) $(CPPFLAGS) $(CFLAGS) -include lua.h -E -x c - 2>/dev/null | \
		grep -qx 504 || { \
		echo "luapool needs the headers of Lua 5.4, and found none. On Debian or Ubuntu install liblua5.4-dev," >&2; \
		echo "or say where they are: make LUA_CFLAGS=-I/opt/lua/include LUA_LIBS='-L/opt/lua/lib -llua'" >&2; exit 1; }

$(BUILD)/sanitizer_preload.so: spec/support/sanitizer_preload.c
	@mkdir -p $(@D)
	$(CC) -D_GNU_SOURCE -Wall -Wextra -shared -fPIC -o $@ $< -ldl

# Stock Lua with this build's module on its path, and its sanitizer loaded. LD_PRELOAD cannot hold a path
# with a space in it, so the helper goes in by name.
PRELOAD = LD_LIBRARY_PATH="$$here$${LD_LIBRARY_PATH:+:$$LD_LIBRARY_PATH}" \
	LD_PRELOAD="$(SANITIZER_RUNTIME_$(SANITIZE)) sanitizer_preload.so"
$(BUILD)/lua: Makefile $(if $(SANITIZE),$(BUILD)/sanitizer_preload.so)
	@mkdir -p $(@D)
	@command -v $(LUA) >/dev/null || { echo "$(LUA) was not found: name Lua 5.4 with LUA=..." >&2; exit 1; }
	printf '#!/bin/sh\nhere="%s"\nLUA_CPATH="$$here/?.so;$${LUA_CPATH:-;}" %s exec "%s" "$$@"\n' \
		"$$(cd $(BUILD) && pwd)" '$(if $(SANITIZE),$(PRELOAD))' "$$(command -v $(LUA))" > $@
	chmod +x $@

-include $(wildcard make/*.mk)

test-programs: all $(BUILD)/lua $(TEST_PROGRAMS)

# SPEC names the files or folders to run, and may hold other arguments for busted.
test: test-programs
	@command -v busted >/dev/null || { echo "The specs need busted: see scripts/setup test" >&2; exit 1; }
	LUAPOOL_BUILD="$$(cd $(BUILD) && pwd)" LUAPOOL_SANITIZE='$(SANITIZE)' \
		LUAPOOL_CC='$(CC) $(LUA_CFLAGS)' $(BUILD)/lua "$$(command -v busted)" $(SPEC)

clean:
	rm -rf $(BUILD)

-include $(OBJECTS:.o=.d) $(COMMAND_OBJECTS:.o=.d)
