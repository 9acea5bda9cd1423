// Ends a run that has gone wrong, with its seed and each worker's step.
#pragma once
#include "program.h"

#include <stdarg.h>

// Long enough for a very busy machine, and shorter than the test's own limit.
enum { PATIENCE_SECONDS = 40 };

// It takes no stream's lock, which a worker that hangs may hold.
__attribute__((format(printf, 1, 2))) static void say(const char *format, ...) {
  char line[512];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(line, sizeof line, format, arguments);
  va_end(arguments);
  if (write(STDERR_FILENO, line, strlen(line)) < 0) abort();
}

static void describe(const actor *who) {
  const step *at = who->step;
  say("worker %d%s ", who->number, who->is_thread ? " (a real thread)" : "");
  if (at) say("in step %d, %s, part %d of %d\n", (int)(at - steps), at->kind->name, who->part + 1, at->parts);
  else say("in no step\n");
}

static void fail(const actor *who, const char *file, int line, const char *claim, long actual, long expected) {
  int error = errno;
  say("seed %" PRIu64 ", %s:%d: %s is %ld, not %ld (errno %d)\n", seed, basename(file), line, claim, actual, expected, error);
  if (who) describe(who);
  _exit(1);
}

#define EXPECT(who, call, expected)                                          \
  do {                                                                       \
    long actual = (call), wanted = (expected);                               \
    if (actual != wanted) fail(who, __FILE__, __LINE__, #call, actual, wanted); \
  } while (0)

#define CHECK(who, claim) ((claim) ? (void)0 : fail(who, __FILE__, __LINE__, #claim, 0, 1))

static void report_hang(int signal) {
  say("seed %" PRIu64 " hangs\n", seed);
  for (int i = 0; i < worker_count; i++) describe(&actors[i]);
  _exit(1);
}

static void limit_time(void) {
  MUST(signal(SIGALRM, report_hang) != SIG_ERR);
  alarm(PATIENCE_SECONDS);
}
