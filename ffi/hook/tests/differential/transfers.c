#include "../harness.h"

#include <sys/ioctl.h>
#include <sys/sendfile.h>
#include <sys/uio.h>

enum { BULK = 6 << 20 };
static char bulk[BULK], buffer[64];
// Hidden from the compiler, so that a hardened build checks it at run time.
static volatile size_t room = sizeof buffer;
static int ends[2];

static void drain(void *fd) {
  static char piece[30000];
  uint32_t hash = 0;
  long total = 0, count;
  for (; (count = read(AS_INT(fd), piece, sizeof piece)) > 0; total += count) {
    for (long i = 0; i < count; i++) hash = hash * 31 + piece[i];
  }
  printf("drained %ld bytes: %x\n", total, hash);
}

static void write_bulk(int from, int to) {
  for (int i = 0; i < BULK; i++) bulk[i] = i % 251;
  worker reader = start(drain, AS_ARG(from));
  struct iovec parts[] = {{bulk, 3}, {NULL, 0}, {bulk + 9, BULK / 2}, {bulk + 1, 999999}, {bulk, 7}};
  SHOW(write(to, bulk, BULK));
  SHOW(writev(to, parts, 5));
  close(to);
  finish(reader);
}

CASE(a_large_write_completes_on_tcp) {
  tcp_pair(ends);
  write_bulk(ends[0], ends[1]);
}

CASE(a_large_write_completes_on_a_unix_socket) {
  unix_pair(ends);
  write_bulk(ends[0], ends[1]);
}

CASE(a_large_write_completes_on_a_pipe) {
  MUST(pipe(ends) == 0);
  write_bulk(ends[0], ends[1]);
}

CASE(a_large_write_completes_on_a_reopened_pipe) {
  MUST(pipe(ends) == 0);
  snprintf(buffer, sizeof buffer, "/proc/self/fd/%d", ends[1]);
  int reopened = open(buffer, O_WRONLY);
  close(ends[1]);
  write_bulk(ends[0], reopened);
}

CASE(every_receive_waits) {
  struct iovec parts[] = {{buffer, 2}, {buffer + 2, 9}};
  struct msghdr message = {.msg_iov = parts, .msg_iovlen = 2};
  tcp_pair(ends);
  SHOW_WHILE(read(ends[0], buffer, room), send_soon, ends[1]);
  SHOW_WHILE(readv(ends[0], parts, 2), send_soon, ends[1]);
  SHOW_WHILE(preadv2(ends[0], parts, 2, -1, 0), send_soon, ends[1]);
  SHOW_WHILE(recv(ends[0], buffer, room, 0), send_soon, ends[1]);
  SHOW_WHILE(recvfrom(ends[0], buffer, room, 0, NULL, NULL), send_soon, ends[1]);
  SHOW_WHILE(recvmsg(ends[0], &message, MSG_PEEK), send_soon, ends[1]);
  SHOW(recvmsg(ends[0], &message, 0));
  SHOW_WHILE(read(ends[0], buffer, room), close_soon, ends[1]);
}

CASE(flags_are_only_the_callers) {
  tcp_pair(ends);
  SHOW_WHILE(read(ends[0], buffer, room), send_soon, ends[1]);
  SHOW(fcntl(ends[0], F_GETFL));
  SHOW(fcntl(ends[1], F_GETFL));
  SHOW(recv(ends[0], buffer, room, MSG_DONTWAIT));
  fcntl(dup(ends[0]), F_SETFL, O_NONBLOCK);
  SHOW(read(ends[0], buffer, room));
  SHOW(write(ends[0], bulk, BULK) < BULK);
  ioctl(ends[0], FIONBIO, &(int){0});
  SHOW_WHILE(read(ends[0], buffer, room), send_soon, ends[1]);
}

static void send_late(void *fd) {
  sleep(2);
  send_soon(fd);
}

