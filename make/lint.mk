LINT_FILES = $(wildcard $(shell git ls-files --cached --others --exclude-standard $(1)))
LINT_INCLUDES = -D_GNU_SOURCE -Iruntime -Iruntime/include -Ibindings \
	$(patsubst -I%,-isystem %,$(LUA_CFLAGS) $(shell pkg-config --cflags libuv glib-2.0))
TIDY = xargs -r -P "$$(nproc)" -I {} clang-tidy --quiet {} -- -fno-caret-diagnostics $(LINT_INCLUDES)
STRICT = $(MAKE) BUILD=$(BUILD)/$(1) CC=$(1) CXX=$(2) CFLAGS=-Werror CXXFLAGS=-Werror \
	test-programs $(BUILD)/$(1)/bench_c_tasks

LINTS := lint-format lint-tidy lint-lua lint-types lint-gcc lint-clang
.PHONY: lint format $(LINTS)
lint: $(LINTS)

format:
	clang-format -i $(call LINT_FILES,'*.[ch]' '*.cpp')

lint-format:
	clang-format --dry-run -Werror $(call LINT_FILES,'*.[ch]' '*.cpp')

lint-tidy:
	printf '%s\n' $(call LINT_FILES,'*.c') | $(TIDY) -std=c11
	printf '%s\n' $(call LINT_FILES,'*.cpp') | $(TIDY) -std=c++17

lint-lua:
	luacheck --quiet --no-color . .busted .luacheckrc *.rockspec

lint-types:
	lua-language-server --check=lua --checklevel=Warning --configpath="$$(pwd)/.luarc.json" \
		--logpath="$(abspath $(BUILD))/types/log" --metapath="$(abspath $(BUILD))/types/meta"

lint-gcc:
	+$(call STRICT,gcc,g++)

lint-clang:
	+$(call STRICT,clang,clang++)
