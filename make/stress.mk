# The hosts of spec/stress and spec/faults, and their long runs. See docs/testing.md.
STRESS_SECONDS ?= $(if $(STRESS_TASKS),3600,60)
STRESS_OBJECTS := $(patsubst %.c,$(BUILD)/obj/%.o,$(wildcard spec/stress/*.c))
FAULT_OBJECTS := $(patsubst %.c,$(BUILD)/obj/%.o,$(wildcard spec/faults/*.c))
FAULT_WRAPPED := malloc calloc realloc aligned_alloc posix_memalign strdup free pthread_create
TEST_PROGRAMS += $(BUILD)/stress_host $(BUILD)/fault_host
-include $(STRESS_OBJECTS:.o=.d) $(FAULT_OBJECTS:.o=.d)

# Link-time optimization would bind luapool's calls to the host's own malloc before they are wrapped.
$(FAULT_OBJECTS): OPTIMIZE = -O1

$(BUILD)/stress_host: $(STRESS_OBJECTS) $(OBJECTS)
$(BUILD)/fault_host: $(FAULT_OBJECTS) $(OBJECTS)
$(BUILD)/fault_host: WRAP = $(FAULT_WRAPPED:%=-Wl,--wrap=%)
$(BUILD)/stress_host $(BUILD)/fault_host:
	$(CC) $(ALL_CFLAGS) $(LDFLAGS) $(WRAP) -o $@ $^ $(LUA_LIBS) $(SYSTEM_LIBS)

.PHONY: stress faults
stress: $(BUILD)/stress_host
	$< '$(STRESS_SECONDS)' '$(STRESS_TASKS)' '$(SEED)'

faults: $(BUILD)/fault_host
	$< $(FAULT_TRIALS)
