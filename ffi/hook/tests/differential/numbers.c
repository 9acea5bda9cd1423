// The descriptors that cokern opens for itself must not show.
#include "../harness.h"

#include <sys/resource.h>

enum { LIMIT = 128 };
static char buffer[64];
static int ends[2];

// Before the kernel is made, so that its descriptors are among those that the cases go through.
__attribute__((constructor)) static void start_with_few_descriptors(void) {
  closefrom(3);
  MUST(setrlimit(RLIMIT_NOFILE, &(struct rlimit){LIMIT, LIMIT}) == 0);
}

static void *send_from_thread(void *fd) { return send_soon(fd), NULL; }

// Needs the kernel's timer, its epoll set and its waker.
static void show_that_waits_work(void) {
  pthread_t thread;
  int pair[2];
  unix_pair(pair);
  SHOW_WHILE(read(pair[0], buffer, sizeof buffer), send_soon, pair[1]);
  pthread_create(&thread, NULL, send_from_thread, AS_ARG(pair[1]));
  SHOW(read(pair[0], buffer, sizeof buffer));
  pthread_join(thread, NULL);
  close(pair[0]), close(pair[1]);
}

static int count_open(int first) {
  int count = 0;
  for (int fd = first; fd < LIMIT; fd++) count += fcntl(fd, F_GETFD) >= 0;
  return count;
}

// Closes the descriptors from 4 up.
static void *close_all(void *way) {
  int closed = 0;
  if (AS_INT(way) == 0) closefrom(4);
  if (AS_INT(way) == 1) SHOW(close_range(4, ~0U, 0));
  if (AS_INT(way) == 2) SHOW(syscall(SYS_close_range, 4, LIMIT, 0));
  for (int fd = 4; fd < LIMIT; fd++) {
    if (AS_INT(way) == 3) closed += close(fd) == 0 || errno != EBADF;
    if (AS_INT(way) == 4) closed += syscall(SYS_close, fd) == 0 || errno != EBADF;
  }
  SHOW(closed);
  return NULL;
}

static void read_once(void *fd) { SHOW(read(AS_INT(fd), buffer, sizeof buffer)); }

CASE(closing_everything_spares_the_kernel_and_parked_calls) {
  for (int way = 0; way < 10; way++) {
    pthread_t thread;
    unix_pair(ends);
    MUST(ends[0] == 3 && dup2(2, LIMIT - 1) > 0);
    worker reader = start(read_once, AS_ARG(ends[1]));
    let_it_block();
    if (way < 5) close_all(AS_ARG(way));
    else pthread_create(&thread, NULL, close_all, AS_ARG(way - 5)), pthread_join(thread, NULL);
    SHOW(count_open(4));
    show_that_waits_work();
    MUST(write(3, "old", 3) == 3);
    finish(reader);
    close(3);
  }
}

CASE(any_number_can_be_the_target_of_dup2) {
  unix_pair(ends);
  worker reader = start(read_once, AS_ARG(ends[1]));
  let_it_block();
  close(ends[1]);
  int works = 0, pair[2];
  unix_pair(pair);
  for (int fd = 8; fd < LIMIT; fd++) {
    struct pollfd entry = {fd, POLLIN, 0};
    works += dup2(fd, 7) == -1 && dup3(pair[0], fd, 0) == fd && poll(&entry, 1, 1) == 0;
    works += write(pair[1], "x", 1) == 1 && read(fd, buffer, 1) == 1 && close(fd) == 0;
  }
  SHOW(works);
  show_that_waits_work();
  MUST(write(ends[0], "old", 3) == 3);
  finish(reader);
}

CASE(the_low_numbers_are_the_programs) {
  for (int i = 0; i < 4; i++) SHOW(dup(2));
}

static int count_really_open(long (*unseen)(long, ...)) {
  int count = 0;
  for (int fd = 3; fd < LIMIT; fd++) count += unseen(SYS_fcntl, fd, F_GETFD) >= 0;
  return count;
}

CASE(a_child_can_close_everything) {
  long (*unseen)(long, ...) = dlsym(dlopen("libc.so.6", RTLD_LAZY), "syscall");
  unix_pair(ends);
  worker reader = start(read_once, AS_ARG(ends[1]));
  let_it_block();
  close(ends[1]);
  pid_t child = fork();
  if (child == 0) closefrom(3), _exit(count_really_open(unseen));
  show_exit(child);
  if ((child = vfork()) == 0) closefrom(3), _exit(count_really_open(unseen));
  show_exit(child);
  MUST(write(ends[0], "old", 3) == 3);
  finish(reader);
}
