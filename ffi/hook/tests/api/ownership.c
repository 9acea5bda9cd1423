// Who owns what, where threads have no counterpart.
#include "../harness.h"

static pthread_key_t key;
static pthread_mutex_t mutex = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;

static void use_callers(void *value) {
  MUST(pthread_getspecific(key) == value && !pthread_mutex_lock(&mutex) && !pthread_mutex_unlock(&mutex));
}

static void run_job(void *value) {
  cokern_job_pool *pool;
  cokern_job *job;
  MUST(!pthread_setspecific(key, value) && !pthread_mutex_lock(&mutex) && !cokern_job_pool_new(&pool, 1, 0, 0));
  MUST(!cokern_job_start(pool, &job, use_callers, value) && !job && !cokern_job_pool_free(pool));
  MUST(pthread_mutex_unlock(&mutex) == 0);
}

CASE(a_job_has_the_keys_and_locks_of_its_caller) {
  MUST(pthread_key_create(&key, NULL) == 0);
  finish(start(run_job, &key));
}

static int blocks(int signal) {
  sigset_t mask;
  return pthread_sigmask(SIG_BLOCK, NULL, &mask) == 0 && sigismember(&mask, signal);
}

static void block_and_yield(void *signal) {
  sigset_t set;
  // The first yields find nothing to swap.
  for (int i = 0; i < 3; i++) MUST(cokern_yield() == 0);
  MUST(!sigemptyset(&set) && !sigaddset(&set, AS_INT(signal)) && !pthread_sigmask(SIG_BLOCK, &set, NULL));
  for (int i = 0; i < 9; i++) MUST(!cokern_yield() && blocks(AS_INT(signal)) && blocks(SIGUSR1) + blocks(SIGUSR2) == 1);
}

static void only_yield(void *unused) {
  for (int i = 0; i < 20; i++) MUST(!cokern_yield() && !blocks(SIGUSR1) && !blocks(SIGUSR2));
  MUST(!cokern_set_deadline(0, NULL) && cokern_yield() == -ETIMEDOUT);
}

static void *step(void *unused) {
  cokern_kernel *kernel;
  MUST(!cokern_kernel_new(&kernel, NULL) && !cokern_spawn_with(NULL, only_yield, NULL, NULL, kernel));
  MUST(!cokern_spawn_with(NULL, block_and_yield, AS_ARG(SIGUSR1), NULL, kernel));
  MUST(!cokern_spawn_with(NULL, block_and_yield, AS_ARG(SIGUSR2), NULL, kernel));
  for (bool finished = false; !finished;) {
    MUST(!cokern_kernel_step(kernel, 0, NULL, &finished) && !blocks(SIGUSR1) && !blocks(SIGUSR2));
  }
  return AS_ARG(cokern_kernel_free(kernel));
}

CASE(a_host_and_each_yielding_task_keep_their_masks) {
  pthread_t thread;
  MUST(!pthread_create(&thread, NULL, step, NULL) && !pthread_join(thread, NULL));
}

static void sleep_for_good(void *unused) { pause(); }

static void *cancel_then_run(void *unused) {
  cokern_kernel *kernel;
  MUST(!pthread_cancel(pthread_self()) && !cokern_kernel_new(&kernel, NULL));
  MUST(!cokern_spawn_with(NULL, sleep_for_good, NULL, NULL, kernel));
  return AS_ARG(cokern_kernel_run(kernel));
}

CASE(a_cancellation_that_comes_before_the_kernel_still_counts) {
  pthread_t thread;
  void *result;
  MUST(!pthread_create(&thread, NULL, cancel_then_run, NULL) && !pthread_join(thread, &result));
  MUST(result == PTHREAD_CANCELED);
}
