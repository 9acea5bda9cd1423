// A call that Linux refuses at once must not wait first. No descriptor here ever becomes ready.
#include "../harness.h"

#include <pty.h>
#include <sys/eventfd.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/signalfd.h>
#include <sys/timerfd.h>

static char buffer[4096];
static int ends[2], tube[2], other[2];

static void fill(int fd) {
  fcntl(fd, F_SETFL, O_NONBLOCK);
  while (write(fd, buffer, sizeof buffer) > 0) continue;
  fcntl(fd, F_SETFL, 0);
}

CASE(sendfile_to_a_full_socket) {
  int file = open("/proc/self/exe", O_RDONLY);
  unix_pair(ends), fill(ends[0]);
  SHOW(sendfile(ends[0], 999, NULL, 9));
  SHOW(sendfile(ends[0], open("/dev/null", O_WRONLY), NULL, 9));
  SHOW(sendfile(ends[0], file, &(off_t){-1}, 9));
  SHOW(sendfile(ends[0], ends[1], &(off_t){0}, 9));
  SHOW(sendfile(ends[0], file, &(off_t){1 << 30}, 9));
  MUST(pipe(tube) == 0);
  SHOW(sendfile(tube[0], file, NULL, 9));
}

CASE(copies_from_an_idle_source) {
  struct sockaddr_in address;
  int listener = bound(SOCK_STREAM, &address), file = fileno(tmpfile());
  MUST(pipe(tube) == 0 && pipe(other) == 0 && listen(listener, 1) == 0);
  tcp_pair(ends);
  SHOW(splice(tube[0], &(off64_t){0}, other[1], NULL, 9, 0));
  SHOW(splice(tube[0], NULL, tube[1], NULL, 9, 0));
  SHOW(splice(tube[0], NULL, file, &(off64_t){-1}, 9, 0));
  SHOW(splice(tube[0], NULL, ends[0], &(off64_t){0}, 9, 0));
  SHOW(splice(tube[0], NULL, ends[0], NULL, 9, 0x100));
  SHOW(splice(ends[0], &(off64_t){0}, tube[1], NULL, 9, 0));
  SHOW(splice(listener, NULL, tube[1], NULL, 9, 0));
  SHOW(tee(tube[0], ends[0], 9, 0));
  SHOW(tee(ends[0], tube[1], 9, 0));
  SHOW(tee(tube[0], tube[1], 9, 0));
  SHOW(vmsplice(tube[0], &(struct iovec){buffer, 9}, 1, 0x100));
  fcntl(file, F_SETFL, O_APPEND);
  SHOW(splice(tube[0], NULL, file, NULL, 9, 0));
  fill(other[1]);
  SHOW(splice(ends[0], NULL, other[1], NULL, 9, SPLICE_F_NONBLOCK));
  signal(SIGPIPE, SIG_IGN), close(tube[0]);
  SHOW(splice(ends[0], NULL, tube[1], NULL, 9, 0));
}

CASE(files_of_events) {
  sigset_t none;
  sigemptyset(&none);
  void *volatile nowhere = (void *)8;
  int counter = eventfd(0, 0), files[] = {counter, timerfd_create(CLOCK_MONOTONIC, 0), signalfd(-1, &none, 0)};
  for (int i = 0; i < 3; i++) SHOW(read(files[i], buffer, 7));
  SHOW(write(files[1], buffer, 8));
  SHOW(write(inotify_init(), buffer, 8));
  SHOW(eventfd_write(counter, UINT64_MAX - 1));
  SHOW(eventfd_write(counter, UINT64_MAX));
  SHOW(eventfd_write(counter, 0));
  SHOW(write(counter, buffer, 7));
  SHOW(write(counter, nowhere, 8));
}

CASE(accept_with_no_number_left) {
  struct sockaddr_in address;
  int listener = bound(SOCK_STREAM, &address);
  MUST(listen(listener, 1) == 0 && setrlimit(RLIMIT_NOFILE, &(struct rlimit){32, 32}) == 0);
  while (dup(listener) >= 0) continue;
  SHOW(accept(listener, NULL, NULL));
}

CASE(a_terminal) {
  MUST(openpty(&ends[0], &ends[1], NULL, NULL, NULL) == 0);
  SHOW(read(open(ttyname(ends[1]), O_WRONLY | O_NOCTTY), buffer, 9));
  // Puts another group in the foreground.
  signal(SIGTTIN, SIG_IGN), signal(SIGHUP, SIG_IGN);
  MUST(setsid() > 0 && ioctl(ends[1], TIOCSCTTY, 0) == 0 && pipe(tube) == 0);
  pid_t child = fork();
  if (child == 0) close(tube[1]), _exit(read(tube[0], buffer, 1));
  MUST(setpgid(child, child) == 0 && tcsetpgrp(ends[1], child) == 0);
  SHOW(read(ends[1], buffer, 9));
  close(tube[1]), show_exit(child);
}

static int has_run;

static void mark(void *unused) { has_run = 1; }

// A task that expects to wait skips the first try.
CASE(a_receive_in_a_conversation) {
  static struct iovec parts[2000];
  unix_pair(ends);
  for (int i = 0; i < 12; i++) {
    worker peer = start(send_soon, AS_ARG(ends[1]));
    MUST(read(ends[0], buffer, 99) == 5 && write(ends[0], "x", 1) == 1);
    finish(peer);
  }
  worker other_task = start(mark, NULL);
  SHOW(recvmsg(ends[0], &(struct msghdr){.msg_iov = parts, .msg_iovlen = 2000}, 0));
#ifdef ON_COKERN
  MUST(!has_run);
#endif
  finish(other_task);
}
