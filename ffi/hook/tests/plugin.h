// Libraries for `dlopen`, made from text while a case runs.
#pragma once
#include "harness.h"

#ifdef __i386__
#define C_COMPILER "i686-linux-gnu-gcc -x c"
#else
#define C_COMPILER "cc -x c"
#endif

// Returns the library's path, which the caller unlinks.
static inline char *build_library(const char *compiler, const char *source) {
  char *path, *command;
  MUST(asprintf(&path, "/tmp/cokern-plugin-%d.so", getpid()) > 0);
  MUST(asprintf(&command, "%s -shared -fPIC -include unistd.h -o %s -", compiler, path) > 0);
  FILE *input = popen(command, "w");
  MUST(input && fputs(source, input) >= 0 && pclose(input) == 0);
  return path;
}
