#include "../harness.h"

#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/un.h>

static char buffer[256];
static int ends[2];
static struct sockaddr_in address;

static void connect_soon(void *unused) {
  nap(20);
  MUST(connect(socket(AF_INET, SOCK_STREAM, 0), (void *)&address, sizeof address) == 0);
}

CASE(accept_waits_and_times_out) {
  int listener = bound(SOCK_STREAM, &address), accepted;
  SHOW(accept(listener, NULL, NULL));
  MUST(listen(listener, 8) == 0);
  SHOW_WHILE((accepted = accept(listener, NULL, NULL)) > 0, connect_soon, 0);
  SHOW(fcntl(accepted, F_GETFL) + fcntl(accepted, F_GETFD));
  SHOW_WHILE((accepted = accept4(listener, NULL, NULL, SOCK_NONBLOCK)) > 0, connect_soon, 0);
  SHOW(read(accepted, buffer, 1));
  set_timeout(listener, SO_RCVTIMEO, 50);
  SHOW_LASTS(accept(listener, NULL, NULL), 45);
  connect_soon(NULL);
  // The new socket inherits the timeout.
  SHOW(read(accept(listener, NULL, NULL), buffer, 1));
  fcntl(listener, F_SETFL, O_NONBLOCK);
  SHOW(accept(listener, NULL, NULL));
}

static void accept_one(void *listener) { MUST(accept(AS_INT(listener), NULL, NULL) > 0); }

CASE(processes_share_a_listener_and_see_no_flag) {
  int listener = bound(SOCK_STREAM, &address);
  MUST(listen(listener, 64) == 0);
  pid_t child = fork();
  if (child == 0) {
    for (int i = 0; i < 10; i++) {
      if (accept(listener, NULL, NULL) < 0 || fcntl(listener, F_GETFL) & O_NONBLOCK) _exit(1);
    }
    _exit(0);
  }
  worker acceptors[10];
  for (int i = 0; i < 10; i++) acceptors[i] = start(accept_one, AS_ARG(listener));
  for (int i = 0; i < 20; i++) connect_soon(NULL);
  for (int i = 0; i < 10; i++) finish(acceptors[i]);
  show_exit(child);
}

CASE(connect_gives_the_real_outcome) {
  int listener = bound(SOCK_STREAM, &address), fd = socket(AF_INET, SOCK_STREAM, 0);
  SHOW(connect(fd, (void *)&address, sizeof address));
  MUST(listen(listener, 0) == 0);
  SHOW(connect(fd, (void *)&address, sizeof address));
  SHOW(connect(fd, (void *)&address, sizeof address));
  SHOW(fcntl(fd, F_GETFL));
  // The backlog is full now.
  fd = socket(AF_INET, SOCK_STREAM, 0);
  set_timeout(fd, SO_SNDTIMEO, 50);
  SHOW_LASTS(connect(fd, (void *)&address, sizeof address), 45);
  SHOW(connect(fd, (void *)&address, sizeof address));
  SHOW(connect(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0), (void *)&address, sizeof address));
  SHOW(connect(999, (void *)&address, sizeof address));
}

static void accept_soon(void *listener) {
  nap(20);
  accept_one(listener);
}

CASE(a_unix_connect_waits_for_the_backlog) {
  struct sockaddr_un name = {.sun_family = AF_UNIX};
  socklen_t size = sizeof name;
  int listener = socket(AF_UNIX, SOCK_STREAM, 0);
  MUST(bind(listener, (void *)&name, 2) == 0 && getsockname(listener, (void *)&name, &size) == 0);
  MUST(listen(listener, 0) == 0);
  SHOW(connect(socket(AF_UNIX, SOCK_STREAM, 0), (void *)&name, size));
  SHOW_WHILE(connect(socket(AF_UNIX, SOCK_STREAM, 0), (void *)&name, size), accept_soon, listener);
}

static void read_once(void *fd) { SHOW(read(AS_INT(fd), buffer, sizeof buffer)); }

static void *close_on_thread(void *fd) { return AS_ARG(close(AS_INT(fd))); }

