// What a thread owns: keys, signal mask, locale, floating-point flags and locks.
#include "../harness.h"

#include <fenv.h>
#include <locale.h>
#include <netdb.h>
#include <threads.h>

static pthread_key_t key;
static tss_t c11_key;

static void announce(void *value) {
  nap(1);
  printf("destroying %d, which the key no longer has: %d\n", AS_INT(value), !pthread_getspecific(key));
  if (AS_INT(value) % 10 < 9) MUST(pthread_setspecific(key, AS_ARG(AS_INT(value) + 1)) == 0);
}

static void keep_value(void *value) {
  MUST(!pthread_getspecific(key) && !tss_get(c11_key));
  MUST(pthread_setspecific(key, value) == 0 && tss_set(c11_key, value) == thrd_success);
  nap(AS_INT(value) * 4);
  MUST(pthread_getspecific(key) == value && tss_get(c11_key) == value);
}

CASE(keys_have_destructors_that_run_four_times_at_most) {
  MUST(pthread_key_create(&key, announce) == 0 && tss_create(&c11_key, NULL) == thrd_success);
  MUST(pthread_setspecific(key, AS_ARG(99)) == 0);
  worker first = start(keep_value, AS_ARG(18)), second = start(keep_value, AS_ARG(100));
  finish(first), finish(second);
  SHOW(pthread_getspecific(key));
}

static void outlive_key(void *unused) {
  pthread_key_t old = key;
  MUST(pthread_setspecific(key, AS_ARG(9)) == 0 && pthread_key_delete(key) == 0);
  SHOW(pthread_setspecific(old, AS_ARG(9)));
  MUST(pthread_key_create(&key, announce) == 0);
  printf("the same number: %d, with %p\n", key == old, pthread_getspecific(key));
}

CASE(a_deleted_key_leaves_no_value) {
  MUST(pthread_key_create(&key, announce) == 0);
  finish(start(outlive_key, NULL));
}

// The usual way for a library to free what it keeps in a compiled variable.
static __thread int *cache;
static _Atomic int caches;

static void free_cache(void *value) {
  *(int *)value = 0;
  caches--;
  free(value);
}

static void use_cache(void *unused) {
  if (!cache) {
    caches++;
    *(cache = malloc(sizeof *cache)) = 7;
    MUST(pthread_setspecific(key, cache) == 0);
  }
  MUST(*cache == 7);
}

static void use_cache_in_turn(void *unused) {
  for (int i = 0; i < 3; i++) finish(start(use_cache, NULL));
}

static void *run_cache_users(void *unused) {
  run(use_cache_in_turn);
  return NULL;
}

CASE(a_value_that_a_compiled_variable_holds_lasts_as_long_as_that) {
  pthread_t thread;
  MUST(pthread_key_create(&key, free_cache) == 0);
  MUST(pthread_create(&thread, NULL, run_cache_users, NULL) == 0 && pthread_join(thread, NULL) == 0);
  SHOW(caches);
}

static void change_mask(int how, int signal) {
  sigset_t set;
  MUST(!sigemptyset(&set) && !sigaddset(&set, signal) && !sigprocmask(how, &set, NULL));
}

static int is_pending(int signal) {
  sigset_t set;
  return sigpending(&set) == 0 && sigismember(&set, signal);
}

static void break_a_pipe(void *unused) {
  int ends[2];
  change_mask(SIG_BLOCK, SIGPIPE);
  MUST(pipe(ends) == 0 && close(ends[0]) == 0);
  SHOW(write(ends[1], "x", 1));
  nap(50);
  SHOW(is_pending(SIGPIPE));
}

CASE(a_blocked_sigpipe_reaches_nobody_else) {
  worker writer = start(break_a_pipe, NULL);
  for (int i = 0; i < 20; i++) nap(5), MUST(!is_pending(SIGPIPE));
  finish(writer);
  SHOW(is_pending(SIGPIPE));
}

static void sleep_unblocked(void *unused) {
  change_mask(SIG_UNBLOCK, SIGUSR1);
  SHOW(pause());
}

static void signal_soon(void *unused) {
  let_it_block();
  kill(getpid(), SIGUSR1);
}

CASE(a_signal_goes_to_the_one_that_lets_it_in) {
  signal(SIGUSR1, ignore_signal);
  change_mask(SIG_BLOCK, SIGUSR1);
  worker sleeper = start(sleep_unblocked, NULL), sender = start(signal_soon, NULL);
  int slept = usleep(600000);
  finish(sleeper), finish(sender);
  SHOW(slept);
}

static volatile sig_atomic_t handled;
static void count(int signal) { handled++; }

static void look_after_signal(void *unused) {
  signal_soon(NULL);
  nap(20);
  printf("handled during the wait: %d\n", handled);
}

