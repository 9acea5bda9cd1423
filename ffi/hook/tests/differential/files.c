#include "../harness.h"

#include <pty.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/inotify.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/timerfd.h>

static char buffer[256];
static int ends[2];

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
  SHOW(read(counter, buffer, 0));
  SHOW(write(counter, buffer, 0));
  timerfd_settime(timer, 0, &(struct itimerspec){.it_value = {0, 20000000}}, NULL);
  SHOW(read(timer, buffer, 8));

  sigset_t blocked;
  sigemptyset(&blocked), sigaddset(&blocked, SIGALRM), sigprocmask(SIG_BLOCK, &blocked, NULL);
  tick(0);
  SHOW(read(signalfd(-1, &blocked, 0), buffer, sizeof buffer));

  int file = fileno(tmpfile());
  snprintf(buffer, sizeof buffer, "/proc/self/fd/%d", file);
  MUST(inotify_add_watch(watcher, buffer, IN_MODIFY) > 0);
  SHOW_WHILE(read(watcher, buffer, sizeof buffer), send_soon, file);

  static char megabyte[1 << 20];
  SHOW(read(open("/dev/zero", O_RDONLY), megabyte, sizeof megabyte));
  SHOW(write(open("/dev/null", O_WRONLY), megabyte, sizeof megabyte));
}

static void reset_soon(void *fd) {
  nap(20);
  eventfd_read(AS_INT(fd), &(eventfd_t){0});
}

CASE(a_counter_waits_for_room) {
  int counter = eventfd(0, 0);
  SHOW(eventfd_write(counter, UINT64_MAX - 3));
  SHOW(eventfd_write(counter, UINT64_MAX));
  SHOW(eventfd_write(counter, 2));
  SHOW_WHILE(eventfd_write(counter, 1), reset_soon, counter);
  SHOW_WHILE(eventfd_write(counter, UINT64_MAX - 1), reset_soon, counter);
}

static void read_screen(void *fd) {
  for (long left = 200000; left > 0;) left -= read(AS_INT(fd), buffer, sizeof buffer);
}

static void send_late(void *fd) { let_it_block(), send_soon(fd); }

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
  // The modes are not the master's.
  SHOW_WHILE(read(ends[0], buffer, 99), send_late, ends[1]);
  SHOW_WHILE(write(ends[1], screen, sizeof screen), read_screen, ends[0]);
  SHOW_WHILE(write(ends[0], screen, sizeof screen), read_screen, ends[1]);
  mode.c_oflag = OPOST | ONLCR;
  tcsetattr(ends[1], TCSANOW, &mode);
  for (int i = 0; i < 150000; i++) screen[i] = "ab\n"[i % 3];
  SHOW_WHILE(write(ends[1], screen, 150000), read_screen, ends[0]);
  SHOW_WHILE(read(ends[0], buffer, 99), close_soon, ends[1]);
}

static void type_twice(void *fd) { type_soon(fd), type_soon(fd); }

static void set_minimum(int bytes, int tenths) {
  struct termios mode;
  tcgetattr(ends[1], &mode), cfmakeraw(&mode);
  mode.c_cc[VMIN] = bytes, mode.c_cc[VTIME] = tenths;
  tcsetattr(ends[1], TCSAFLUSH, &mode);
}

