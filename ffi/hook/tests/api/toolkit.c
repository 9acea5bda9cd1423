#include "../harness.h"

static int total;

static void add(void *amount) { total += AS_INT(amount); }

static void *accumulate(void *amount) {
  int sum = 0;
  do {
    sum += AS_INT(amount);
    MUST(usleep(1) == 0);
    if (cokern_coroutine_suspend(AS_ARG(sum), &amount) == -ECANCELED) {
      MUST(cokern_coroutine_suspend(NULL, NULL) == -ECANCELED);
      return AS_ARG(total = -sum);
    }
  } while (amount);
  return "done";
}

static void *use_a_coroutine(void *unused) {
  cokern_coroutine *coroutine;
  void *output;
  bool ended;
  MUST(cokern_coroutine_new(&coroutine, accumulate, NULL) == 0);
  MUST(cokern_coroutine_resume(coroutine, AS_ARG(2), &output, &ended) == 0 && output == AS_ARG(2));
  MUST(cokern_coroutine_resume(coroutine, AS_ARG(3), &output, &ended) == 0 && output == AS_ARG(5) && !ended);
  MUST(cokern_coroutine_resume(coroutine, NULL, &output, &ended) == 0 && ended && !strcmp(output, "done"));
  MUST(cokern_coroutine_resume(coroutine, NULL, NULL, NULL) == -ESRCH && cokern_coroutine_free(coroutine) == 0);
  MUST(cokern_coroutine_new(&coroutine, accumulate, NULL) == 0 && cokern_coroutine_free(coroutine) == 0);
  MUST(cokern_coroutine_new(&coroutine, accumulate, NULL) == 0);
  MUST(cokern_coroutine_resume(coroutine, AS_ARG(9), NULL, NULL) == 0);
  MUST(cokern_coroutine_free(coroutine) == 0 && total == -9);
  return NULL;
}

CASE(coroutines_pass_values_with_and_without_a_task) {
  pthread_t thread;
  use_a_coroutine(NULL);
  total = 0;
  MUST(pthread_create(&thread, NULL, use_a_coroutine, NULL) == 0 && pthread_join(thread, NULL) == 0);
}

static void *block_in_coroutine(void *self) {
  void *value;
  MUST(cokern_coroutine_resume(self, NULL, NULL, NULL) == -EBUSY && cokern_coroutine_free(self) == -EBUSY);
  MUST(cokern_local_get(&total, &value) == 0 && !value && cokern_local_set(&total, AS_ARG(10), add) == 0);
  MUST(cokern_yield() == 0 && total == 1);
  return NULL;
}

static void set_a_local(void *unused) {
  MUST(cokern_local_set(&total, AS_ARG(99), add) == 0 && cokern_local_set(&total, AS_ARG(1), add) == 0);
}

CASE(locals_belong_to_a_task_or_a_coroutine) {
  cokern_coroutine *coroutine;
  void *value;
  MUST(cokern_local_set(&total, "mine", NULL) == 0 && cokern_spawn(NULL, set_a_local, NULL) == 0);
  MUST(cokern_coroutine_new(&coroutine, block_in_coroutine, NULL) == 0);
  MUST(cokern_coroutine_resume(coroutine, coroutine, NULL, NULL) == 0 && total == 11);
  MUST(cokern_local_get(&total, &value) == 0 && strcmp(value, "mine") == 0);
  MUST(cokern_local_set(&total, NULL, NULL) == 0 && cokern_local_get(&total, &value) == 0 && !value);
  MUST(cokern_coroutine_free(coroutine) == 0);
}

static void consume(void *channel) {
  void *message;
  int result;
  while ((result = cokern_channel_recv(channel, &message)) == 0) add(message);
  MUST(result == -EPIPE);
}

CASE(a_channel_delivers_until_it_is_closed) {
  cokern_channel *channel;
  void *message;
  MUST(cokern_channel_new(&channel, 1) == 0 && cokern_channel_try_recv(channel, &message) == -EAGAIN);
  MUST(cokern_channel_try_send(channel, AS_ARG(100)) == 0 && cokern_channel_try_send(channel, NULL) == -EAGAIN);
  worker consumer = start(consume, channel);
  for (int i = 1; i <= 10; i++) MUST(cokern_channel_send(channel, AS_ARG(i)) == 0);
  MUST(cokern_sleep(1000) == 0 && cokern_channel_free(channel) == -EBUSY && cokern_channel_close(channel) == 0);
  finish(consumer);
  MUST(total == 155 && cokern_channel_send(channel, NULL) == -EPIPE && cokern_channel_free(channel) == 0);
}

