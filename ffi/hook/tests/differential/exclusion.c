// Places where no other task may run.
#include "../plugin.h"

static char *path;

static void open_plugin(void *unused) {
  void *plugin = dlopen(path, RTLD_NOW);
  MUST(plugin);
  printf("ready: %d\n", *(int *)dlsym(plugin, "is_ready"));
}

CASE(nobody_gets_a_library_half_made) {
  path = build_library(C_COMPILER, "int is_ready;\n"
                                   "__attribute__((constructor)) void make(void) { usleep(100000), is_ready = 1; }");
  worker first = start(open_plugin, NULL), second = start(open_plugin, NULL);
  finish(first), finish(second), unlink(path);
}

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static _Atomic int is_over;
static pid_t parent;

static void lock(void) { pthread_mutex_lock(&mutex); }
static void unlock(void) { pthread_mutex_unlock(&mutex); }
static void unlock_slowly(void) { nap(20), unlock(); }

// Before any library's constructor, so that these run first in the child.
static void install_handlers(void) { pthread_atfork(lock, unlock, unlock_slowly); }
__attribute__((used, section(".preinit_array"))) static void (*install)(void) = install_handlers;

static void hold_often(void *unused) {
  while (!is_over) {
    MUST(getpid() == parent);
    lock(), nap(2), unlock(), nap(1);
  }
}

CASE(fork_handlers_wait_for_others_in_the_parent_alone) {
  parent = getpid();
  worker holder = start(hold_often, NULL);
  for (int i = 0; i < 5; i++) {
    nap(3);
    pid_t child = fork();
    if (child == 0) _exit(0);
    show_exit(child);
  }
  is_over = 1;
  finish(holder);
}

static void check_process(void *unused) {
  while (!is_over) MUST(getpid() == parent), nap(1);
}

CASE(a_child_without_fork_handlers_runs_nobody_else) {
  parent = getpid();
  worker checker = start(check_process, NULL);
  for (int form = 0; form < 2; form++) {
    nap(3);
    pid_t child = form ? _Fork() : syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);
    if (child == 0) nap(20), _exit(0);
    show_exit(child);
  }
  is_over = 1;
  finish(checker);
}

// An allocator in the program, with state for each thread and a lock for all.
extern void *__libc_malloc(size_t);
static pthread_mutex_t arena = PTHREAD_MUTEX_INITIALIZER;
static __thread int depth;
static _Atomic int is_strict;

__attribute__((noinline)) static void *allocate(size_t size) {
  if (depth++ > 0) abort();
  pthread_mutex_lock(&arena);
  if (size == 12345) nap(1);
  pthread_mutex_unlock(&arena);
  depth--;
  return __libc_malloc(size);
}

void *malloc(size_t size) { return is_strict ? allocate(size) : __libc_malloc(size); }

static void allocate_often(void *size) {
  for (int i = 0; i < 100; i++) {
    void *volatile memory = malloc(AS_INT(size));
    free(memory), usleep(100);
  }
}

static void *allocate_slowly(void *unused) { return allocate_often(AS_ARG(12345)), NULL; }

CASE(an_allocator_is_not_entered_twice) {
  pthread_t thread;
  is_strict = 1;
  MUST(pthread_create(&thread, NULL, allocate_slowly, NULL) == 0);
  worker first = start(allocate_often, AS_ARG(8)), second = start(allocate_often, AS_ARG(8));
  finish(first), finish(second);
  SHOW(pthread_join(thread, NULL));
}
