// Linked into a program with jemalloc, it adds real threads that contend for the one arena's locks
// from before `main` until the exit.
#define _GNU_SOURCE
#undef NDEBUG

#include <assert.h>
#include <jemalloc/jemalloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { CONTENDERS = 2, BLOCKS = 256 };

// With small caches, many calls need the arena.
const char *malloc_conf = "narenas:1,tcache_nslots_small_min:2,tcache_nslots_small_max:4,abort_conf:true";

static pthread_t contenders[CONTENDERS];
static atomic_bool is_exiting;

// jemalloc spins before it waits, so on few processors a wait needs a holder that has been preempted.
static void stall(int signal) { nanosleep(&(struct timespec){0, 300000}, NULL); }

static timer_t timer_of_this_thread(void) {
  timer_t timer;
  struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGRTMIN, ._sigev_un._tid = gettid()};
  assert(timer_create(CLOCK_MONOTONIC, &event, &timer) == 0);
  return timer;
}

static void *contend(void *seed) {
  unsigned state = (uintptr_t)seed;
  void *blocks[BLOCKS] = {0};
  timer_t timer = timer_of_this_thread();
  while (!is_exiting) {
    // Set anew each time, so that stalls cannot follow each other without end.
    assert(timer_settime(timer, 0, &(struct itimerspec){.it_value = {0, 20000}}, NULL) == 0);
    for (int i = 0; i < 4 * BLOCKS; i++) {
      void **block = &blocks[rand_r(&state) % BLOCKS];
      free(*block);
      assert((*block = malloc(1 + rand_r(&state) % (16 << rand_r(&state) % 12))));
    }
  }
  assert(timer_delete(timer) == 0);
  return NULL;
}

static void check_that_malloc_is_jemallocs(void) {
  unsigned arenas;
  uint64_t *allocated;
  assert(mallctl("opt.narenas", &arenas, &(size_t){sizeof arenas}, NULL, 0) == 0 && arenas == 1);
  assert(mallctl("thread.allocatedp", &allocated, &(size_t){sizeof allocated}, NULL, 0) == 0);
  uint64_t before = *(volatile uint64_t *)allocated;
  void *volatile block = malloc(100);
  assert(*(volatile uint64_t *)allocated >= before + 100);
  free(block);
}

// Its priority puts it before the count in thread_count.h.
__attribute__((constructor(101))) static void start_contenders(void) {
  check_that_malloc_is_jemallocs();
  assert(sigaction(SIGRTMIN, &(struct sigaction){.sa_handler = stall, .sa_flags = SA_RESTART}, NULL) == 0);
  for (uintptr_t i = 0; i < CONTENDERS; i++) assert(pthread_create(&contenders[i], NULL, contend, (void *)i) == 0);
}

__attribute__((destructor)) static void stop_contenders(void) {
  is_exiting = 1;
  for (int i = 0; i < CONTENDERS; i++) assert(pthread_join(contenders[i], NULL) == 0);
}
