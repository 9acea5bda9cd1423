// What a task cannot do as a thread does. Each case stops the program, with a message.
#include "../harness.h"

#include <link.h>
#include <setjmp.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_rwlock_t lock = PTHREAD_RWLOCK_INITIALIZER;
static FILE *stream;

static void hold_all(void *unused) {
  pthread_mutex_lock(&mutex), pthread_rwlock_rdlock(&lock);
  if (stream) flockfile(stream);
  pause();
}

static void as_culprit(void (*entry)(void *)) {
  worker task;
  MUST(cokern_spawn_with(&task, entry, NULL, &(cokern_options){.name = "culprit"}, NULL) == 0);
  finish(task);
}

static int lock_in_loader(struct dl_phdr_info *object, size_t size, void *unused) { return pthread_mutex_lock(&mutex); }
static void list_libraries(void *unused) { dl_iterate_phdr(lock_in_loader, NULL); }

CASE(lock_within_loader) {
  start(hold_all, NULL);
  as_culprit(list_libraries);
}

static void *host(void *call) {
  cokern_kernel *kernel;
  MUST(!cokern_kernel_new(&kernel, NULL) && !cokern_spawn_with(NULL, hold_all, NULL, NULL, kernel));
  MUST(!cokern_kernel_step(kernel, 0, NULL, NULL));
  MUST(pthread_mutex_trylock(&mutex) == EBUSY && (!stream || fputs("this goes around the task", stream) >= 0));
  int form = AS_INT(call);
  return AS_ARG(form == 'm' ? pthread_mutex_lock(&mutex) : form == 'w' ? pthread_rwlock_wrlock(&lock) : fgetc(stream));
}

static void on_a_host(int call) {
  pthread_t thread;
  MUST(!pthread_create(&thread, NULL, host, AS_ARG(call)) && !pthread_join(thread, NULL));
}

CASE(lock_between_steps) { on_a_host('m'); }
CASE(write_lock_between_steps) { on_a_host('w'); }

CASE(recursive_lock_between_steps) {
  mutex = (pthread_mutex_t)PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
  on_a_host('m');
}

CASE(read_between_steps) {
  stream = fopen("/dev/null", "r+");
  on_a_host('r');
}

static void exit_now(void *unused) { pthread_exit(NULL); }
static void exit_under_shield(void *unused) { cokern_shield(exit_now, NULL); }

CASE(exit_from_shield) { as_culprit(exit_under_shield); }

static sigjmp_buf target;
static void jump_out(int signal) { siglongjmp(target, 1); }

CASE(jump_out_of_cokern) {
  signal(SIGALRM, jump_out);
  if (sigsetjmp(target, 1) == 0) ualarm(100000, 0), cokern_sleep(30000000000);
}
