// A program is one list of steps, each for one worker or a few, and every worker takes its own steps
// in that order. It cannot deadlock: all the workers of the first unfinished step have reached it,
// and no step holds a lock while it waits for a worker that may still be in another.
#pragma once
#include "../../harness.h"

#include <inttypes.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdbool.h>

#define LENGTH(array) ((int)(sizeof(array) / sizeof *(array)))

enum { STEPS = 150, MOST_WORKERS = 7, MOST_PARTS = 4, KEYS = 4, RAISED_SIGNALS = 3 };

typedef struct actor actor;

typedef struct {
  const char *name;
  void (*take)(actor *);
  int fewest_parts, most_parts;
  unsigned topic;
} step_kind;

typedef struct {
  const step_kind *kind;
  uint64_t seed;
  int parts, workers[MOST_PARTS];
  // What its workers share.
  sem_t arrivals[MOST_PARTS][MOST_PARTS];
  pthread_cond_t condition;
  pthread_key_t key;
  int tokens, ends[2];
  FILE *stream;
} step;

// The value of a key.
typedef struct {
  int key, revivals, destructions;
} cell;

// A worker, and what POSIX says that its state must be.
struct actor {
  int number, part;
  bool is_thread;
  step *_Atomic step;
  // All the workers of a step draw the same numbers from `choices`. How many they draw from `jitter`
  // depends on the schedule.
  uint64_t choices, jitter, digest;

  cell cells[KEYS][2], *values[KEYS];

  // Sets of signals, a bit for each. While the mask changes, `may_handle` has what either lets in.
  unsigned blocked;
  atomic_uint may_handle;
  int pending[RAISED_SIGNALS], deliveries[RAISED_SIGNALS];
  atomic_int handled[RAISED_SIGNALS], addressed_handled;
};

static uint64_t seed;
static step steps[STEPS];
static actor actors[MOST_WORKERS];
static int worker_count;

// SplitMix64.
static uint64_t next(uint64_t *state) {
  uint64_t bits = *state += UINT64_C(0x9e3779b97f4a7c15);
  bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
  bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
  return bits ^ bits >> 31;
}

static int below(uint64_t *state, int bound) { return next(state) % bound; }
static int choose(actor *self, int bound) { return below(&self->choices, bound); }
static int vary(actor *self, int bound) { return below(&self->jitter, bound); }

// Adds a result that no schedule can change to the worker's digest.
static void record(actor *self, uint64_t result) {
  uint64_t state = self->digest ^ result;
  self->digest = next(&state);
}

static void generate(const step_kind *kinds, int kind_count, unsigned topics) {
  uint64_t state = seed;
  worker_count = MOST_PARTS + below(&state, MOST_WORKERS - MOST_PARTS + 1);
  for (int i = 0; i < worker_count; i++) {
    actors[i] = (actor){.number = i, .is_thread = i < (int)(seed % 3), .jitter = next(&state)};
  }
  for (step *it = steps; it < steps + STEPS; it++) {
    do it->kind = &kinds[below(&state, kind_count)];
    while (!(it->kind->topic & topics));
    it->seed = next(&state);
    it->parts = it->kind->fewest_parts + below(&state, it->kind->most_parts - it->kind->fewest_parts + 1);
    unsigned cast = 0;
    for (int part = 0; part < it->parts; part++) {
      do it->workers[part] = below(&state, worker_count);
      while (cast >> it->workers[part] & 1);
      cast |= 1u << it->workers[part];
      for (int other = 0; other < it->parts; other++) MUST(sem_init(&it->arrivals[part][other], 0, 0) == 0);
    }
    MUST(pthread_cond_init(&it->condition, NULL) == 0);
  }
}