static cokern_mutex *mutex;
static cokern_cond *cond;

static void raise_total(void *unused) {
  MUST(cokern_mutex_unlock(mutex) == -EPERM && cokern_mutex_try_lock(mutex) == -EAGAIN);
  MUST(cokern_mutex_lock(mutex) == 0 && cokern_cond_signal(cond) == 0 && cokern_yield() == 0);
  total = 1;
  MUST(cokern_mutex_unlock(mutex) == 0);
}

CASE(a_condition_hands_its_mutex_over) {
  uint64_t now;
  MUST(cokern_mutex_new(&mutex) == 0 && cokern_cond_new(&cond) == 0 && cokern_cond_wait(cond, mutex) == -EPERM);
  MUST(cokern_mutex_lock(mutex) == 0 && cokern_mutex_lock(mutex) == -EDEADLK);
  worker other = start(raise_total, NULL);
  MUST(cokern_yield() == 0 && cokern_cond_wait(cond, mutex) == 0 && total == 1);
  finish(other);
  MUST(cokern_now(&now) == 0 && cokern_set_deadline(now + 1000000, NULL) == 0);
  MUST(cokern_cond_wait(cond, mutex) == -ETIMEDOUT && cokern_mutex_free(mutex) == -EBUSY);
  MUST(cokern_cond_broadcast(cond) == 0 && cokern_mutex_unlock(mutex) == 0);
  MUST(cokern_mutex_free(mutex) == 0 && cokern_cond_free(cond) == 0);
}

static void work(void *limit) {
  static int running;
  MUST(++running <= AS_INT(limit) && usleep(1000) == 0);
  running--, total++;
}

static void work_for_ever(void *unused) { total = cokern_sleep(UINT64_MAX); }

CASE(a_pool_bounds_what_runs) {
  cokern_pool *pool;
  MUST(cokern_pool_new(&pool, 0, 0) == -EINVAL && cokern_pool_new(&pool, 2, 0) == 0);
  for (int i = 0; i < 10; i++) MUST(cokern_pool_submit(pool, work, AS_ARG(2)) == 0);
  MUST(cokern_pool_wait(pool) == 0 && total == 10 && cokern_pool_resize(pool, 1) == 0);
  MUST(cokern_pool_try_submit(pool, work_for_ever, NULL) == 0 && cokern_pool_try_submit(pool, add, NULL) == -EAGAIN);
  MUST(cokern_sleep(1000000) == 0 && cokern_pool_cancel(pool) == 0 && cokern_pool_wait(pool) == 0);
  MUST(total == -ECANCELED && cokern_pool_free(pool) == 0);
}

static void count_if_cancelled(void *unused) { total += cokern_sleep(UINT64_MAX) == -ECANCELED; }

static cokern_pool *pool_with(int functions) {
  cokern_pool *pool;
  MUST(cokern_pool_new(&pool, 10, 0) == 0);
  for (int i = 0; i < functions; i++) MUST(cokern_pool_try_submit(pool, count_if_cancelled, NULL) == 0);
  return pool;
}

CASE(a_cancelled_pool_calls_what_it_accepted) {
  cokern_pool *pool = pool_with(2);
  MUST(cokern_sleep(1000000) == 0);
  for (int i = 0; i < 3; i++) MUST(cokern_pool_try_submit(pool, count_if_cancelled, NULL) == 0);
  MUST(cokern_pool_cancel(pool) == 0);
  // It comes after the cancellation, so its sleep succeeds.
  MUST(cokern_pool_try_submit(pool, work, AS_ARG(1)) == 0);
  MUST(cokern_pool_wait(pool) == 0 && total == 6 && cokern_pool_free(pool) == 0);
}

static void leave_a_pool(void *unused) { MUST(cokern_pool_free(pool_with(5)) == 0); }

