// A task that keeps reading one socket waits without asking Linux whether there is data already.
// Nothing may be held back by that.
#include "../harness.h"

#include <netinet/tcp.h>

static char buffer[64];
static int ends[2];
static _Atomic int has_read;

static void answer(void *unused) { nap(1), MUST(write(ends[1], "abc", 3) == 3); }

// Gives the task the habit of waiting on `ends[0]`, and of emptying it.
static void converse(void) {
  // Or a second small write would wait for an acknowledgement. Other sockets refuse this.
  setsockopt(ends[1], IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
  for (int i = 0; i < 12; i++) {
    worker peer = start(answer, NULL);
    MUST(read(ends[0], buffer, sizeof buffer) == 3 && write(ends[0], "x", 1) == 1);
    finish(peer);
  }
}

// A task's read that was held back would end at a later timer than this nap.
static void check_in_time(void *unused) {
  nap(10);
#ifdef ON_COKERN
  for (int i = 0; i < 1000; i++) sched_yield();
  MUST(has_read);
#endif
}

static void show_prompt_read(int length) {
  has_read = 0;
  worker checker = start(check_in_time, NULL);
  sched_yield();
  SHOW(read(ends[0], buffer, length));
  has_read = 1;
  send(ends[0], "x", 1, MSG_NOSIGNAL);
  finish(checker);
}

static void send_descriptor(void) {
  struct { struct cmsghdr header; int fd; } control = {{CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS}, 2};
  struct msghdr message = {.msg_iov = &(struct iovec){"ab", 2}, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control};
  MUST(sendmsg(ends[1], &message, 0) == 2);
}

static void send_twice(void) { MUST(write(ends[1], "ab", 2) == 2 && write(ends[1], "cde", 3) == 3); }

CASE(data_that_came_during_another_wait) {
  for (int edges = 1; edges < 4; edges++) {
    tcp_pair(ends), converse();
    int idle[2];
    unix_pair(idle);
    for (int i = 0; i < edges; i++) send_twice(), poll(&(struct pollfd){idle[0], POLLIN, 0}, 1, 1);
    show_prompt_read(sizeof buffer);
  }
}

CASE(the_rest_after_a_full_buffer) {
  unix_pair(ends), converse(), send_twice();
  show_prompt_read(4), show_prompt_read(4);
}

CASE(the_end_of_the_stream_behind_data) {
  tcp_pair(ends), converse(), send_twice(), shutdown(ends[1], SHUT_WR);
  show_prompt_read(sizeof buffer), show_prompt_read(sizeof buffer);
}

CASE(data_behind_a_descriptor) {
  unix_pair(ends), converse(), send_descriptor(), send_twice();
  show_prompt_read(sizeof buffer), show_prompt_read(sizeof buffer);
}

CASE(data_behind_urgent_data) {
  tcp_pair(ends), converse();
  MUST(send(ends[1], "ab!", 3, MSG_OOB) == 3), send_twice();
  show_prompt_read(sizeof buffer), show_prompt_read(sizeof buffer);
}

CASE(a_second_message) {
  MUST(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) == 0), converse(), send_twice();
  show_prompt_read(sizeof buffer), show_prompt_read(sizeof buffer);
}

CASE(the_next_socket_with_that_number) {
  unix_pair(ends), converse();
  MUST(dup(ends[0]) > 0), close(ends[0]), close(ends[1]);
  unix_pair(ends), converse(), send_twice();
  show_prompt_read(sizeof buffer);
}
