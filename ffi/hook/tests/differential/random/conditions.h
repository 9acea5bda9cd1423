// Steps on condition variables, with each kind of mutex.
#pragma once
#include "locks.h"

static int wait_on(actor *self, pthread_cond_t *condition, lock *held, lock_form form, int milliseconds) {
  struct timespec end = in_ms(clock_of(form), milliseconds);
  leave(self, held, false);
  int error = form == BLOCKING ? pthread_cond_wait(condition, &held->mutex)
              : form == TIMED  ? pthread_cond_timedwait(condition, &held->mutex, &end)
                               : pthread_cond_clockwait(condition, &held->mutex, CLOCK_MONOTONIC, &end);
  enter(self, held, false);
  if (error) EXPECT(self, error, form == BLOCKING ? 0 : ETIMEDOUT);
  CHECK(self, !error || has_passed(clock_of(form), end));
  return error;
}

static void give_token(actor *self, pthread_cond_t *condition, lock *guard, bool to_all) {
  int (*wake)(pthread_cond_t *) = to_all ? pthread_cond_broadcast : pthread_cond_signal;
  bool wakes_inside = vary(self, 2);
  acquire(self, guard, false);
  self->step->tokens++;
  if (wakes_inside) EXPECT(self, wake(condition), 0);
  maybe_pause(self);
  release(self, guard, false);
  if (!wakes_inside) EXPECT(self, wake(condition), 0);
}

static void take_token(actor *self, pthread_cond_t *condition, lock *guard) {
  lock_form form = (lock_form[]){BLOCKING, TIMED, CLOCKED}[vary(self, 3)];
  // A short wait races with the wake. A long one, if the wake is lost, hangs.
  int milliseconds = vary(self, 4) ? 2 * PATIENCE_SECONDS * 1000 : 1;
  acquire(self, guard, false);
  while (self->step->tokens == 0) wait_on(self, condition, guard, form, milliseconds);
  maybe_pause(self);
  CHECK(self, self->step->tokens-- > 0);
  guard->turns++;
  release(self, guard, false);
}

// The first worker gives each of the others some tokens, with one wake for each token.
static void pass_tokens(actor *self) {
  lock *guard = &locks[choose(self, MUTEX_KINDS)];
  // Other steps wait on the lock's own condition too, so there only a broadcast is sure to arrive.
  bool is_shared = choose(self, 3) == 0, to_all = is_shared || choose(self, 3) == 0;
  pthread_cond_t *condition = is_shared ? &guard->condition : &self->step->condition;
  int each = 1 + choose(self, 3), count = self->part == 0 ? each * (self->step->parts - 1) : each;
  for (int i = 0; i < count; i++) {
    maybe_pause(self);
    if (self->part == 0) give_token(self, condition, guard, to_all);
    else take_token(self, condition, guard);
  }
  record(self, count);
}

static void wait_in_vain(actor *self) {
  lock *guard = &locks[choose(self, MUTEX_KINDS)];
  lock_form form = TIMED + choose(self, 2);
  acquire(self, guard, false);
  while (wait_on(self, &self->step->condition, guard, form, vary(self, 3)) == 0) continue;
  lock_again(self, guard);
  release(self, guard, false);
}
