// Sleeps, deadlines and meetings, which the other steps use too.
#pragma once
#include "failure.h"

#include <sys/select.h>

// The bit of the one signal that can reach a worker at any time.
enum { SENT_BIT = 1u << RAISED_SIGNALS };

// Whether a call that gave `result` is to be made again. Only a signal that is let in may interrupt.
static bool is_interrupted(actor *self, long result) {
  if (result != -1 || errno != EINTR) return false;
  CHECK(self, self->may_handle & SENT_BIT);
  return true;
}

// The result of `call` once it is not interrupted.
#define RETRY(self, call)                        \
  ({                                             \
    long outcome;                                \
    while (is_interrupted(self, outcome = call)) continue; \
    outcome;                                     \
  })

// For calls that return their error, in the form of those that set `errno`, and the reverse.
static int as_result(int error) { return error ? (errno = error, -1) : 0; }
static int as_error(long result) { return result < 0 ? errno : 0; }

static bool has_passed(clockid_t clock, struct timespec end) {
  struct timespec now = in_ms(clock, 0);
  return now.tv_sec > end.tv_sec || (now.tv_sec == end.tv_sec && now.tv_nsec >= end.tv_nsec);
}

static int sleep_in_form(int form, int milliseconds, struct timespec end) {
  struct timespec span = {0, milliseconds * 1000000};
  switch (form) {
    case 0: return usleep(milliseconds * 1000);
    case 1: return nanosleep(&span, NULL);
    case 2: return as_result(clock_nanosleep(CLOCK_MONOTONIC, 0, &span, NULL));
    case 3: return as_result(clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &end, NULL));
    case 4: return poll(NULL, 0, milliseconds);
    default: return select(0, NULL, NULL, NULL, &(struct timeval){0, milliseconds * 1000});
  }
}

static void sleep_briefly(actor *self) {
  int form = vary(self, 6), milliseconds = 1 + vary(self, 2);
  struct timespec end = in_ms(CLOCK_MONOTONIC, milliseconds);
  EXPECT(self, RETRY(self, sleep_in_form(form, milliseconds, end)), 0);
  CHECK(self, has_passed(CLOCK_MONOTONIC, end));
}

static void maybe_pause(actor *self) {
  int form = vary(self, 4);
  if (form == 0) sleep_briefly(self);
  if (form == 1) EXPECT(self, sched_yield(), 0);
}

// Waits until every worker of the step has called this as often.
static void meet(actor *self) {
  step *at = self->step;
  for (int part = 0; part < at->parts; part++) EXPECT(self, sem_post(&at->arrivals[part][self->part]), 0);
  for (int part = 0; part < at->parts; part++) EXPECT(self, RETRY(self, sem_wait(&at->arrivals[self->part][part])), 0);
}
