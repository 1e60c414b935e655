# The libFuzzer targets of spec/fuzz. See docs/testing.md.
FUZZ_SECONDS ?= 60
FUZZ_CC ?= clang
FUZZ_TARGETS := bytecode values
FUZZ_BUILD := $(BUILD)/fuzz
FUZZ_OBJECTS := $(patsubst %.c,$(BUILD)/obj/%.o,$(wildcard spec/fuzz/*.c))
-include $(FUZZ_OBJECTS:.o=.d)

$(FUZZ_TARGETS:%=$(BUILD)/fuzz_%): $(BUILD)/fuzz_%: $(BUILD)/obj/spec/fuzz/%.o $(BUILD)/obj/spec/fuzz/harness.o $(OBJECTS)
	$(CC) $(ALL_CFLAGS) -fsanitize=fuzzer $(LDFLAGS) -o $@ $^ $(LUA_LIBS) $(SYSTEM_LIBS)

.PHONY: fuzz fuzz-programs $(FUZZ_TARGETS:%=fuzz-%)
fuzz: $(FUZZ_TARGETS:%=fuzz-%)

fuzz-programs:
	$(MAKE) BUILD=$(FUZZ_BUILD) CC=$(FUZZ_CC) SANITIZE=address OPTIMIZE='-O1 -fsanitize=fuzzer-no-link' \
		$(FUZZ_TARGETS:%=$(FUZZ_BUILD)/fuzz_%)

# New inputs go to the first folder, so the seeds stay as they are. Leaks are looked for at exit only:
# Lua frees late, so libFuzzer would suspect one after almost every input.
$(FUZZ_TARGETS:%=fuzz-%): fuzz-%: fuzz-programs
	@mkdir -p $(FUZZ_BUILD)/corpus/$*
	$(FUZZ_BUILD)/fuzz_$* -max_total_time=$(FUZZ_SECONDS) -max_len=400 -len_control=20 -timeout=60 \
		-detect_leaks=0 -verbosity=0 -print_funcs=0 -print_final_stats=1 -artifact_prefix=$(FUZZ_BUILD)/$*- $(FUZZ_OPTIONS) \
		$(FUZZ_BUILD)/corpus/$* spec/fuzz/seeds/$*
