// Descriptors 0 to 2 wait like any others.
#include "../harness.h"

#include <pty.h>

static char bulk[1 << 20];
static int ends[2];

static void drain(void *fd) {
  char piece[4096];
  for (long left = sizeof bulk; left > 0;) left -= read(AS_INT(fd), piece, sizeof piece);
}

// A socket, a pipe, a pipe that has been opened by name, or a terminal. The writing end is the second.
static void open_ends(int kind) {
  if (kind == 0) unix_pair(ends);
  if (kind == 1 || kind == 2) MUST(pipe(ends) == 0);
  if (kind == 2) sprintf(bulk, "/proc/self/fd/%d", ends[1]), ends[1] = open(bulk, O_WRONLY);
  if (kind == 3) MUST(openpty(&ends[0], &ends[1], NULL, NULL, NULL) == 0);
}

CASE(standard_input_waits) {
  for (int kind = 0; kind < 4; kind++) {
    open_ends(kind), dup2(ends[0], 0);
    SHOW_WHILE(read(0, bulk, 99), send_soon, ends[1]);
  }
}

CASE(standard_error_waits) {
  for (int kind = 0; kind < 4; kind++) {
    open_ends(kind), dup2(ends[1], 2);
    SHOW_WHILE(write(2, bulk, sizeof bulk), drain, ends[0]);
  }
}

static _Atomic int has_run;

static void mark(void *unused) { has_run = 1; }

CASE(a_write_that_need_not_wait_runs_no_other_task) {
  for (int kind = 0; kind < 4; kind++) {
    int written = has_run = 0;
    open_ends(kind), dup2(ends[1], 2);
    worker other = start(mark, NULL);
    for (int i = 0; i < 50; i++) written += write(2, "x", 1);
#ifdef ON_COKERN
    MUST(!has_run);
#endif
    finish(other);
    SHOW(written);
  }
}
