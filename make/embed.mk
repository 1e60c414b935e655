# The tests of the C API, and the example hosts, for the specs in spec/embed/.

EMBED := $(BUILD)/embed
EMBED_OBJECTS := $(patsubst %.c,$(BUILD)/obj/%.o,$(wildcard spec/embed/*.c))
TEST_PROGRAMS += $(EMBED)/tests $(EMBED)/frame_loop $(EMBED)/service

$(EMBED_OBJECTS): OPTIMIZE = -O0
-include $(EMBED_OBJECTS:.o=.d)

$(EMBED)/tests: $(EMBED_OBJECTS) $(BUILD)/libluapool.a
	@mkdir -p $(@D)
	$(CC) $(ALL_CFLAGS) $(LDFLAGS) -o $@ $^ $(LUA_LIBS) $(SYSTEM_LIBS)

# The examples see only an installed copy, as a user's program does. Every folder is given, so that none
# that was meant for a real installation applies.
EMBED_PACKAGE := $(EMBED)/prefix/lib/pkgconfig/luapool.pc
$(EMBED_PACKAGE): $(BUILD)/libluapool.so runtime/include/luapool.h luapool.pc.in | all
	@mkdir -p $(@D)
	prefix="$$(cd $(EMBED)/prefix && pwd)" && $(MAKE) --no-print-directory install DESTDIR= PREFIX="$$prefix" \
		BINDIR="$$prefix/bin" INCLUDEDIR="$$prefix/include" LIBDIR="$$prefix/lib" \
		LUA_CMODDIR="$$prefix/lib/lua/5.4" LUA_LMODDIR="$$prefix/share/lua/5.4"

# pkg-config quotes its output for a shell, hence the eval.
build_example = eval "set -- $$(PKG_CONFIG_PATH=$(dir $(EMBED_PACKAGE)) pkg-config --cflags --libs luapool)" && \
	$(1) -Wall -Wextra -pedantic -pthread $(SANITIZER_FLAGS_$(SANITIZE)) $(LDFLAGS) -o $@ $< "$$@" \
		-Wl,-rpath,'$$ORIGIN/prefix/lib'

$(EMBED)/frame_loop: examples/frame_loop.c $(EMBED_PACKAGE)
	$(call build_example,$(CC) -std=c11 $(CFLAGS))

$(EMBED)/service: examples/service.cpp $(EMBED_PACKAGE)
	$(call build_example,$(CXX) -std=c++17 $(CXXFLAGS))
