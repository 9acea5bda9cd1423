#include "../harness.h"

#include <semaphore.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <threads.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t condition = PTHREAD_COND_INITIALIZER;
static atomic_int stage;
static int turn;

static void await(int wanted) {
  while (stage < wanted) nap(1);
}

static void hold(void *unused) {
  pthread_mutex_lock(&mutex);
  stage = 1;
  await(2);
  nap(20);
  turn = 1;
  pthread_mutex_unlock(&mutex);
}

static void contend(void) {
  worker holder = start(hold, NULL);
  await(1);
  struct timespec end;
  SHOW(pthread_mutex_trylock(&mutex));
  SHOW_LASTS((end = in_ms(CLOCK_REALTIME, 30), pthread_mutex_timedlock(&mutex, &end)), 29);
  SHOW_LASTS((end = in_ms(CLOCK_MONOTONIC, 30), pthread_mutex_clocklock(&mutex, CLOCK_MONOTONIC, &end)), 29);
  SHOW(pthread_mutex_timedlock(&mutex, &(struct timespec){0, -1}));
  stage = 2;
  SHOW(pthread_mutex_lock(&mutex));
  SHOW(turn);
  finish(holder);
}

CASE(a_mutex_held_across_a_sleep_holds_up_only_its_waiter) { contend(); }

static void meddle(void *unused) {
  SHOW(pthread_mutex_trylock(&mutex));
  SHOW(pthread_mutex_unlock(&mutex));
  SHOW(pthread_cond_wait(&condition, &mutex));
}

CASE(a_recursive_mutex_belongs_to_one_worker) {
  mutex = (pthread_mutex_t)PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
  contend();
  SHOW(pthread_mutex_lock(&mutex));
  SHOW(pthread_mutex_unlock(&mutex));
  finish(start(meddle, NULL));
  SHOW(pthread_mutex_unlock(&mutex));
  SHOW(pthread_mutex_unlock(&mutex));
  SHOW(pthread_mutex_trylock(&mutex));
}

CASE(an_error_checking_mutex_belongs_to_one_worker) {
  mutex = (pthread_mutex_t)PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;
  contend();
  SHOW(pthread_mutex_lock(&mutex));
  SHOW(pthread_mutex_trylock(&mutex));
  finish(start(meddle, NULL));
  SHOW(pthread_mutex_unlock(&mutex));
}

static void hog(void *unused) {
  while (stage < 2) {
    pthread_mutex_lock(&mutex);
    stage |= 1;
    usleep(100);
    pthread_mutex_unlock(&mutex);
  }
}

CASE(a_waiter_gets_a_busy_mutex_in_the_end) {
  worker other = start(hog, NULL);
  await(1);
  SHOW(pthread_mutex_lock(&mutex));
  stage = 2;
  pthread_mutex_unlock(&mutex);
  finish(other);
}

CASE(a_loop_of_tries_lets_the_holder_run) {
  worker holder = start(hold, NULL);
  await(1);
  stage = 2;
  while (pthread_mutex_trylock(&mutex) == EBUSY) continue;
  SHOW(turn);
  finish(holder);
}

enum { PLAYERS = 4, ROUNDS = 100 };

static void play(void *seat) {
  for (int round = 0; round < ROUNDS; round++) {
    pthread_mutex_lock(&mutex);
    while (turn % PLAYERS != AS_INT(seat)) MUST(pthread_cond_wait(&condition, &mutex) == 0);
    turn++;
    pthread_cond_broadcast(&condition);
    pthread_mutex_unlock(&mutex);
  }
}

static void *play_on_thread(void *seat) {
  play(seat);
  return seat;
}

CASE(workers_and_real_threads_share_a_condition) {
  pthread_t threads[2];
  worker workers[] = {start(play, AS_ARG(0)), start(play, AS_ARG(1))};
  for (int i = 0; i < 2; i++) pthread_create(&threads[i], NULL, play_on_thread, AS_ARG(2 + i));
  void *seat;
  for (int i = 0; i < 2; i++) SHOW(pthread_join(threads[i], &seat));
  finish(workers[0]), finish(workers[1]);
  printf("%d turns, seat %d\n", turn, AS_INT(seat));
}

static void signal_soon(void *unused) {
  nap(20);
  pthread_mutex_lock(&mutex);
  pthread_cond_signal(&condition);
  pthread_mutex_unlock(&mutex);
}