CASE(a_late_reply_arrives_unless_there_is_a_timeout) {
  tcp_pair(ends);
  SHOW_WHILE(read(ends[0], buffer, room), send_late, ends[1]);
  set_timeout(ends[0], SO_RCVTIMEO, 50);
  SHOW_LASTS(read(ends[0], buffer, room), 45);
  set_timeout(ends[0], SO_RCVTIMEO, 120);
  SHOW_LASTS(read(ends[0], buffer, room), 115);
  SHOW_LASTS(read(ends[0], buffer, room), 115);
  set_timeout(ends[0], SO_RCVTIMEO, 0);
  SHOW_WHILE(read(ends[0], buffer, room), send_soon, ends[1]);
}

CASE(a_send_timeout_gives_what_was_sent_and_then_fails) {
  unix_pair(ends);
  set_timeout(ends[0], SO_SNDTIMEO, 50);
  SHOW_LASTS(write(ends[0], bulk, BULK) < BULK, 45);
  SHOW_LASTS(send(ends[0], bulk, BULK, 0), 45);
}

static void sip(void *fd) {
  static char piece[60000];
  while (read(AS_INT(fd), piece, sizeof piece) > 0) nap(40);
}

CASE(a_unix_send_timeout_starts_anew_after_progress) {
  unix_pair(ends);
  set_timeout(ends[0], SO_SNDTIMEO, 1000);
  worker reader = start(sip, AS_ARG(ends[1]));
  SHOW(write(ends[0], bulk, 2 << 20));
  close(ends[0]);
  finish(reader);
}

static void close_late(void *fd) { let_it_block(), close(AS_INT(fd)); }
static void shut_late(void *fd) { let_it_block(), shutdown(AS_INT(fd), SHUT_RD); }

CASE(a_unix_peer_leaves_under_a_call) {
  for (int filled = 0; filled < 2; filled++) {
    for (int shuts = 0; shuts < 2; shuts++) {
      unix_pair(ends);
      while (filled && send(ends[0], bulk, BULK, MSG_DONTWAIT) > 0) continue;
      SHOW_WHILE(write(ends[0], bulk, BULK), shuts ? shut_late : close_late, ends[1]);
      SHOW(recv(ends[0], buffer, room, MSG_DONTWAIT));
    }
  }
  unix_pair(ends);
  MUST(write(ends[0], "unread", 6) == 6 && write(ends[1], "some", 4) == 4);
  SHOW_WHILE(recv(ends[0], buffer, room, MSG_WAITALL), close_late, ends[1]);
  SHOW(recv(ends[0], buffer, room, 0));
}

static void trickle(void *fd) {
  for (int i = 0; i < 3; i++) send_soon(fd);
}

CASE(wait_all_gathers) {
  struct iovec parts[] = {{buffer, 7}, {buffer + 7, 8}};
  struct msghdr message = {.msg_iov = parts, .msg_iovlen = 2};
  tcp_pair(ends);
  SHOW_WHILE(recv(ends[0], buffer, 15, MSG_WAITALL | MSG_PEEK), trickle, ends[1]);
  SHOW(recv(ends[0], buffer, 15, MSG_WAITALL));
  SHOW_WHILE(recvmsg(ends[0], &message, MSG_WAITALL), trickle, ends[1]);
  puts(buffer);
  send_soon(AS_ARG(ends[1]));
  set_timeout(ends[0], SO_RCVTIMEO, 50);
  SHOW_LASTS(recv(ends[0], buffer, 15, MSG_WAITALL), 45);
  set_timeout(ends[0], SO_RCVTIMEO, 0);
  send_soon(AS_ARG(ends[1]));
  SHOW_WHILE(recv(ends[0], buffer, 15, MSG_WAITALL), close_soon, ends[1]);
}

static void trickle_late(void *fd) { let_it_block(), trickle(fd); }

