// Needs contenders.c. An allocator's caches belong to the thread, so a task must not park inside it.
#include "clients.h"

#include <jemalloc/jemalloc.h>
#include <stdatomic.h>

enum { WORKERS = 50, BLOCKS = 64, ROUNDS = 10, LEAST_WAITS = 200 };
static rendezvous everyone = {WORKERS, 0};
static atomic_int allocating;

// How often a thread has stopped spinning and waited for the lock of a size class.
static uint64_t waits(void) {
  char name[64];
  unsigned bins;
  uint64_t count, total = 0;
  MUST(mallctl("epoch", NULL, NULL, &(uint64_t){1}, sizeof(uint64_t)) == 0);
  MUST(mallctl("arenas.nbins", &bins, &(size_t){sizeof bins}, NULL, 0) == 0);
  for (unsigned bin = 0; bin < bins; bin++, total += count) {
    snprintf(name, sizeof name, "stats.arenas.0.bins.%u.mutex.num_wait", bin);
    MUST(mallctl(name, &count, &(size_t){sizeof count}, NULL, 0) == 0);
  }
  return total;
}

static char *replace(char *block, size_t size) {
  allocating++;
#ifdef ON_COKERN
  MUST(allocating == 1);
#endif
  free(block);
  MUST(block = malloc(size));
  allocating--;
  return block;
}

static void allocate(void *arg) {
  char *blocks[BLOCKS] = {0}, mark = AS_INT(arg);
  size_t sizes[BLOCKS];
  unsigned state = mark;
  for (int round = 0; round < ROUNDS; round++) {
    for (int i = 0; i < BLOCKS; i++) {
      MUST(!blocks[i] || (blocks[i][0] == mark && blocks[i][sizes[i] - 1] == mark));
      sizes[i] = 1 + rand_r(&state) % (16 << i % 12);
      blocks[i] = replace(blocks[i], sizes[i]);
      blocks[i][0] = blocks[i][sizes[i] - 1] = mark;
    }
    meet(&everyone);
  }
  for (int i = 0; i < BLOCKS; i++) free(blocks[i]);
}

CASE(no_task_enters_the_allocator_while_another_is_inside) {
  uint64_t before = waits();
  do all_at_once(WORKERS, allocate);
  while (waits() - before < LEAST_WAITS);
  MUST(workers_took_no_threads());
}
