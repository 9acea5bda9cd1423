// Runs the random program of the seed in $SEED, checks each step against what POSIX allows, and prints
// the results that no schedule can change. A case draws its steps from some of the topics. The seed's
// remainder by 3 is how many of the workers are real threads.
#include "conditions.h"
#include "lifetimes.h"
#include "transfers.h"

enum {
  SLEEPS = 1 << 0,
  LOCKS = 1 << 1,
  CONDITIONS = 1 << 2,
  DESCRIPTORS = 1 << 3,
  STREAMS = 1 << 4,
  SHARED_STREAMS = 1 << 5,
  VALUES = 1 << 6,
  MASKS = 1 << 7,
  KILLS = 1 << 8,
  ABANDONED_LOCKS = 1 << 9,
  EXITS = 1 << 10,
};

#define KIND(take, fewest_parts, most_parts, topic) {#take, take, fewest_parts, most_parts, topic}

static const step_kind kinds[] = {
    KIND(sleep_briefly, 1, 1, SLEEPS),
    KIND(hold_locks, 1, MOST_PARTS, LOCKS),
    KIND(be_refused, 2, 3, LOCKS),
    KIND(read_together, 2, 3, LOCKS),
    KIND(pass_tokens, 2, MOST_PARTS, CONDITIONS),
    KIND(wait_in_vain, 1, 2, CONDITIONS),
    KIND(transfer_by_descriptor, 2, 2, DESCRIPTORS),
    KIND(transfer_by_stdio, 2, 2, STREAMS),
    KIND(share_a_stream, 3, MOST_PARTS, SHARED_STREAMS),
    KIND(set_key, 1, 2, VALUES),
    KIND(use_a_new_key, 1, 3, VALUES),
    KIND(end_with_values, 1, 1, VALUES),
    KIND(change_mask, 1, 2, MASKS | KILLS),
    KIND(raise_signal, 1, MOST_PARTS, MASKS),
    KIND(take_raised_signal, 1, 2, MASKS),
    KIND(end_with_signals, 1, 1, MASKS),
    KIND(kill_for_any_worker, 1, 1, KILLS),
    KIND(kill_for_one_worker, 2, 2, KILLS),
    KIND(end_with_a_robust_mutex, 1, 1, ABANDONED_LOCKS),
    KIND(end_by_pthread_exit, 1, 1, EXITS),
};

static void take_steps(actor *self, void *unused) {
  for (step *it = steps; it < steps + STEPS; it++) {
    for (int part = 0; part < it->parts; part++) {
      if (it->workers[part] != self->number) continue;
      self->part = part;
      self->choices = it->seed;
      self->step = it;
      it->kind->take(self);
      check_own_state(self);
      record(self, self->choices);
    }
  }
  self->step = NULL;
}

static void run_program(unsigned topics) {
  life lives[MOST_WORKERS];
  MUST(getenv("SEED") && sscanf(getenv("SEED"), "%" SCNu64, &seed) == 1);
  generate(kinds, LENGTH(kinds), topics | SLEEPS);
  for (int kind = 0; kind < LOCK_KINDS; kind++) init_lock(&locks[kind], kind);
  init_keys();
  limit_time();
  for (int i = 0; i < worker_count; i++) {
    lives[i] = (life){.who = &actors[i], .body = take_steps};
    begin(&lives[i], ALL_BITS);
  }
  for (int i = 0; i < worker_count; i++) join(&lives[i]);

  EXPECT(NULL, sent_handled, sent_count);
  printf("signals sent: %d\n", sent_handled);
  for (int i = 0; i < worker_count; i++) printf("worker %d: %016" PRIx64 "\n", i, actors[i].digest);
  for (int kind = 0; kind < SEMAPHORE; kind++) printf("lock %d: %d turns\n", kind, locks[kind].turns);
}

CASE(locks_and_conditions) { run_program(LOCKS | CONDITIONS); }
CASE(pipes_and_sockets) { run_program(DESCRIPTORS | LOCKS); }
CASE(streams) { run_program(STREAMS); }
CASE(shared_streams) { run_program(SHARED_STREAMS); }
CASE(keys_and_destructors) { run_program(VALUES); }
CASE(masks_and_raised_signals) { run_program(MASKS); }
CASE(signals_to_the_process) { run_program(KILLS | LOCKS | CONDITIONS | DESCRIPTORS); }
CASE(abandoned_robust_mutexes) { run_program(ABANDONED_LOCKS); }
CASE(exits) { run_program(EXITS); }
CASE(everything) { run_program(~0u); }