CASE(a_low_water_mark_holds_a_read_back) {
  unix_pair(ends);
  set_number(ends[0], SO_RCVLOWAT, 12);
  SHOW_WHILE(read(ends[0], buffer, room), trickle, ends[1]);
  tcp_pair(ends);
  set_number(ends[0], SO_RCVLOWAT, 12);
  SHOW_WHILE(read(ends[0], buffer, room), trickle_late, ends[1]);
  set_timeout(ends[0], SO_RCVTIMEO, 1000);
  SHOW_WHILE(read(ends[0], buffer, room), send_soon, ends[1]);
}

static void reset_soon(void *fd) {
  struct linger abruptly = {1, 0};
  setsockopt(AS_INT(fd), SOL_SOCKET, SO_LINGER, &abruptly, sizeof abruptly);
  nap(200);
  close(AS_INT(fd));
}

CASE(an_error_after_some_data_is_left_for_the_next_call) {
  tcp_pair(ends);
  send_soon(AS_ARG(ends[1]));
  SHOW_WHILE(recv(ends[0], buffer, 15, MSG_WAITALL), reset_soon, ends[1]);
  SHOW(recv(ends[0], buffer, 15, 0));
  tcp_pair(ends);
  set_number(ends[0], SO_SNDBUF, 10000);
  SHOW_WHILE(write(ends[0], bulk, BULK) > 0, reset_soon, ends[1]);
  SHOW(send(ends[0], bulk, BULK, MSG_NOSIGNAL));
  SHOW(send(ends[0], bulk, BULK, MSG_NOSIGNAL));
}