CASE(a_timed_wait_goes_by_its_clock) {
  struct timespec end;
  pthread_mutex_lock(&mutex);
  SHOW_LASTS((end = in_ms(CLOCK_REALTIME, 30), pthread_cond_timedwait(&condition, &mutex, &end)), 29);
  SHOW(pthread_cond_clockwait(&condition, &mutex, CLOCK_MONOTONIC, &(struct timespec){-1, 0}));
  SHOW(pthread_cond_timedwait(&condition, &mutex, &(struct timespec){0, -1}));
  pthread_condattr_t attributes;
  pthread_condattr_init(&attributes);
  pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
  pthread_cond_init(&condition, &attributes);
  SHOW_LASTS((end = in_ms(CLOCK_MONOTONIC, 30), pthread_cond_timedwait(&condition, &mutex, &end)), 29);
  end.tv_sec += 1000;
  SHOW_WHILE(pthread_cond_timedwait(&condition, &mutex, &end), signal_soon, 0);
  SHOW(pthread_mutex_trylock(&mutex));
}

CASE(another_process_shares_a_mutex_and_a_condition) {
  struct {
    pthread_mutex_t mutex;
    pthread_cond_t condition;
    int raised;
  } *shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  pthread_mutexattr_t for_mutex;
  pthread_condattr_t for_condition;
  pthread_mutexattr_init(&for_mutex), pthread_mutexattr_setpshared(&for_mutex, PTHREAD_PROCESS_SHARED);
  pthread_condattr_init(&for_condition), pthread_condattr_setpshared(&for_condition, PTHREAD_PROCESS_SHARED);
  pthread_mutex_init(&shared->mutex, &for_mutex), pthread_cond_init(&shared->condition, &for_condition);
  pthread_mutex_lock(&shared->mutex);
  pid_t child = fork();
  if (child == 0) {
    pthread_mutex_lock(&shared->mutex);
    shared->raised = 1;
    pthread_cond_signal(&shared->condition);
    nap(30);
    _exit(pthread_mutex_unlock(&shared->mutex));
  }
  while (!shared->raised) pthread_cond_wait(&shared->condition, &shared->mutex);
  show_exit(child);
}

static void *wait_for_ever(void *fd) {
  pthread_cleanup_push(signal_soon, NULL);
  MUST(read(AS_INT(fd), &turn, 1) == 99);
  pthread_cleanup_pop(0);
  return NULL;
}

CASE(a_real_thread_is_cancelled_through_a_hook) {
  int ends[2];
  pthread_t thread;
  void *result;
  unix_pair(ends);
  pthread_create(&thread, NULL, wait_for_ever, AS_ARG(ends[0]));
  nap(20);
  pthread_cancel(thread);
  pthread_join(thread, &result);
  SHOW(result == PTHREAD_CANCELED);
}

static void *read_once(void *fd) { return AS_ARG(read(AS_INT(fd), (char[9]){0}, 9)); }
static int read_in_c11(void *fd) { return AS_INT(read_once(fd)); }

CASE(every_join_of_a_thread_lets_the_others_run) {
  int ends[2], number;
  pthread_t thread;
  void *result;
  struct timespec end = in_ms(CLOCK_REALTIME, 20);
  unix_pair(ends);
  pthread_create(&thread, NULL, read_once, AS_ARG(ends[0]));
  SHOW(pthread_timedjoin_np(thread, &result, &end));
  end = in_ms(CLOCK_MONOTONIC, 100000);
  SHOW_WHILE(pthread_clockjoin_np(thread, &result, CLOCK_MONOTONIC, &end), send_soon, ends[1]);
  thrd_create(&thread, read_in_c11, AS_ARG(ends[0]));
  SHOW_WHILE(thrd_join(thread, &number), send_soon, ends[1]);
  printf("%d %d\n", AS_INT(result), number);
}

static pthread_rwlock_t shelf = PTHREAD_RWLOCK_INITIALIZER;

static void browse(void *unused) {
  pthread_rwlock_rdlock(&shelf);
  stage = 1;
  await(2);
  nap(20);
  pthread_rwlock_unlock(&shelf);
}

CASE(a_writer_waits_for_readers) {
  worker reader = start(browse, NULL);
  await(1);
  struct timespec end = in_ms(CLOCK_REALTIME, 20);
  SHOW(pthread_rwlock_timedwrlock(&shelf, &end));
  SHOW(pthread_rwlock_rdlock(&shelf) + pthread_rwlock_unlock(&shelf));
  stage = 2;
  SHOW(pthread_rwlock_wrlock(&shelf));
  SHOW(pthread_rwlock_rdlock(&shelf));
  finish(reader);
}

static sem_t semaphore;

static void post_soon(void *unused) {
  nap(20);
  sem_post(&semaphore);
}

CASE(a_semaphore_waits) {
  struct timespec end = in_ms(CLOCK_REALTIME, 20);
  sem_init(&semaphore, 0, 0);
  SHOW(sem_timedwait(&semaphore, &end));
  SHOW_WHILE(sem_wait(&semaphore), post_soon, 0);
}

