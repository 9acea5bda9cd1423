// Starting and joining workers, and steps in which a short-lived one leaves something behind.
#pragma once
#include "keys.h"
#include "locks.h"
#include "signals.h"

typedef struct {
  actor *who;
  void (*body)(actor *, void *);
  void *argument;
  pthread_t thread;
  worker other;
} life;

static void check_own_state(actor *self) {
  check_keys(self);
  check_signals(self);
}

static void live(void *argument) {
  life *it = argument;
  EXPECT(it->who, pthread_setspecific(actor_key, it->who), 0);
  check_own_state(it->who);
  it->body(it->who, it->argument);
}

static void *live_on_thread(void *it) {
  live(it);
  return NULL;
}

// A worker starts with its maker's mask, and with no values and no pending signals.
static void begin(life *it, unsigned blocked) {
  it->who->may_handle = ~(it->who->blocked = blocked);
  if (it->who->is_thread) MUST(pthread_create(&it->thread, NULL, live_on_thread, it) == 0);
  else it->other = start(live, it);
}

static void join(life *it) {
  if (it->who->is_thread) MUST(pthread_join(it->thread, NULL) == 0);
  else finish(it->other);
  check_destructions(it->who);
}

// Starts the worker of `it`, which failures report under the number of `self`.
static void begin_child(actor *self, life *it) {
  *it->who = (actor){.number = self->number, .is_thread = self->is_thread, .step = self->step};
  it->who->choices = next(&self->choices);
  it->who->jitter = next(&self->jitter);
  begin(it, self->blocked);
}

static void run_child(actor *self, void (*body)(actor *, void *), void *argument) {
  actor child;
  life it = {.who = &child, .body = body, .argument = argument};
  begin_child(self, &it);
  join(&it);
  record(self, child.digest);
}

static void set_keys(actor *self, void *unused) {
  for (int count = choose(self, 6); count > 0; count--) set_key(self);
  check_own_state(self);
}

static void end_with_values(actor *self) { run_child(self, set_keys, NULL); }

static void raise_signals(actor *self, void *unused) {
  change_mask(self);
  raise_signal(self);
  raise_signal(self);
  check_own_state(self);
}

// What is pending for a worker ends with it.
static void end_with_signals(actor *self) { run_child(self, raise_signals, NULL); }

typedef struct {
  actor *who;
  int turn, *cleaned;
} cleanup;

static void clean_up(void *argument) {
  cleanup *it = argument;
  maybe_pause(it->who);
  // The innermost comes first, and all come before the keys' destructors.
  EXPECT(it->who, (*it->cleaned)++, it->turn);
  check_own_state(it->who);
}

static void exit_with_a_handler(actor *self, int *cleaned) {
  cleanup inner = {self, 0, cleaned};
  pthread_cleanup_push(clean_up, &inner);
  maybe_pause(self);
  pthread_exit(NULL);
  pthread_cleanup_pop(0);
}

static void set_keys_and_exit(actor *self, void *cleaned) {
  cleanup outer = {self, 1, cleaned};
  pthread_cleanup_push(clean_up, &outer);
  set_keys(self, NULL);
  exit_with_a_handler(self, cleaned);
  pthread_cleanup_pop(0);
}

static void end_by_pthread_exit(actor *self) {
  int cleaned = 0;
  run_child(self, set_keys_and_exit, &cleaned);
  EXPECT(self, cleaned, 2);
}

static void lock_and_end(actor *self, void *argument) {
  lock *it = argument;
  acquire(self, it, false);
  EXPECT(self, sem_post(&self->step->arrivals[0][0]), 0);
  maybe_pause(self);
  leave(self, it, false);
}

// The next to lock a robust mutex hears that its owner has ended, whether or not it was waiting.
static void end_with_a_robust_mutex(actor *self) {
  actor child;
  lock abandoned;
  life it = {.who = &child, .body = lock_and_end, .argument = &abandoned};
  bool joins_first = choose(self, 2), repairs = choose(self, 2);
  int form = vary(self, LOCK_FORMS), error;
  init_lock(&abandoned, ROBUST);
  begin_child(self, &it);
  EXPECT(self, RETRY(self, sem_wait(&self->step->arrivals[0][0])), 0);
  if (joins_first) join(&it);
  while ((error = attempt(self, &abandoned, false, form)) && error != EOWNERDEAD && !joins_first) sleep_briefly(self);
  EXPECT(self, error, EOWNERDEAD);
  EXPECT(self, abandoned.owners, 0);
  if (repairs) EXPECT(self, pthread_mutex_consistent(&abandoned.mutex), 0);
  EXPECT(self, pthread_mutex_unlock(&abandoned.mutex), 0);
  EXPECT(self, error = pthread_mutex_lock(&abandoned.mutex), repairs ? 0 : ENOTRECOVERABLE);
  record(self, error);
  if (repairs) EXPECT(self, pthread_mutex_unlock(&abandoned.mutex), 0);
  if (!joins_first) join(&it);
  EXPECT(self, pthread_mutex_destroy(&abandoned.mutex), 0);
}