static void pass_a_descriptor(void *fd) {
  char control[CMSG_SPACE(sizeof(int))] = {0};
  struct msghdr message = {.msg_iov = &(struct iovec){"ab", 2}, .msg_iovlen = 1};
  message.msg_control = control, message.msg_controllen = sizeof control;
  *CMSG_FIRSTHDR(&message) = (struct cmsghdr){CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
  send_soon(fd);
  nap(20);
  MUST(sendmsg(AS_INT(fd), &message, 0) == 2);
}

CASE(a_passed_descriptor_ends_a_gathering_receive) {
  char control[64];
  struct msghdr message = {.msg_iov = &(struct iovec){buffer, 50}, .msg_iovlen = 1};
  message.msg_control = control, message.msg_controllen = sizeof control;
  unix_pair(ends);
  SHOW_WHILE(recvmsg(ends[0], &message, MSG_WAITALL), pass_a_descriptor, ends[1]);
  SHOW(message.msg_controllen);
}

static void shut_soon(void *fd) {
  nap(20);
  shutdown(AS_INT(fd), SHUT_RD);
}

CASE(datagrams_keep_their_bounds_and_senders) {
  struct sockaddr_in to, from, seen;
  socklen_t size = sizeof seen;
  int receiver = bound(SOCK_DGRAM, &to), sender = bound(SOCK_DGRAM, &from);
  SHOW(sendto(sender, "", 0, 0, (void *)&to, sizeof to));
  SHOW(read(receiver, buffer, 0));
  SHOW(recv(receiver, buffer, room, 0));
  SHOW(connect(sender, (void *)&to, sizeof to));
  SHOW(write(sender, "", 0));
  SHOW(recv(receiver, buffer, room, 0));
  SHOW(writev(sender, &(struct iovec){buffer, 0}, 1));
  SHOW_WHILE(recvfrom(receiver, buffer, 2, MSG_TRUNC, (void *)&seen, &size), send_soon, sender);
  SHOW(size == sizeof from && seen.sin_port == from.sin_port);
  SHOW_WHILE(recv(receiver, buffer, room, MSG_WAITALL), send_soon, sender);

  struct iovec part = {buffer, 9};
  struct mmsghdr list[3] = {0};
  for (int i = 0; i < 3; i++) list[i].msg_hdr = (struct msghdr){.msg_iov = &part, .msg_iovlen = 1};
  SHOW_WHILE(recvmmsg(receiver, list, 3, 0, NULL), trickle, sender);
  SHOW_WHILE(recvmmsg(receiver, list, 3, MSG_WAITFORONE, NULL), send_soon, sender);
  SHOW_WHILE(recvmmsg(receiver, list, 3, 0, &(struct timespec){0, 1}), send_soon, sender);
  SHOW(sendmmsg(sender, list, 3, 0) + list[2].msg_len);
  SHOW_WHILE(recv(sender, buffer, room, 0), shut_soon, sender);
}

static void provoke_an_error(void *fd) {
  let_it_block();
  MUST(write(AS_INT(fd), "x", 1) == 1);
}

CASE(an_error_after_some_messages_is_left_for_the_next_call) {
  struct sockaddr_in near, far;
  struct iovec part = {buffer, 9};
  struct mmsghdr list[3] = {0};
  for (int i = 0; i < 3; i++) list[i].msg_hdr = (struct msghdr){.msg_iov = &part, .msg_iovlen = 1};
  ends[0] = bound(SOCK_DGRAM, &near), ends[1] = bound(SOCK_DGRAM, &far);
  MUST(connect(ends[0], (void *)&far, sizeof far) == 0 && connect(ends[1], (void *)&near, sizeof near) == 0);
  MUST(write(ends[1], "x", 1) == 1);
  // It keeps its port, but now refuses what comes from the other end.
  MUST(connect(ends[1], (void *)&far, sizeof far) == 0);
  SHOW_WHILE(recvmmsg(ends[0], list, 3, 0, NULL), provoke_an_error, ends[0]);
  SHOW(recvmmsg(ends[0], list, 3, MSG_DONTWAIT, NULL));
}

static void take_datagrams(void *fd) {
  for (int i = 0; i < 2000; i++) MUST(read(AS_INT(fd), buffer, sizeof buffer) == 1);
}

CASE(a_datagram_waits_for_room_at_its_receiver) {
  struct sockaddr_storage address = {.ss_family = AF_UNIX};
  socklen_t size = sizeof address;
  int receiver = socket(AF_UNIX, SOCK_DGRAM, 0), sender = socket(AF_UNIX, SOCK_DGRAM, 0), sent = 0;
  MUST(bind(receiver, (void *)&address, 2) == 0 && getsockname(receiver, (void *)&address, &size) == 0);
  worker reader = start(take_datagrams, AS_ARG(receiver));
  for (int i = 0; i < 2000; i++) sent += sendto(sender, "x", 1, 0, (void *)&address, size);
  finish(reader);
  SHOW(sent);
}

CASE(a_file_is_sent_and_spliced_whole) {
  int file = fileno(tmpfile()), tube[2];
  SHOW(write(file, bulk, BULK));
  SHOW(lseek(file, 0, SEEK_SET) + read(file, bulk, BULK));
  unix_pair(ends);
  MUST(pipe(tube) == 0);
  SHOW_WHILE(splice(ends[0], NULL, tube[1], NULL, 99, 0), send_soon, ends[1]);
  SHOW(splice(ends[0], NULL, tube[1], NULL, 0, 0));
  SHOW(splice(ends[0], NULL, 999, NULL, 99, 0));
  SHOW(splice(ends[0], NULL, file, NULL, 99, 0));
  SHOW(splice(ends[0], NULL, tube[0], NULL, 99, 0));
  SHOW(splice(tube[0], NULL, file, NULL, 99, 0));
  fcntl(tube[1], F_SETFL, O_NONBLOCK);
  SHOW(splice(ends[0], NULL, tube[1], NULL, 99, 0));
  tcp_pair(ends);
  SHOW_WHILE(splice(ends[0], NULL, tube[1], NULL, 99, SPLICE_F_NONBLOCK), send_soon, ends[1]);
  worker reader = start(drain, AS_ARG(ends[0]));
  SHOW(sendfile(ends[1], file, &(off_t){0}, BULK));
  close(ends[1]);
  finish(reader);
}

static void splice_once(void *to) { SHOW(splice(ends[0], NULL, AS_INT(to), NULL, 99, 0)); }

CASE(a_splice_keeps_its_source) {
  int tube[2];
  unix_pair(ends);
  MUST(pipe(tube) == 0);
  worker splicer = start(splice_once, AS_ARG(tube[1]));
  let_it_block();
  close(ends[0]);
  send_soon(AS_ARG(ends[1]));
  finish(splicer);
}

static void accept_late(void *listener) { let_it_block(), MUST(accept(AS_INT(listener), NULL, NULL) > 0); }

CASE(a_send_that_connects_waits_for_the_backlog) {
  struct sockaddr_in address;
  int listener = bound(SOCK_STREAM, &address), fd = socket(AF_INET, SOCK_STREAM, 0);
  MUST(listen(listener, 0) == 0 && connect(socket(AF_INET, SOCK_STREAM, 0), (void *)&address, sizeof address) == 0);
  SHOW_WHILE(sendto(fd, "x", 1, MSG_FASTOPEN, (void *)&address, sizeof address), accept_late, listener);
}

CASE(bad_calls_fail_as_ever) {
  struct sockaddr_in address;
  int listener = bound(SOCK_STREAM, &address);
  void *volatile nowhere = NULL;
  volatile int too_many = 2000;
  static struct iovec parts[2000];
  MUST(pipe(ends) == 0 && listen(listener, 1) == 0);
  SHOW(read(listener, buffer, room));
  SHOW(read(ends[1], buffer, room));
  SHOW(write(ends[0], buffer, room));
  SHOW(recv(ends[0], buffer, room, 0));
  SHOW(read(999, buffer, room));
  SHOW(read(open("/", O_RDONLY), buffer, room));
  SHOW(readv(ends[0], parts, too_many));
  SHOW(read(ends[0], buffer, 0));
  SHOW(write(ends[1], buffer, 0));
  unix_pair(ends);
  SHOW(write(ends[0], nowhere, 5));
  SHOW(recv(ends[0], buffer, room, MSG_OOB));
  SHOW(sendmsg(ends[0], nowhere, 0));
}

CASE(a_splice_keeps_its_target) {
  int first[2], second[2];
  MUST(pipe(ends) == 0);
  unix_pair(first);
  worker splicer = start(splice_once, AS_ARG(first[0]));
  let_it_block();
  close(first[0]);
  unix_pair(second);
  send_soon(AS_ARG(ends[1]));
  finish(splicer);
  SHOW(recv(first[1], buffer, room, MSG_DONTWAIT));
  SHOW(recv(second[1], buffer, room, MSG_DONTWAIT));
}

static void send_file_once(void *from) { SHOW(sendfile(ends[0], AS_INT(from), NULL, 4)); }

CASE(a_sendfile_keeps_its_source) {
  unix_pair(ends);
  while (send(ends[0], bulk, 4096, MSG_DONTWAIT) > 0) continue;
  int file = open("/proc/self/exe", O_RDONLY);
  worker sender = start(send_file_once, AS_ARG(file));
  let_it_block();
  close(file);
  while (recv(ends[1], bulk, BULK, MSG_DONTWAIT) > 0) continue;
  finish(sender);
}

static void empty_soon(void *fd) { nap(20), MUST(read(AS_INT(fd), bulk, BULK) > 0); }

CASE(a_vmsplice_waits_both_ways) {
  struct iovec some = {buffer, sizeof buffer};
  MUST(pipe(ends) == 0);
  SHOW_WHILE(vmsplice(ends[0], &some, 1, 0), send_soon, ends[1]);
  MUST(write(ends[1], bulk, fcntl(ends[1], F_GETPIPE_SZ)) > 0);
  SHOW_WHILE(vmsplice(ends[1], &some, 1, 0), empty_soon, ends[0]);
}

static void send_urgently(void *fd) { MUST(send(AS_INT(fd), "abc!", 4, MSG_OOB) == 4), send_soon(fd); }

CASE(urgent_data_ends_a_gathering_receive) {
  tcp_pair(ends);
  SHOW_WHILE(recv(ends[0], buffer, 8, MSG_WAITALL), send_urgently, ends[1]);
}
