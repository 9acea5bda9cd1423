#include "../harness.h"

#include <execinfo.h>
#include <link.h>
#include <setjmp.h>
#include <sys/mman.h>
#include <sys/stat.h>

static void *run_here(void *entry) {
  run(entry);
  return NULL;
}

// A new kernel puts its SIGSEGV handler in front of the program's.
static void run_on_a_new_thread(void (*entry)(void *)) {
  pthread_t thread;
  MUST(pthread_create(&thread, NULL, run_here, entry) == 0 && pthread_join(thread, NULL) == 0);
}

static __attribute__((noinline)) void use_stack(size_t bytes) {
  volatile char *area = alloca(bytes);
  for (size_t i = bytes; i >= 512; i -= 512) area[i - 1] = 1;
}

static void use_most_of_a_stack(void *unused) {
  use_stack(sizeof(void *) == 8 ? 7 << 20 : 200 << 10);
  puts("it fits");
}

CASE(a_worker_has_a_large_stack) {
#ifndef ON_COKERN
  // The default depends on the shell's limit.
  pthread_attr_t large;
  MUST(!pthread_attr_init(&large) && !pthread_attr_setstacksize(&large, 8 << 20) && !pthread_setattr_default_np(&large));
#endif
  finish(start(use_most_of_a_stack, NULL));
}

static int is_on_stack_of(pthread_t thread, void *address) {
  pthread_attr_t attributes;
  void *low;
  size_t size;
  MUST(pthread_getattr_np(thread, &attributes) == 0 && pthread_attr_getstack(&attributes, &low, &size) == 0);
  pthread_attr_destroy(&attributes);
  return (uintptr_t)address - (uintptr_t)low < size;
}

static void show_bounds(void *other) {
  char own;
  SHOW(is_on_stack_of(pthread_self(), &own));
  SHOW(is_on_stack_of(pthread_self(), other));
}

CASE(a_worker_finds_its_own_stack) {
  char mine;
  finish(start(show_bounds, &mine));
}

static char *forbidden_page(void) {
  char *page = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  MUST(page != MAP_FAILED);
  return page;
}

static void on_fault(void (*handler)(int, siginfo_t *, void *), int flags) {
  MUST(sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = handler, .sa_flags = SA_SIGINFO | flags}, NULL) == 0);
}

static sigjmp_buf escape;
static volatile int faults_to_nest, jump_out, faults;
static void *volatile return_address;

static int backtrace_has(void *address) {
  void *frames[64];
  for (int i = backtrace(frames, 64); i-- > 0;)
    if (frames[i] == address) return 1;
  return 0;
}

static void work_then_allow(int signal, siginfo_t *info, void *context) {
  faults++;
  use_stack(100 << 10);
  if (faults_to_nest-- > 0) *(volatile char *)forbidden_page() = 1;
  printf("the backtrace reaches the fault: %d\n", backtrace_has(return_address));
  if (jump_out) siglongjmp(escape, 1);
  MUST(mprotect(info->si_addr, 1, PROT_READ | PROT_WRITE) == 0);
}

static __attribute__((noinline)) void fault(void) {
  return_address = __builtin_return_address(0);
  *(volatile char *)forbidden_page() = 1;
}

static void fault_in_every_way(void *unused) {
  for (volatile int way = 0; way < 8; way++) {
    faults = 0, jump_out = way & 1, faults_to_nest = way & 2;
    if (sigsetjmp(escape, 1) == 0) fault();
    SHOW(faults);
  }
}

CASE(a_handler_may_return_jump_out_or_fault_again) {
  on_fault(work_then_allow, SA_NODEFER);
  run_on_a_new_thread(fault_in_every_way);
}

CASE(a_handler_has_room_where_the_program_made_no_signal_stack) {
  on_fault(work_then_allow, SA_NODEFER | SA_ONSTACK);
  run_on_a_new_thread(fault_in_every_way);
}

static void fault_with_a_small_signal_stack(void *unused) {
  size_t size = sysconf(_SC_MINSIGSTKSZ) + 4096, guard = 1 << 20;
  char *area = mmap(NULL, guard + size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  MUST(mprotect(area + guard, size, PROT_READ | PROT_WRITE) == 0);
  MUST(sigaltstack(&(stack_t){.ss_sp = area + guard, .ss_size = size}, NULL) == 0);
  fault_in_every_way(NULL);
}

CASE(a_handler_stays_off_a_signal_stack_that_it_did_not_ask_for) {
  on_fault(work_then_allow, SA_NODEFER);
  run_on_a_new_thread(fault_with_a_small_signal_stack);
}

// Loads a copy of a small library, marked as needing executable stacks. glibc 2.41 and later refuse.
static void load_a_library_that_asks(void) {
  struct link_map *original;
  struct stat about;
  char path[64];
  MUST(dlinfo(dlopen("libutil.so.1", RTLD_NOW), RTLD_DI_LINKMAP, &original) == 0);
  int from = open(original->l_name, O_RDONLY), copy = memfd_create("library", 0);
  MUST(fstat(from, &about) == 0 && ftruncate(copy, about.st_size) == 0);
  ElfW(Ehdr) *file = mmap(NULL, about.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, copy, 0);
  MUST(read(from, file, about.st_size) == about.st_size);
  ElfW(Phdr) *headers = (void *)((char *)file + file->e_phoff);
  for (int i = 0; i < file->e_phnum; i++)
    if (headers[i].p_type == PT_GNU_STACK) headers[i].p_flags |= PF_X;
  snprintf(path, sizeof path, "/proc/self/fd/%d", copy);
  printf("loaded: %d\n", dlopen(path, RTLD_NOW) != NULL);
}

// In a child, which dies if the stack is not executable.
static void run_code_on_the_stack(void *unused) {
#if defined(__x86_64__) || defined(__i386__)
  volatile uint32_t return_instruction = 0xc3;
#else
  volatile uint32_t return_instruction = 0xd65f03c0;
#endif
  pid_t child = fork();
  if (child == 0) {
    __builtin___clear_cache((char *)&return_instruction, (char *)(&return_instruction + 1));
    errno = EDOM;
    ((void (*)(void))&return_instruction)();
    _exit(errno != EDOM);
  }
  show_exit(child);
}

CASE(stacks_are_executable_once_a_library_asks) {
  run_code_on_the_stack(NULL);
  load_a_library_that_asks();
  run_code_on_the_stack(NULL);
  finish(start(run_code_on_the_stack, NULL));
}

static void run_code_in_many_workers(void *unused) {
  worker workers[8];
  for (int i = 0; i < 8; i++) workers[i] = start(run_code_on_the_stack, NULL);
  for (int i = 0; i < 8; i++) finish(workers[i]);
}

CASE(executable_stacks_need_no_signal) {
  sigset_t all;
  load_a_library_that_asks();
  MUST(sigfillset(&all) == 0 && pthread_sigmask(SIG_BLOCK, &all, NULL) == 0);
  run_on_a_new_thread(run_code_in_many_workers);
}
