#include "../harness.h"

#include <pty.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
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

// Until it does, a thread may not have reached its call.
static void let_it_block(void) { nap(300); }

CASE(a_read_keeps_its_file_when_the_number_is_reused) {
  int newer[2];
  unix_pair(ends);
  worker reader = start(read_once, AS_ARG(ends[0]));
  let_it_block();
  close(ends[0]);
  unix_pair(newer);
  SHOW(newer[0] == ends[0]);
  SHOW_WHILE(read(newer[0], buffer, 99), send_soon, newer[1]);
  MUST(write(ends[1], "old", 3) == 3);
  finish(reader);
  SHOW(read(ends[1], buffer, 99));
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

static void replace_unseen(int fd) { MUST(syscall(SYS_dup3, fd, ends[0], 0) == ends[0]); }

CASE(a_change_of_flags_counts_at_once) {
  unix_pair(ends);
  for (int by_ioctl = 0; by_ioctl < 2; by_ioctl++) {
    converse();
    by_ioctl ? ioctl(ends[0], FIONBIO, &(int){1}) : fcntl(dup(ends[0]), F_SETFL, O_NONBLOCK);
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
  MUST(syscall(SYS_socketpair, AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, other) == 0);
  replace_unseen(other[0]);
  SHOW(read(ends[0], buffer, 99));

  unix_pair(ends);
  converse();
  struct { long seconds, micros; } timeout = {0, 80000};
  MUST(syscall(SYS_setsockopt, ends[0], SOL_SOCKET, SO_RCVTIMEO_OLD, &timeout, sizeof timeout) == 0);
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

static void count_soon(void *fd) {
  nap(20);
  eventfd_write(AS_INT(fd), 7);
}

static void type_soon(void *fd) {
  nap(20);
  MUST(write(AS_INT(fd), "line\n", 5) == 5);
}

CASE(any_pollable_descriptor_waits) {
  int counter = eventfd(0, 0), timer = timerfd_create(CLOCK_MONOTONIC, 0), watcher = inotify_init();
  eventfd_t value;
  SHOW_WHILE(eventfd_read(counter, &value), count_soon, counter);
  SHOW(value);
  SHOW(read(counter, buffer, 1));
  timerfd_settime(timer, 0, &(struct itimerspec){.it_value = {0, 20000000}}, NULL);
  SHOW(read(timer, buffer, 8));

  int file = fileno(tmpfile());
  snprintf(buffer, sizeof buffer, "/proc/self/fd/%d", file);
  MUST(inotify_add_watch(watcher, buffer, IN_MODIFY) > 0);
  SHOW_WHILE(read(watcher, buffer, sizeof buffer), send_soon, file);

  static char megabyte[1 << 20];
  SHOW(read(open("/dev/zero", O_RDONLY), megabyte, sizeof megabyte));
  SHOW(write(open("/dev/null", O_WRONLY), megabyte, sizeof megabyte));
}

static void read_screen(void *fd) {
  for (long left = 200000; left > 0;) left -= read(AS_INT(fd), buffer, sizeof buffer);
}

CASE(a_terminal_keeps_its_modes) {
  static char screen[200000];
  struct termios mode;
  MUST(openpty(&ends[0], &ends[1], NULL, NULL, NULL) == 0 && tcgetattr(ends[1], &mode) == 0);
  mode.c_lflag &= ~ECHO;
  tcsetattr(ends[1], TCSANOW, &mode);
  SHOW_WHILE(read(ends[1], buffer, 99), type_soon, ends[0]);
  cfmakeraw(&mode);
  for (int tenths = 0; tenths < 2; tenths++) {
    mode.c_cc[VMIN] = 0, mode.c_cc[VTIME] = tenths;
    tcsetattr(ends[1], TCSANOW, &mode);
    SHOW_LASTS(read(ends[1], buffer, 99), tenths * 90);
  }
  SHOW_WHILE(write(ends[1], screen, sizeof screen), read_screen, ends[0]);
}

CASE(the_far_end_of_a_pipe_closes) {
  static char megabyte[1 << 20];
  signal(SIGPIPE, SIG_IGN);
  MUST(pipe(ends) == 0);
  SHOW_WHILE(read(ends[0], buffer, 99), close_soon, ends[1]);
  MUST(pipe(ends) == 0);
  SHOW(write(ends[1], megabyte, 65536));
  SHOW_WHILE(write(ends[1], megabyte, sizeof megabyte), close_soon, ends[0]);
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

CASE(a_file_lock_waits) {
  int first = fileno(tmpfile());
  snprintf(buffer, sizeof buffer, "/proc/self/fd/%d", first);
  int second = open(buffer, O_RDONLY);
  SHOW(flock(first, LOCK_EX));
  SHOW(flock(second, LOCK_EX | LOCK_NB));
  SHOW_WHILE(flock(second, LOCK_EX), close_soon, first);
}

static void read_to_the_end(void *fd) {
  static char piece[65536];
  nap(50);
  while (read(AS_INT(fd), piece, sizeof piece) > 0) continue;
}

CASE(a_lingering_close_waits_for_the_reader) {
  tcp_pair(ends);
  setsockopt(ends[0], SOL_SOCKET, SO_LINGER, &(struct linger){1, 600}, sizeof(struct linger));
  while (send(ends[0], buffer, sizeof buffer, MSG_DONTWAIT) > 0) continue;
  SHOW_WHILE(close(ends[0]), read_to_the_end, ends[1]);
}
