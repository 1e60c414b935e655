/* Preloaded beside a sanitizer's runtime. */
#include <dlfcn.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static long (*real_syscall)(long number, ...);

__attribute__((constructor)) static void start(void) {
    *(void **)&real_syscall = dlsym(RTLD_NEXT, "syscall");
    unsetenv("LD_PRELOAD"); /* so that the shells that specs start do not inherit the sanitizer */
}

/* libuv closes descriptors this way. ThreadSanitizer would miss that, and take another thread's use of the
 * same number for a race. */
long syscall(long number, ...) {
    long words[6];
    va_list arguments;
    va_start(arguments, number);
    for (int i = 0; i < 6; i++) words[i] = va_arg(arguments, long);
    va_end(arguments);
    if (number == SYS_close) return close((int)words[0]);
    return real_syscall(number, words[0], words[1], words[2], words[3], words[4], words[5]);
}