static void close_in_way(int way, int fd) {
  pthread_t thread;
  if (way == 0) close(fd);
  if (way == 1) fclose(fdopen(fd, "r"));
  if (way == 2) syscall(SYS_close, fd);
  if (way == 3) close_range(fd, fd, 0);
  if (way == 4) pthread_create(&thread, NULL, close_on_thread, AS_ARG(fd)), pthread_join(thread, NULL);
}

CASE(a_read_keeps_its_file_when_the_number_is_reused) {
  for (int way = 0; way < 5; way++) {
    int newer[2];
    unix_pair(ends);
    worker reader = start(read_once, AS_ARG(ends[0]));
    let_it_block();
    close_in_way(way, ends[0]);
    unix_pair(newer);
    SHOW(newer[0] == ends[0]);
    SHOW_WHILE(read(newer[0], buffer, 99), send_soon, newer[1]);
    MUST(write(ends[1], "old", 3) == 3);
    finish(reader);
    SHOW(read(ends[1], buffer, 99));
  }
}

CASE(a_read_keeps_its_file_through_any_number_of_closes) {
  unix_pair(ends);
  int last = fcntl(ends[0], F_DUPFD, 50);
  close(ends[0]);
  worker reader = start(read_once, AS_ARG(last));
  let_it_block();
  closefrom(last);
  SHOW(close_range(last, ~0U, 0));
  for (int fd = last; fd < 600; fd++) close(fd);
  SHOW(fcntl(last, F_GETFD));
  MUST(write(ends[1], "old", 3) == 3);
  finish(reader);
  SHOW(read(ends[1], buffer, 99));
}

enum { READERS = 200 };
static int pairs[READERS][2];
static _Atomic int served;

static void read_own(void *index) { served += read(pairs[AS_INT(index)][0], (char[1]){0}, 1); }

static void *write_and_close(void *unused) {
  for (int i = 0; i < READERS; i++) MUST(write(pairs[i][1], "x", 1) == 1 && close(pairs[i][0]) == 0);
  return NULL;
}

CASE(another_thread_closes_descriptors_as_their_reads_end) {
  worker readers[READERS];
  pthread_t thread;
  for (int i = 0; i < READERS; i++) unix_pair(pairs[i]), readers[i] = start(read_own, AS_ARG(i));
  for (int i = 0; i < 4; i++) let_it_block();
  pthread_create(&thread, NULL, write_and_close, NULL);
  for (int i = 0; i < READERS; i++) finish(readers[i]);
  pthread_join(thread, NULL);
  SHOW(served);
}

static void poll_once(void *fd) {
  struct pollfd entry = {AS_INT(fd), POLLIN, 0};
  SHOW(poll(&entry, 1, -1) + entry.revents);
}

static void await_event(void *fd) { SHOW(epoll_wait(AS_INT(fd), &(struct epoll_event){0}, 1, -1)); }

CASE(a_wait_for_readiness_keeps_its_files) {
  for (int by_epoll = 0; by_epoll < 2; by_epoll++) {
    unix_pair(ends);
    int fd = by_epoll ? epoll_create1(0) : ends[0];
    if (by_epoll) epoll_ctl(fd, EPOLL_CTL_ADD, ends[0], &(struct epoll_event){.events = EPOLLIN});
    worker waiter = start(by_epoll ? await_event : poll_once, AS_ARG(fd));
    let_it_block();
    close(fd);
    nap(20);
    puts("closed");
    MUST(send(ends[1], "x", 1, MSG_NOSIGNAL) == 1);
    finish(waiter);
  }
}

// Gives the task the habit of waiting on `ends[0]`.
static void converse(void) {
  for (int i = 0; i < 12; i++) {
    SHOW_WHILE(read(ends[0], buffer, 99), send_soon, ends[1]);
    MUST(write(ends[0], "x", 1) == 1);
  }
}

static _Atomic int go_ahead;

// A task gets to run, and writes, only if the other one parks.
static void send_unless_held_back(void *fd) {
#ifndef ON_COKERN
  while (!go_ahead) nap(1);
#endif
  MUST(write(AS_INT(fd), "x", 1) == 1);
}

static void replace_unseen(int fd) { MUST(UNSEEN(SYS_dup3, fd, ends[0], 0) == ends[0]); }