static void initialise(void) { nap(30), turn++; }

static void need_initialised(void *unused) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, initialise);
  MUST(turn == 1);
}

CASE(a_once_routine_may_block) { SHOW_WHILE((need_initialised(NULL), turn), need_initialised, 0); }

static pthread_barrier_t barrier;
static pthread_spinlock_t spin;

static void meet(void *unused) {
  pthread_spin_lock(&spin);
  int seen = turn;
  nap(5);
  turn = seen + 1;
  pthread_spin_unlock(&spin);
  stage += pthread_barrier_wait(&barrier) == PTHREAD_BARRIER_SERIAL_THREAD;
}

CASE(a_spin_lock_and_a_barrier_let_the_others_run) {
  pthread_spin_init(&spin, 0), pthread_barrier_init(&barrier, NULL, 2);
  SHOW_WHILE((meet(NULL), turn), meet, 0);
  SHOW(stage);
}

static mtx_t c11_mutex;
static cnd_t c11_condition;

static void signal_in_c11(void *unused) {
  mtx_lock(&c11_mutex);
  cnd_signal(&c11_condition);
  nap(20);
  mtx_unlock(&c11_mutex);
}

CASE(c11_locks_work_alike) {
  struct timespec end = in_ms(CLOCK_REALTIME, 20);
  mtx_init(&c11_mutex, mtx_timed), cnd_init(&c11_condition);
  SHOW(mtx_lock(&c11_mutex));
  SHOW(mtx_trylock(&c11_mutex));
  SHOW(cnd_timedwait(&c11_condition, &c11_mutex, &end));
  SHOW_WHILE(cnd_wait(&c11_condition, &c11_mutex), signal_in_c11, 0);
}

static pthread_rwlock_t busy_lock = PTHREAD_RWLOCK_INITIALIZER;
static sem_t busy_semaphore;

static void hog_lock(void *unused) {
  for (; stage < 2; pthread_rwlock_unlock(&busy_lock)) pthread_rwlock_wrlock(&busy_lock), stage |= 1, usleep(100);
}

static void hog_semaphore(void *unused) {
  for (; stage < 2; sem_post(&busy_semaphore)) sem_wait(&busy_semaphore), stage |= 1, usleep(100);
}

CASE(a_reader_gets_a_busy_lock_in_the_end) {
  worker other = start(hog_lock, NULL);
  await(1);
  SHOW(pthread_rwlock_rdlock(&busy_lock));
  stage = 2;
  pthread_rwlock_unlock(&busy_lock);
  finish(other);
}

CASE(a_waiter_gets_a_busy_semaphore_in_the_end) {
  sem_init(&busy_semaphore, 0, 1);
  worker other = start(hog_semaphore, NULL);
  await(1);
  SHOW(sem_wait(&busy_semaphore) == 0 && (errno = 0, stage = 2));
  sem_post(&busy_semaphore);
  finish(other);
}

static pthread_spinlock_t busy_spin;

static void release_in_turn(void *unused) { nap(5), sem_post(&busy_semaphore), nap(5), pthread_spin_unlock(&busy_spin); }

CASE(loops_of_other_tries_let_the_holder_run) {
  sem_init(&busy_semaphore, 0, 0);
  pthread_spin_init(&busy_spin, 0);
  pthread_spin_lock(&busy_spin);
  worker holder = start(release_in_turn, NULL);
  while (sem_trywait(&busy_semaphore) != 0) MUST(errno == EAGAIN);
  while (pthread_spin_trylock(&busy_spin) != 0) continue;
  SHOW(pthread_spin_trylock(&busy_spin));
  finish(holder);
}

#ifndef __i386__
static void say(void *text) { puts(text); }

static void nap_with_clean_up(void *milliseconds) {
  pthread_cleanup_push(say, "a worker's");
  nap(AS_INT(milliseconds));
  pthread_cleanup_pop(1);
}

static void overlap_clean_ups(void *unused) {
  worker first = start(nap_with_clean_up, AS_ARG(10)), second = start(nap_with_clean_up, AS_ARG(30));
  finish(first), finish(second);
}

static void *run_and_exit(void *unused) {
  pthread_cleanup_push(say, "the thread's");
  run(overlap_clean_ups);
  pthread_exit(NULL);
  pthread_cleanup_pop(0);
}

CASE(a_thread_exits_after_its_workers_clean_ups) {
  pthread_t thread;
  MUST(pthread_create(&thread, NULL, run_and_exit, NULL) == 0);
  SHOW(pthread_join(thread, NULL));
}
#endif