CASE(the_mask_of_ppoll_holds_a_signal_back) {
  sigset_t set;
  signal(SIGUSR1, count);
  change_mask(SIG_BLOCK, SIGUSR1);
  worker sender = start(look_after_signal, NULL);
  change_mask(SIG_UNBLOCK, SIGUSR1);
  MUST(!sigemptyset(&set) && !sigaddset(&set, SIGUSR1));
  int result = ppoll(NULL, 0, &(struct timespec){1, 0}, &set);
  finish(sender);
  printf("%d, and handled after it: %d\n", result, handled);
}

static void use_utf8(void *unused) {
  locale_t own = newlocale(LC_ALL_MASK, "C.UTF-8", 0);
  MUST(own && uselocale(own) == LC_GLOBAL_LOCALE);
  nap(60);
  MUST(uselocale(0) == own && MB_CUR_MAX > 1);
}

CASE(a_locale_stays_with_its_user) {
  worker user = start(use_utf8, NULL);
  nap(20);
  SHOW(MB_CUR_MAX);
  finish(user);
  SHOW(uselocale(0) == LC_GLOBAL_LOCALE);
}

static void divide_by_zero(void *unused) {
  volatile long double zero = 0, quotient = 1 / zero;
  volatile double also = 1 / (double)zero;
  feraiseexcept(FE_OVERFLOW);
  nap(60);
  MUST(quotient == also && fetestexcept(FE_DIVBYZERO | FE_OVERFLOW) == (FE_DIVBYZERO | FE_OVERFLOW));
}

CASE(floating_point_flags_neither_show_nor_trap_elsewhere) {
  worker divider = start(divide_by_zero, NULL);
  feenableexcept(FE_DIVBYZERO);
  nap(20);
  volatile long double one = 1, sum = one + one;
  printf("%d, flags %d\n", (int)sum, fetestexcept(FE_DIVBYZERO | FE_OVERFLOW));
  feclearexcept(FE_ALL_EXCEPT);
  finish(divider);
}

static pthread_mutex_t robust[3];

static void end_with_two(void *unused) {
  for (int i = 0; i < 3; i++) MUST(pthread_mutex_lock(&robust[i]) == 0);
  MUST(pthread_mutex_unlock(&robust[1]) == 0);
  let_it_block();
}

static void *inherit_mutex(void *unused) {
  int result = pthread_mutex_lock(&robust[2]);
  MUST(pthread_mutex_consistent(&robust[2]) == 0 && pthread_mutex_unlock(&robust[2]) == 0);
  return AS_ARG(result);
}

CASE(a_robust_mutex_passes_to_a_waiting_task_or_thread) {
  pthread_mutexattr_t attributes;
  pthread_t thread;
  void *result;
  MUST(!pthread_mutexattr_init(&attributes) && !pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST));
  for (int i = 0; i < 3; i++) MUST(pthread_mutex_init(&robust[i], &attributes) == 0);
  worker holder = start(end_with_two, NULL);
  while (pthread_mutex_trylock(&robust[2]) == 0) pthread_mutex_unlock(&robust[2]), nap(1);
  MUST(pthread_create(&thread, NULL, inherit_mutex, NULL) == 0);
  SHOW(pthread_mutex_unlock(&robust[0]));
  SHOW(pthread_mutex_lock(&robust[1]));
  SHOW(pthread_mutex_lock(&robust[0]));
  MUST(pthread_join(thread, &result) == 0);
  SHOW(AS_INT(result));
  SHOW(pthread_mutex_unlock(&robust[0]));
  SHOW(pthread_mutex_lock(&robust[0]));
  SHOW(pthread_mutex_unlock(&robust[1]));
  finish(holder);
}

static void lend_signal_stack(void *milliseconds) {
  stack_t own = {.ss_sp = malloc(1 << 16), .ss_size = 1 << 16}, before, found;
  MUST(sigaltstack(&own, &before) == 0);
  nap(AS_INT(milliseconds));
  MUST(sigaltstack(&before, &found) == 0 && found.ss_sp == own.ss_sp);
}

CASE(a_stack_for_signals_stays_with_its_owner) {
  stack_t before, after;
  MUST(sigaltstack(NULL, &before) == 0);
  worker first = start(lend_signal_stack, AS_ARG(20)), second = start(lend_signal_stack, AS_ARG(40));
  finish(first), finish(second);
  SHOW(sigaltstack(NULL, &after) == 0 && after.ss_sp == before.ss_sp);
}

static void await_own_signal(void *unused) {
  sigset_t set;
  MUST(!sigemptyset(&set) && !sigaddset(&set, SIGUSR1) && !kill(getpid(), SIGUSR1) && !usleep(1000));
  SHOW(sigwaitinfo(&set, NULL));
}

CASE(the_child_of_a_fork_forgets_the_masks_of_the_others) {
  worker other = start(send_soon, AS_ARG(open("/dev/null", O_WRONLY)));
  nap(1);
  pid_t child = fork();
  if (child == 0) change_mask(SIG_BLOCK, SIGUSR1), run(await_own_signal), _exit(0);
  show_exit(child), finish(other);
}
