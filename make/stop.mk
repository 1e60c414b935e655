# The C module of spec/stop, and the long run of exits with busy workers.
TEST_PROGRAMS += $(BUILD)/stop_probe.so
EXITS ?= 1000

# Never unloaded: the specs exit with threads still inside it.
$(BUILD)/stop_probe.so: spec/support/stop_probe.c
	@mkdir -p $(@D)
	$(CC) -shared -Wl,-z,nodelete $(ALL_CFLAGS) -fvisibility=default $(LDFLAGS) -o $@ $<

.PHONY: exits
exits:
	LUAPOOL_EXITS=$(EXITS) $(MAKE) test SPEC=spec/stop/busy_exit_spec.lua
