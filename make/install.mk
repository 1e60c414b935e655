PREFIX ?= /usr/local
BINDIR ?= $(PREFIX)/bin
INCLUDEDIR ?= $(PREFIX)/include
LIBDIR ?= $(PREFIX)/lib
LUA_CMODDIR ?= $(PREFIX)/lib/lua/5.4
LUA_LMODDIR ?= $(PREFIX)/share/lua/5.4

# A path in the staging tree, as one shell word.
staged = '$(subst ','\'',$(DESTDIR)$(1))'
# A path as pkg-config reads it, for the right side of sed's s|||.
space := $() $()
pc_path = $(subst &,\&,$(subst ','\\'\\'',$(subst $(space),\\$(space),$(1))))

.PHONY: install install-module uninstall rock check-install

# All that a script needs, and all that the rock holds.
install-module: module
	install -D -m 755 $(BUILD)/luapool.so $(call staged,$(LUA_CMODDIR)/luapool.so)
	install -D -m 644 lua/luapool/types.lua $(call staged,$(LUA_LMODDIR)/luapool/types.lua)

install: all install-module
	install -D -m 755 $(BUILD)/luapool $(call staged,$(BINDIR)/luapool)
	install -D -m 644 runtime/include/luapool.h $(call staged,$(INCLUDEDIR)/luapool.h)
	install -D -m 644 $(BUILD)/libluapool.a $(call staged,$(LIBDIR)/libluapool.a)
	install -m 755 $(BUILD)/libluapool.so.$(VERSION) $(call staged,$(LIBDIR))
	ln -sf libluapool.so.$(VERSION) $(call staged,$(LIBDIR)/$(SONAME))
	ln -sf $(SONAME) $(call staged,$(LIBDIR)/libluapool.so)
	sed -e 's|@PREFIX@|$(call pc_path,$(PREFIX))|' -e 's|@VERSION@|$(VERSION)|' \
		-e 's|@INCLUDEDIR@|$(call pc_path,$(subst $(PREFIX)/,$${prefix}/,$(INCLUDEDIR)))|' \
		-e 's|@LIBDIR@|$(call pc_path,$(subst $(PREFIX)/,$${prefix}/,$(LIBDIR)))|' \
		-e 's|@LUA_CFLAGS@|$(strip $(LUA_CFLAGS))|' -e 's|@LUA_LIBS@|$(strip $(LUA_LIBS))|' luapool.pc.in | \
		install -D -m 644 /dev/stdin $(call staged,$(LIBDIR)/pkgconfig/luapool.pc)

uninstall:
	rm -f $(call staged,$(BINDIR)/luapool) $(call staged,$(INCLUDEDIR)/luapool.h) \
		$(foreach name,libluapool.a libluapool.so $(SONAME) libluapool.so.$(VERSION) pkgconfig/luapool.pc, \
			$(call staged,$(LIBDIR)/$(name))) \
		$(call staged,$(LUA_CMODDIR)/luapool.so) $(call staged,$(LUA_LMODDIR)/luapool/types.lua)
	[ ! -d $(call staged,$(LUA_LMODDIR)/luapool) ] || \
		rmdir --ignore-fail-on-non-empty $(call staged,$(LUA_LMODDIR)/luapool)

# A source rock of the last commit, in build/.
rock:
	@mkdir -p $(BUILD)
	url="git+file://$$(pwd)" && cd $(BUILD) && \
		sed "s|git+file://[^\"]*|$$url|" "$$OLDPWD/luapool-$(VERSION)-1.rockspec" > luapool-$(VERSION)-1.rockspec && \
		luarocks --lua-version 5.4 pack luapool-$(VERSION)-1.rockspec

check-install:
	@scripts/check-install