static void replace_with_non_blocking(void *unused) {
  close(ends[0]), close(ends[1]);
  MUST(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
}

CASE(a_change_of_flags_counts_at_once) {
  unix_pair(ends);
  for (int way = 0; way < 4; way++) {
    converse();
    if (way == 0) fcntl(dup(ends[0]), F_SETFL, O_NONBLOCK);
    if (way == 1) ioctl(ends[0], FIONBIO, &(int){1});
    if (way == 2) syscall(SYS_fcntl, ends[0], F_SETFL, O_NONBLOCK);
    if (way == 3) finish(start(replace_with_non_blocking, NULL));
    worker writer = start(send_unless_held_back, AS_ARG(ends[1]));
    SHOW(read(ends[0], buffer, 99));
    go_ahead = 1;
    finish(writer);
    go_ahead = 0;
    fcntl(ends[0], F_SETFL, 0);
    SHOW(read(ends[0], buffer, 99));
  }
}

CASE(descriptors_change_where_no_hook_sees) {
  int other[2];
  unix_pair(ends);
  converse();
  MUST(UNSEEN(SYS_socketpair, AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, other) == 0);
  replace_unseen(other[0]);
  SHOW(read(ends[0], buffer, 99));

  unix_pair(ends);
  converse();
  struct { long seconds, micros; } timeout = {0, 80000};
  MUST(UNSEEN(SYS_setsockopt, ends[0], SOL_SOCKET, SO_RCVTIMEO_OLD, &timeout, sizeof timeout) == 0);
  SHOW_LASTS(read(ends[0], buffer, 99), 75);

  unix_pair(ends);
  converse();
  int listener = bound(SOCK_STREAM, &address);
  MUST(listen(listener, 1) == 0);
  replace_unseen(listener);
  SHOW(read(ends[0], buffer, 99));

  unix_pair(ends);
  converse();
  MUST(pipe(other) == 0);
  replace_unseen(other[0]);
  SHOW_WHILE(read(ends[0], buffer, 99), send_soon, other[1]);
  fclose(fdopen(ends[0], "r"));
  SHOW(read(ends[0], buffer, 99));
}

CASE(the_child_of_a_fork_has_only_the_caller) {
  int idle[2];
  unix_pair(ends), unix_pair(idle);
  worker reader = start(read_once, AS_ARG(idle[0]));
  nap(20);
  pid_t child = fork();
  if (child == 0) {
    close(idle[0]);
    nap(10);
    _exit(read(ends[1], buffer, 99));
  }
  worker writer = start(send_soon, AS_ARG(ends[0]));
  show_exit(child);
  finish(writer);
  send_soon(AS_ARG(idle[1]));
  finish(reader);
}

static void read_to_the_end(void *fd) {
  static char piece[65536];
  nap(50);
  while (read(AS_INT(fd), piece, sizeof piece) > 0) continue;
}

CASE(a_lingering_close_waits_for_the_reader) {
  for (int by_dup2 = 0; by_dup2 < 2; by_dup2++) {
    tcp_pair(ends);
    setsockopt(ends[0], SOL_SOCKET, SO_LINGER, &(struct linger){1, 600}, sizeof(struct linger));
    while (send(ends[0], buffer, sizeof buffer, MSG_DONTWAIT) > 0) continue;
    SHOW_WHILE(by_dup2 ? dup2(2, ends[0]) - ends[0] : close(ends[0]), read_to_the_end, ends[1]);
  }
}

static void shut_down_late(void *fd) { let_it_block(), shutdown(AS_INT(fd), SHUT_RDWR); }

CASE(a_shutdown_ends_a_connect) {
  int listener = bound(SOCK_STREAM, &address), fd = socket(AF_INET, SOCK_STREAM, 0);
  MUST(listen(listener, 0) == 0 && connect(socket(AF_INET, SOCK_STREAM, 0), (void *)&address, sizeof address) == 0);
  MUST(poll(&(struct pollfd){listener, POLLIN, 0}, 1, -1) == 1);
  SHOW_WHILE(connect(fd, (void *)&address, sizeof address), shut_down_late, fd);
  MUST(accept(listener, NULL, NULL) > 0);
  SHOW(poll(&(struct pollfd){listener, POLLIN, 0}, 1, 1500));
}
