// A C program made of cases, whose workers are threads or, with ON_COKERN, tasks of one thread. A
// case in which a call blocked that thread would never end.
#pragma once
#define _GNU_SOURCE

#include <arpa/inet.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

// For set-up, which must work.
#define MUST(condition) \
  ((condition) ? (void)0 : (fprintf(stderr, "%s:%d: %s: %m\n", __FILE__, __LINE__, #condition), abort()))

// Prints a call, its result and `errno`, which a success must leave alone.
#define SHOW(call) (errno = EDOM, show(#call, (long)(call)))

static inline long show(const char *call, long result) {
  printf("%s = %ld %s\n", call, result, strerrorname_np(errno));
  return result;
}

#ifdef ON_COKERN
#include <cokern.h>

typedef cokern_task *worker;

static inline worker start(void (*entry)(void *), void *arg) {
  worker task;
  MUST(cokern_spawn(&task, entry, arg) == 0);
  return task;
}

static inline void finish(worker task) { MUST(cokern_join(task) == 0); }
static inline void run(void (*entry)(void *)) { MUST(cokern_run(entry, NULL) == 0); }
#else
typedef struct thread {
  pthread_t id;
  void (*entry)(void *);
  void *arg;
} *worker;

static inline void *thread_main(void *self) {
  ((worker)self)->entry(((worker)self)->arg);
  return NULL;
}

static inline worker start(void (*entry)(void *), void *arg) {
  worker thread = malloc(sizeof *thread);
  *thread = (struct thread){.entry = entry, .arg = arg};
  MUST(pthread_create(&thread->id, NULL, thread_main, thread) == 0);
  return thread;
}

static inline void finish(worker thread) {
  MUST(pthread_join(thread->id, NULL) == 0);
  free(thread);
}

static inline void run(void (*entry)(void *)) { entry(NULL); }
#endif

static struct {
  const char *title;
  void (*entry)(void *);
} cases[64];
static int case_count;

#define CASE(name)                                              \
  static void name(void *);                                     \
  __attribute__((constructor)) static void enrol_##name(void) { \
    cases[case_count].entry = name;                             \
    cases[case_count++].title = #name;                          \
  }                                                             \
  static void name(__attribute__((unused)) void *unused)

// With no argument, lists the cases.
int main(int argc, char **argv) {
  setvbuf(stdout, NULL, _IOLBF, 0);
  for (int i = 0; i < case_count; i++) {
    if (argc < 2) puts(cases[i].title);
    if (argc == 2 && strcmp(argv[1], cases[i].title) == 0) run(cases[i].entry);
  }
  return 0;
}

#define AS_ARG(number) ((void *)(intptr_t)(number))
#define AS_INT(arg) ((int)(intptr_t)(arg))

static inline void nap(int milliseconds) { usleep(milliseconds * 1000); }

// Until it does, a thread may not have reached its call. Each nap gives it a turn, so on a busy machine
// this lasts longer.
static inline void let_it_block(void) {
  for (int turn = 0; turn < 60; turn++) nap(5);
}

// A system call that no hook sees.
#define UNSEEN(...) ((long (*)(long, ...))dlsym(dlopen("libc.so.6", RTLD_LAZY), "syscall"))(__VA_ARGS__)

static inline struct timespec in_ms(clockid_t clock, int milliseconds) {
  struct timespec time;
  clock_gettime(clock, &time);
  int64_t nanoseconds = time.tv_nsec + milliseconds * INT64_C(1000000);
  time.tv_sec += nanoseconds / 1000000000;
  time.tv_nsec = nanoseconds % 1000000000;
  return time;
}

static inline double now_ms(void) {
  struct timespec time = in_ms(CLOCK_MONOTONIC, 0);
  return time.tv_sec * 1e3 + time.tv_nsec / 1e6;
}

static inline void set_timeout(int fd, int option, int milliseconds) {
  struct timeval time = {milliseconds / 1000, milliseconds % 1000 * 1000};
  MUST(setsockopt(fd, SOL_SOCKET, option, &time, sizeof time) == 0);
}

static inline void set_number(int fd, int option, int value) {
  MUST(setsockopt(fd, SOL_SOCKET, option, &value, sizeof value) == 0);
}

// A socket on a free port of the loopback interface.
static inline int bound(int type, struct sockaddr_in *address) {
  *address = (struct sockaddr_in){.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
  socklen_t size = sizeof *address;
  int fd = socket(AF_INET, type, 0);
  MUST(bind(fd, (void *)address, size) == 0 && getsockname(fd, (void *)address, &size) == 0);
  return fd;
}

static inline void tcp_pair(int ends[2]) {
  struct sockaddr_in address;
  int listener = bound(SOCK_STREAM, &address);
  ends[0] = socket(AF_INET, SOCK_STREAM, 0);
  MUST(listen(listener, 1) == 0 && connect(ends[0], (void *)&address, sizeof address) == 0);
  MUST((ends[1] = accept(listener, NULL, NULL)) >= 0);
  close(listener);
}

static inline void unix_pair(int ends[2]) { MUST(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0); }

static inline void send_soon(void *fd) {
  nap(20);
  MUST(write(AS_INT(fd), "hello", 5) == 5);
}

static inline void close_soon(void *fd) {
  nap(20);
  close(AS_INT(fd));
}

// Shows `call` while a worker runs `entry` with `number`.
#define SHOW_WHILE(call, entry, number)          \
  do {                                           \
    worker beside = start(entry, AS_ARG(number)); \
    SHOW(call);                                  \
    finish(beside);                              \
  } while (0)

// Shows `call`, and whether it took at least `milliseconds`.
#define SHOW_LASTS(call, milliseconds)                            \
  do {                                                            \
    double begun = now_ms();                                      \
    SHOW(call);                                                   \
    printf("lasted: %d\n", now_ms() - begun >= (milliseconds)); \
  } while (0)

static inline void ignore_signal(int signal) {}

// Raises SIGALRM every 5 ms.
static inline void tick(int flags) {
  sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore_signal, .sa_flags = flags}, NULL);
  setitimer(ITIMER_REAL, &(struct itimerval){{0, 5000}, {0, 5000}}, NULL);
}

static inline void show_exit(pid_t child) {
  int status;
  MUST(waitpid(child, &status, 0) == child);
  printf("the child's status: %#x\n", status & ~0x80);
}
