/* Preloaded beside a sanitizer's runtime, so that the shells that specs start do not inherit that. */
#include <stdlib.h>

__attribute__((constructor)) static void forget_preload(void) { unsetenv("LD_PRELOAD"); }
