/* Without arguments, lists the tests as "file<tab>name". With a file and a name, runs that test. */
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "harness.h"

static struct test {
    const char *file, *name;
    void (*body)(void);
} tests[512];
static int test_count;

void test_register(const char *file, const char *name, void (*body)(void)) {
    CHECK(test_count < LENGTH(tests));
    tests[test_count++] = (struct test){file, name, body};
}

void test_fail(const char *file, int line, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fprintf(stderr, "%s:%d: ", file, line);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fprintf(stderr, "\n(the last error was \"%s\")\n", luapool_last_error());
    _exit(1);
}

void check_equal(const char *file, int line, const char *what, int64_t actual, int64_t expected) {
    if (actual != expected) test_fail(file, line, "%s is %" PRId64 ", not %" PRId64, what, actual, expected);
}

void check_text(const char *file, int line, const char *actual, const char *expected, bool whole) {
    if (actual && (whole ? strcmp(actual, expected) == 0 : strstr(actual, expected) != NULL)) return;
    test_fail(file, line, "expected \"%s\" %s \"%s\"", expected, whole ? "but got" : "in",
              actual ? actual : "(NULL)");
}

int main(int count, char **arguments) {
    for (const struct test *test = tests; test < tests + test_count; test++) {
        if (count == 1) printf("%s\t%s\n", test->file, test->name);
        if (count != 3 || strcmp(arguments[1], test->file) != 0 || strcmp(arguments[2], test->name) != 0)
            continue;
        test->body();
        return 0;
    }
    if (count != 1) fputs("there is no such test\n", stderr);
    return count != 1;
}
