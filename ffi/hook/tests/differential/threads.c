// The hooks leave a plain thread alone, so it can be cancelled in any call.
#include "../harness.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>

ssize_t __read_chk(int, void *, size_t, size_t);
ssize_t __recv_chk(int, void *, size_t, size_t, int);
ssize_t __recvfrom_chk(int, void *, size_t, size_t, int, struct sockaddr *, socklen_t *);
int __poll_chk(struct pollfd *, nfds_t, int, size_t);

static int ends[2];

static void *block_in(void *way) {
  char byte;
  int full = eventfd(0, 0);
  if (AS_INT(way) == 0) __read_chk(ends[0], &byte, 1, 1);
  if (AS_INT(way) == 1) __recv_chk(ends[0], &byte, 1, 1, 0);
  if (AS_INT(way) == 2) __recvfrom_chk(ends[0], &byte, 1, 1, 0, NULL, NULL);
  if (AS_INT(way) == 3) __poll_chk(&(struct pollfd){ends[0], POLLIN, 0}, 1, -1, sizeof(struct pollfd));
  if (AS_INT(way) == 4) eventfd_read(full, &(eventfd_t){0});
  if (AS_INT(way) == 5) eventfd_write(full, UINT64_MAX - 1), eventfd_write(full, 1);
  return NULL;
}

CASE(a_thread_is_cancelled_in_a_wrapper_of_a_blocking_call) {
  unix_pair(ends);
  for (int way = 0; way < 6; way++) {
    pthread_t thread;
    void *result;
    pthread_create(&thread, NULL, block_in, AS_ARG(way));
    nap(20), pthread_cancel(thread), pthread_join(thread, &result);
    SHOW(result == PTHREAD_CANCELED);
  }
}

static void read_once(void *fd) { SHOW(read(AS_INT(fd), (char[9]){0}, 9)); }

// None of these is a cancellation point.
static void *close_while_cancelled(void *unused) {
  pthread_cancel(pthread_self());
  close_range(ends[1], ~0U, 0);
  for (int fd = 900; fd < 1000; fd++) dup2(2, fd);
  closefrom(ends[1]);
  return NULL;
}

CASE(a_cancelled_thread_closes_a_descriptor_under_a_call) {
  pthread_t thread;
  void *result;
  unix_pair(ends);
  worker reader = start(read_once, AS_ARG(ends[1]));
  let_it_block();
  pthread_create(&thread, NULL, close_while_cancelled, NULL);
  pthread_join(thread, &result);
  SHOW(result == PTHREAD_CANCELED);
  send_soon(AS_ARG(ends[0]));
  finish(reader);
}

// Wakes a call that is blocked on `ends[1]`, and gives that number to another file after a short while.
static void *wake_and_replace(void *microseconds) {
  int copy = dup(ends[1]), other = open("/dev/null", O_RDONLY), unread = write(ends[0], "a", 1);
  while (unread > 0) ioctl(copy, FIONREAD, &unread), sched_yield();
  MUST(write(ends[0], "b", 1) == 1);
  for (double end = now_ms() + AS_INT(microseconds) / 1e3; now_ms() < end;) {}
  MUST(dup2(other, ends[1]) >= 0 && write(ends[0], "c", 1) == 1);
  close(copy), close(other);
  return NULL;
}

static void on_a_thread(void *microseconds) {
  pthread_t thread;
  pthread_create(&thread, NULL, wake_and_replace, microseconds), pthread_join(thread, NULL);
}

CASE(a_call_that_has_just_woken_keeps_its_file) {
  int cut_short = 0;
  for (int round = 0; round < 300; round++) {
    unix_pair(ends);
    worker replacer = start(on_a_thread, AS_ARG(round % 50));
    cut_short += recv(ends[1], (char[3]){0}, 3, MSG_WAITALL) != 3;
    finish(replacer);
    close(ends[0]), close(ends[1]);
  }
  SHOW(cut_short);
}

static _Atomic int is_replacing;

// Takes the numbers at which cokern keeps its descriptors, for a file that is never ready.
static void *replace_high_numbers(void *first) {
  int set = epoll_create1(0);
  while (is_replacing) {
    for (int fd = 960 + AS_INT(first); fd < 970; fd += 2) MUST(dup2(set, fd) == fd && close(fd) == 0);
  }
  return NULL;
}

static void read_a_byte(void *fd) { MUST(read(AS_INT(fd), (char[1]){0}, 1) == 1); }

CASE(threads_replace_high_numbers_while_calls_wait) {
  pthread_t threads[2];
  sigset_t mask;
  sigemptyset(&mask), is_replacing = 1;
  for (int i = 0; i < 2; i++) pthread_create(&threads[i], NULL, replace_high_numbers, AS_ARG(i));
  for (int round = 0; round < 200; round++) {
    unix_pair(ends);
    worker reader = start(read_a_byte, AS_ARG(ends[1]));
#ifdef ON_COKERN
    // The call then has a high number too. A thread might not have reached its call yet.
    MUST(cokern_yield() == 0 && close(ends[1]) == 0), ends[1] = -1;
#endif
    MUST(ppoll(NULL, 0, &(struct timespec){0, 500000}, &mask) == 0 && write(ends[0], "a", 1) == 1);
    finish(reader);
    close(ends[0]), close(ends[1]);
  }
  is_replacing = 0;
  for (int i = 0; i < 2; i++) SHOW(pthread_join(threads[i], NULL));
}
