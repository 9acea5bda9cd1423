// Leaving by other ways than a return: `pthread_exit`, `pthread_cancel` and a handler's `longjmp`.
#include "../harness.h"

#include <semaphore.h>
#include <setjmp.h>
#include <sys/eventfd.h>

static void say(void *text) {
  nap(1);
  puts(text);
}

static void exit_from_depth(void *unused) {
  pthread_key_t key;
  MUST(pthread_key_create(&key, say) == 0 && pthread_setspecific(key, "the key") == 0);
  pthread_cleanup_push(say, "outer");
  pthread_cleanup_push(say, "popped");
  pthread_cleanup_pop(0);
  pthread_cleanup_push(say, "inner");
  nap(5);
  pthread_exit(NULL);
  pthread_cleanup_pop(0);
  pthread_cleanup_pop(0);
}

static void keep_a_cleanup(void *unused) {
  pthread_cleanup_push(say, "another's");
  nap(30);
  pthread_cleanup_pop(0);
}

CASE(an_exit_runs_only_its_own_cleanups) {
  worker leaver = start(exit_from_depth, NULL), other = start(keep_a_cleanup, NULL);
  finish(leaver), finish(other);
  puts("joined");
}

static int ends[2], form;
static pthread_mutex_t mutex = PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;
static void unlock(void *unused) { printf("unlock = %d\n", pthread_mutex_unlock(&mutex)); }

enum { FORMS = 9 };

static void block_for_good(void *unused) {
  pthread_cond_t condition = PTHREAD_COND_INITIALIZER;
  char line[8];
  volatile size_t length = sizeof line;
  eventfd_t count;
  sem_t semaphore;
  MUST(pthread_mutex_lock(&mutex) == 0 && sem_init(&semaphore, 0, 0) == 0);
  pthread_cleanup_push(unlock, NULL);
  switch (form) {
    case 0: sleep(100); break;
    case 1: SHOW(read(ends[0], line, length)); break;
    case 2: pthread_cond_wait(&condition, &mutex); break;
    case 3: sem_wait(&semaphore); break;
    case 4: SHOW(fgets(line, sizeof line, fdopen(dup(ends[0]), "r"))); break;
    case 5: eventfd_read(eventfd(0, 0), &count); break;
    case 6: poll(&(struct pollfd){ends[0], POLLIN, 0}, length / sizeof line, -1); break;
    case 7: SHOW(system("exec sleep 100")); break;
    default:
      pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL);
      SHOW(usleep(300000));
      pthread_setcancelstate(PTHREAD_CANCEL_ENABLE, NULL);
      pthread_testcancel();
  }
  puts("not cancelled");
  pthread_cleanup_pop(0);
}

static void *run_blocker(void *as_plain_thread) {
  pthread_cleanup_push(say, "the thread's own");
  as_plain_thread ? block_for_good(NULL) : run(block_for_good);
  pthread_cleanup_pop(0);
  return NULL;
}

static void cancel_each_form(void *as_plain_thread) {
  MUST(pipe(ends) == 0);
  for (form = 0; form < FORMS; form++) {
    pthread_t thread;
    void *result;
    MUST(pthread_create(&thread, NULL, run_blocker, as_plain_thread) == 0);
    while (pthread_mutex_trylock(&mutex) == 0) {
      pthread_mutex_unlock(&mutex), nap(50);
      if (form == 2) break;
    }
    nap(20);
    MUST(pthread_cancel(thread) == 0 && pthread_join(thread, &result) == 0);
    printf("form %d was cancelled: %d\n", form, result == PTHREAD_CANCELED);
  }
}

CASE(a_cancelled_thread_leaves_each_kind_of_wait) { cancel_each_form(NULL); }
CASE(so_does_a_thread_with_no_kernel) { cancel_each_form("plain"); }

static void exit_with_seven(void *unused) { pthread_exit(AS_ARG(7)); }

static void *run_exiter(void *unused) {
  run(exit_with_seven);
  return NULL;
}

CASE(the_first_task_exits_for_its_thread) {
  pthread_t thread;
  void *result;
  MUST(pthread_create(&thread, NULL, run_exiter, NULL) == 0 && pthread_join(thread, &result) == 0);
  SHOW(AS_INT(result));
}

static sigjmp_buf target;
static void jump_out(int signal) { siglongjmp(target, signal); }

static _Atomic int is_over;

static void spin(void *unused) {
  while (!is_over) {
    for (double end = now_ms() + 5; now_ms() < end;) continue;
    nap(0);
  }
}

static void time_out_by_jump(void) {
  char line[8];
  FILE *stream = fdopen(ends[0], "r");
  signal(SIGALRM, jump_out);
  for (form = 0; form < 3; form++) {
    if (sigsetjmp(target, 1) == 0) {
      ualarm(100000, 0);
      SHOW(form == 0 ? read(ends[0], line, 1) : form == 1 ? pause() : !fgets(line, sizeof line, stream));
    }
    printf("form %d has ended\n", form);
  }
  worker writer = start(send_soon, AS_ARG(ends[1]));
  printf("%s\n", fgets(line, 6, stream));
  finish(writer);
}

CASE(a_handler_jumps_out_of_a_wait) {
  MUST(pipe(ends) == 0);
  time_out_by_jump();
}

// Linux gives the signal to the main thread, if that lets it in.
CASE(even_if_it_has_interrupted_another_worker) {
  MUST(pipe(ends) == 0);
  worker spinner = start(spin, NULL);
  time_out_by_jump();
  is_over = 1;
  finish(spinner);
}

CASE(a_handler_jumps_out_of_the_write_that_raised_its_signal) {
  MUST(pipe(ends) == 0 && close(ends[0]) == 0);
  signal(SIGPIPE, jump_out);
  if (sigsetjmp(target, 1) == 0) SHOW(write(ends[1], "x", 1));
  SHOW(usleep(1000));
}

static void jump_within(int signal) {
  static jmp_buf inner;
  if (setjmp(inner) == 0) longjmp(inner, 1);
}

CASE(a_handler_jumps_within_itself) {
  signal(SIGALRM, jump_within);
  ualarm(100000, 100000);
  long result = pause();
  ualarm(0, 0);
  SHOW(result);
}