CASE(a_terminal_gathers_its_minimum) {
  MUST(openpty(&ends[0], &ends[1], NULL, NULL, NULL) == 0);
  set_minimum(8, 0);
  SHOW_WHILE(read(ends[1], buffer, 99), type_twice, ends[0]);
  set_minimum(8, 100);
  SHOW_WHILE(read(ends[1], buffer, 99), type_twice, ends[0]);
  set_minimum(8, 1);
  SHOW_WHILE(read(ends[1], buffer, 99), type_soon, ends[0]);
  set_minimum(8, 0);
  type_soon(AS_ARG(ends[0]));
  SHOW(read(ends[1], buffer, 3));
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

static void close_late(void *fd) { let_it_block(), close(AS_INT(fd)); }
static void count_signal(int signal) { buffer[0]++; }

CASE(a_write_that_is_cut_short_raises_sigpipe) {
  static char megabyte[1 << 20];
  signal(SIGPIPE, count_signal);
  MUST(pipe(ends) == 0);
  snprintf(megabyte, 99, "/proc/self/fd/%d", ends[1]);
  SHOW_WHILE(write(open(megabyte, O_WRONLY), megabyte, sizeof megabyte), close_late, ends[0]);
  SHOW(buffer[0]);
}

CASE(a_file_lock_waits) {
  int first = fileno(tmpfile());
  snprintf(buffer, sizeof buffer, "/proc/self/fd/%d", first);
  int second = open(buffer, O_RDWR);
  struct flock all = {.l_type = F_WRLCK};
  int third = open(buffer, O_RDWR);
  SHOW(fcntl(third, F_OFD_SETLKW, &all));
  SHOW_WHILE(fcntl(second, F_OFD_SETLKW, &all), close_soon, third);
  SHOW(flock(first, LOCK_EX));
  SHOW(flock(second, LOCK_EX | LOCK_NB));
  SHOW_WHILE(flock(second, LOCK_EX), close_soon, first);
}

CASE(a_record_lock_waits_for_another_process) {
  int file = fileno(tmpfile());
  unix_pair(ends);
  for (int by_lockf = 0; by_lockf < 2; by_lockf++) {
    pid_t child = fork();
    if (child == 0) _exit(lockf(file, F_LOCK, 0) + write(ends[1], "x", 1) + read(ends[1], buffer, 99));
    MUST(read(ends[0], buffer, 1) == 1);
    SHOW_WHILE(by_lockf ? lockf(file, F_LOCK, 0) : fcntl(file, F_SETLKW, &(struct flock){.l_type = F_WRLCK}), send_soon, ends[0]);
    SHOW(lockf(file, F_ULOCK, 0));
    show_exit(child);
  }
}

static char fifo[64];
// Hidden from the compiler, so that a hardened build checks it at run time.
static volatile int for_writing = O_WRONLY;

static void open_and_send(void *unused) {
  nap(20);
  int fd = open(fifo, for_writing);
  send_soon(AS_ARG(fd));
  close(fd);
}

static void open_and_read(void *unused) {
  nap(20);
  int fd = openat(AT_FDCWD, fifo, O_RDONLY);
  MUST(read(fd, buffer, 99) == 5);
  close(fd);
}

CASE(a_fifo_waits_for_its_other_end) {
  snprintf(fifo, sizeof fifo, "/tmp/cokern-fifo-%d", getpid());
  MUST(mkfifo(fifo, 0600) == 0);
  int fd = open(fifo, O_RDONLY | O_NONBLOCK);
  fcntl(fd, F_SETFL, 0);
  SHOW(read(fd, buffer, 99));
  close(fd);
  SHOW(open(fifo, O_WRONLY | O_NONBLOCK));
  SHOW(open(fifo, O_WRONLY | O_CREAT | O_EXCL, 0600));
  SHOW_WHILE((fd = open(fifo, O_RDONLY), read(fd, buffer, 99)), open_and_send, 0);
  SHOW(fcntl(fd, F_GETFL));
  close(fd);
  SHOW_WHILE(write(fd = open(fifo, for_writing), "hello", 5), open_and_read, 0);
  SHOW(fcntl(fd, F_GETFL));
  close(fd);
  tick(0);
  SHOW(open(fifo, O_RDONLY));
  SHOW(open(fifo, O_WRONLY));
  unlink(fifo);
}

static volatile int released;

static void lock_whole(void *fd) { SHOW(flock(AS_INT(fd), LOCK_EX)), SHOW(released); }
static void lock_record(void *fd) { SHOW(lockf(AS_INT(fd), F_LOCK, 0)), SHOW(released); }

static void reuse_number_under(void (*lock)(void *)) {
  int holder = fileno(tmpfile());
  snprintf(buffer, sizeof buffer, "/proc/self/fd/%d", holder);
  int fd = open(buffer, O_RDWR);
  MUST(flock(holder, LOCK_EX) == 0 && fcntl(holder, F_OFD_SETLK, &(struct flock){.l_type = F_WRLCK}) == 0);
  worker waiter = start(lock, AS_ARG(fd));
  let_it_block();
  dup2(fileno(tmpfile()), fd);
  nap(100);
  released = 1;
  close(holder);
  finish(waiter);
}

CASE(a_wait_for_a_file_lock_keeps_its_file) { reuse_number_under(lock_whole); }
CASE(a_wait_for_a_record_lock_fails_after_a_close) { reuse_number_under(lock_record); }
