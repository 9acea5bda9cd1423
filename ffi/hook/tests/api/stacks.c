#include "../harness.h"

#include <link.h>
#include <setjmp.h>

enum { WIDE = sizeof(void *) == 8, DEFAULT_SIZE = WIDE ? 8 << 20 : 256 << 10 };

static int checked;

static void check_bounds(void *asked) {
  pthread_attr_t attributes;
  void *low;
  size_t size, guard;
  MUST(pthread_getattr_np(pthread_self(), &attributes) == 0);
  MUST(pthread_attr_getstack(&attributes, &low, &size) == 0 && pthread_attr_getguardsize(&attributes, &guard) == 0);
  MUST((uintptr_t)&size - (uintptr_t)low < size && size - AS_INT(asked) <= 2u * getpagesize());
  MUST(guard >= (WIDE ? 1 << 20 : 4096) && pthread_attr_destroy(&attributes) == 0);
  *(volatile char *)low = 1;
  checked++;
}

static void *check_in_coroutine(void *asked) {
  check_bounds(asked);
  return NULL;
}

CASE(every_kind_of_stack_has_its_bounds) {
  cokern_coroutine *coroutine;
  cokern_job_pool *jobs;
  cokern_job *job;
  cokern_pool *pool;
  void *asked = AS_ARG(DEFAULT_SIZE);
  MUST(cokern_coroutine_new(&coroutine, check_in_coroutine, NULL) == 0);
  MUST(cokern_coroutine_resume(coroutine, asked, NULL, NULL) == 0);
  MUST(cokern_job_pool_new(&jobs, 1, 0, 0) == 0 && cokern_job_start(jobs, &job, check_bounds, asked) == 0);
  MUST(cokern_pool_new(&pool, 1, 0) == 0 && cokern_pool_submit(pool, check_bounds, asked) == 0);
  MUST(cokern_pool_wait(pool) == 0 && cokern_pool_free(pool) == 0 && cokern_set_hooks(false, NULL) == 0);
  check_bounds(asked);
  MUST(checked == 4);
}

// Runs `entry` as a task with a stack of 64 KiB, in a new kernel of a child, which must report an overflow.
static void expect_overflow(void (*entry)(void *)) {
  char report[256] = "";
  int ends[2], status;
  MUST(pipe(ends) == 0);
  pid_t child = fork();
  if (child == 0) {
    cokern_kernel *kernel;
    cokern_options options = {.name = "small", .stack_size = 64 << 10};
    MUST(dup2(ends[1], 2) == 2 && cokern_kernel_new(&kernel, NULL) == 0);
    MUST(cokern_spawn_with(NULL, entry, NULL, &options, kernel) == 0);
    _exit(cokern_kernel_run(kernel));
  }
  MUST(close(ends[1]) == 0 && waitpid(child, &status, 0) == child && read(ends[0], report, sizeof report - 1) > 0);
  MUST(WTERMSIG(status) == SIGABRT && strstr(report, "task 'small' overflowed its stack"));
}

// As a large frame does in code that has no stack probes.
static void write_far_below(void *unused) {
  *(volatile char *)((uintptr_t)__builtin_frame_address(0) - (WIDE ? 1 << 20 : 100 << 10)) = 1;
}

CASE(a_small_stack_has_a_wide_guard) { expect_overflow(write_far_below); }

static sigjmp_buf escape;
static volatile int *volatile nowhere;

static void jump_out(int signal) { siglongjmp(escape, 1); }

static void recover_then_overflow(void *unused) {
  if (sigsetjmp(escape, 1) == 0) *nowhere = 1;
  if (sigsetjmp(escape, 1) == 0) write_far_below(NULL);
}

CASE(an_overflow_is_reported_beside_a_later_handler) {
  MUST(signal(SIGSEGV, jump_out) != SIG_ERR);
  expect_overflow(recover_then_overflow);
}

CASE(the_library_is_never_unloaded) {
  struct link_map *library;
  MUST(dlinfo(dlopen("libcokern_hook.so.0", RTLD_NOW | RTLD_NOLOAD), RTLD_DI_LINKMAP, &library) == 0);
  ElfW(Dyn) *entry = library->l_ld;
  while (entry->d_tag != DT_NULL && entry->d_tag != DT_FLAGS_1) entry++;
  MUST(entry->d_un.d_val & DF_1_NODELETE);
}