static void *end_kernels_with_pools(void *unused) {
  MUST(cokern_run(leave_a_pool, NULL) == -EDEADLK && total == 5);
  for (int steps = 0; steps < 3; steps++) {
    cokern_kernel *kernel;
    total = 0;
    MUST(cokern_kernel_new(&kernel, NULL) == 0 && cokern_spawn_with(NULL, leave_a_pool, NULL, NULL, kernel) == 0);
    for (int i = 0; i <= steps; i++) MUST(cokern_kernel_step(kernel, 0, NULL, NULL) == 0);
    MUST(cokern_kernel_free(kernel) == 0 && total == 5);
  }
  return NULL;
}

CASE(a_kernel_that_ends_calls_what_its_pools_accepted) {
  pthread_t thread;
  MUST(pthread_create(&thread, NULL, end_kernels_with_pools, NULL) == 0 && pthread_join(thread, NULL) == 0);
}

static void sign(void *unused) {
  MUST(cokern_job_block_pause(true) == 0 && cokern_job_pause() == 0 && cokern_job_block_pause(false) == 0);
  MUST(cokern_job_block_pause(false) == -EINVAL && cokern_yield() == -EPERM);
  MUST(cokern_job_watch(3, COKERN_READABLE) == 0 && cokern_job_pause() == 0);
  MUST(cokern_job_watch(3, 0) == 0 && cokern_job_watch(4, COKERN_WRITABLE) == 0);
  total = cokern_job_pause();
}

CASE(a_job_pauses_with_its_sources) {
  cokern_job_pool *pool;
  cokern_job *job, *second;
  cokern_source list[2];
  size_t count = 2;
  MUST(cokern_job_pool_new(&pool, 1, 1, 0) == 0 && cokern_job_start(pool, &job, sign, NULL) == 0 && job);
  MUST(cokern_job_start(pool, &second, add, NULL) == -ENOBUFS && !second);
  MUST(cokern_job_sources(job, false, list, &count) == 0 && count == 1 && list[0].source == 3);
  MUST(cokern_job_resume(&job) == 0 && cokern_job_sources(job, true, list, &count) == -ENOBUFS && count == 2);
  MUST(cokern_job_sources(job, true, list, &count) == 0 && list[0].interest == 0 && list[1].source == 4);
  MUST(cokern_job_cancel(job) == 0 && total == -ECANCELED);
  MUST(cokern_job_start(pool, &job, sign, NULL) == 0 && cokern_job_pool_free(pool) == 0);
  while (job) MUST(cokern_job_resume(&job) == 0);
  MUST(total == 0 && cokern_job_resume(&job) == -EINVAL);
}

static void suspend_and_sleep(void *unused) { MUST(cokern_coroutine_suspend(NULL, NULL) == 0 && cokern_sleep(1) == 0); }

static void *suspend_in_a_shield(void *unused) {
  MUST(cokern_shield(suspend_and_sleep, NULL) == 0 && cokern_sleep(1) == -ETIMEDOUT);
  return NULL;
}

CASE(a_coroutines_shield_does_not_cover_its_resumer) {
  cokern_coroutine *coroutine;
  MUST(cokern_coroutine_new(&coroutine, suspend_in_a_shield, NULL) == 0 && cokern_set_deadline(1, NULL) == 0);
  for (int i = 0; i < 2; i++) MUST(cokern_coroutine_resume(coroutine, NULL, NULL, NULL) == 0 && cokern_sleep(1) == -ETIMEDOUT);
  MUST(cokern_coroutine_free(coroutine) == 0);
}

static void fork_in_job(void *child) { *(pid_t *)child = fork(); }

CASE(the_child_of_a_fork_in_a_job_is_no_task) {
  cokern_job_pool *pool;
  cokern_job *job;
  pid_t child;
  int status;
  MUST(cokern_job_pool_new(&pool, 1, 0, 0) == 0 && cokern_job_start(pool, &job, fork_in_job, &child) == 0);
  if (child == 0) _exit(cokern_yield() != -EPERM);
  MUST(waitpid(child, &status, 0) == child && status == 0 && cokern_job_pool_free(pool) == 0);
}
