#include "state/report.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { LONGEST = 4096 };

/* C0 controls and DEL, or the UTF-8 form of a C1 control: all that a terminal acts on. */
static size_t control_length(const unsigned char *text) {
    if (text[0] == 0xC2 && text[1] >= 0x80 && text[1] < 0xA0) return 2;
    return (text[0] < ' ' && text[0] != '\n' && text[0] != '\t') || text[0] == 0x7F;
}

void report(const luapool_host *host, const char *format, ...) {
    char raw[LONGEST], text[LONGEST + 16] = "luapool: ";
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(raw, sizeof raw, format, arguments);
    va_end(arguments);
    size_t size = strlen(text);
    const unsigned char *next = (const unsigned char *)raw;
    for (size_t escape = 0; *next && size < LONGEST; next++) {
        if (escape == 0) escape = control_length(next);
        size += (size_t)snprintf(text + size, 5, escape ? "\\x%02X" : "%c", *next);
        escape -= escape > 0;
    }
    if (*next) memcpy(text + size, "...", 4);
    if (host->log)
        host->log(text, host->data);
    else
        fprintf(stderr, "%s\n", text);
}
