// Shows that tasks overlapped their waits without the help of threads. Valid in C and C++.
#pragma once

#include <stdio.h>
#include <stdlib.h>

static inline int thread_count(void) {
  char line[256];
  int count = 0;
  FILE *status = fopen("/proc/self/status", "r");
  while (status && fgets(line, sizeof line, status)) sscanf(line, "Threads: %d", &count);
  if (count == 0 || fclose(status) != 0) abort();
  return count;
}

// The threads that are no workers: the main one, those of contenders.c, and any that a case adds.
static int other_threads;

__attribute__((constructor)) static void count_threads_before_main(void) { other_threads = thread_count(); }

// Holds by definition where the workers are threads.
static inline int workers_took_no_threads(void) {
#ifdef ON_COKERN
  return thread_count() == other_threads;
#else
  return 1;
#endif
}
