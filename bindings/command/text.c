/* Text that comes from users, on its way to a terminal. */
#include <stdarg.h>

#include "command.h"

size_t text_character_size(const char *text) {
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    const unsigned char *bytes = (const unsigned char *)text;
    if (bytes[0] < 0x80) return 1;
    if (bytes[0] < 0xC0 || bytes[0] >= 0xF8) return 0;
    size_t size = bytes[0] < 0xE0 ? 2 : bytes[0] < 0xF0 ? 3 : 4;
    uint32_t code = bytes[0] & (0x7FU >> size);
    for (size_t i = 1; i < size; i++) {
        if ((bytes[i] & 0xC0) != 0x80) return 0;
        code = code << 6 | (bytes[i] & 0x3FU);
    }
    bool is_surrogate = code >= 0xD800 && code < 0xE000;
    return code >= least[size] && code <= 0x10FFFF && !is_surrogate ? size : 0;
}

/* 0 for the end, for a malformed byte, and for a control that is not allowed. */
static size_t harmless_size(const char *text, const char *allowed) {
    unsigned char first = (unsigned char)text[0];
    if (first < ' ' || first == 0x7F) return first != 0 && strchr(allowed, first);
    bool is_c1_control = first == 0xC2 && (unsigned char)text[1] < 0xA0;
    return is_c1_control ? 0 : text_character_size(text);
}

void text_write(FILE *stream, const char *text, const char *allowed) {
    while (*text) {
        const char *start = text;
        for (size_t size; (size = harmless_size(text, allowed)) > 0;) text += size;
        fwrite(start, 1, (size_t)(text - start), stream);
        if (*text) fprintf(stream, "\\x%02X", (unsigned char)*text++);
    }
}

void complain(const char *format, ...) {
    char *message;
    va_list values;
    va_start(values, format);
    if (vasprintf(&message, format, values) < 0) message = NULL;
    va_end(values);
    flockfile(stderr);
    fputs("luapool: ", stderr);
    text_write(stderr, message ? message : "not enough memory", "\n\t");
    fputc('\n', stderr);
    funlockfile(stderr);
    free(message);
}
