// Many workers that wait for one descriptor.
#include "../harness.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>

enum { CROWD = 100, EVENTS = 10 };
enum kind { LISTENER, DATAGRAMS, STREAM, PIPE, COUNTER, SET, KINDS };
static enum kind kind;
static int ends[2], set;
static struct sockaddr_in address;
static _Atomic int served, failed;

static void open_ends(void) {
  if (kind == LISTENER) MUST(listen(ends[0] = bound(SOCK_STREAM, &address), CROWD) == 0);
  if (kind == DATAGRAMS) MUST(socketpair(AF_UNIX, SOCK_DGRAM, 0, ends) == 0);
  if (kind == STREAM) tcp_pair(ends);
  if (kind == PIPE) MUST(pipe(ends) == 0);
  if (kind == COUNTER || kind == SET) ends[0] = ends[1] = eventfd(0, EFD_SEMAPHORE | (kind == SET ? EFD_NONBLOCK : 0));
  if (kind == SET) epoll_ctl(set = epoll_create1(0), EPOLL_CTL_ADD, ends[0], &(struct epoll_event){.events = EPOLLIN});
  served = failed = 0;
}

static void give(int count) {
  for (int i = 0; i < count; i++) {
    if (kind != LISTENER) MUST(write(ends[1], &(uint64_t){1}, 8) == 8);
    else MUST(connect(ends[1] = socket(AF_INET, SOCK_STREAM, 0), (void *)&address, sizeof address) == 0), close(ends[1]);
  }
}

static void take(void *fd) {
  int got;
  do {
    if (kind == SET) MUST(epoll_wait(set, &(struct epoll_event){0}, 1, -1) == 1);
    got = kind == LISTENER ? close(accept(AS_INT(fd), NULL, NULL)) == 0 : read(AS_INT(fd), &(uint64_t){0}, 8) == 8;
  } while (kind == SET && !got);
  got ? served++ : failed++;
}

static worker crowd[CROWD];

static void gather(int own_numbers) {
  open_ends();
  for (int i = 0; i < CROWD; i++) crowd[i] = start(take, AS_ARG(own_numbers ? dup(ends[0]) : ends[0]));
  let_it_block();
}

static void disperse(void) {
  for (int i = 0; i < CROWD; i++) finish(crowd[i]);
  printf("kind %d: %d served, %d failed\n", kind, served, failed);
}

CASE(a_burst_reaches_as_many_workers_as_it_has_events) {
  for (kind = 0; kind < KINDS; kind++) {
    gather(kind % 2);
    give(EVENTS);
    while (served < EVENTS) nap(1);
    nap(20);
    SHOW(served);
    give(CROWD - EVENTS);
    disperse();
  }
}

CASE(a_shutdown_reaches_all) {
  for (kind = 0; kind <= PIPE; kind++) {
    gather(0);
    kind == PIPE ? close(ends[1]) : shutdown(ends[0], SHUT_RDWR);
    disperse();
  }
}

CASE(the_next_file_with_that_number_has_its_own_crowd) {
  for (kind = DATAGRAMS; kind <= COUNTER; kind++) {
    gather(0);
    int number = ends[0], old_end = dup(ends[1]);
    close(number);
    open_ends();
    MUST(dup2(ends[0], number) == number);
    worker newcomer = start(take, AS_ARG(number));
    nap(20), give(1), finish(newcomer);
    ends[1] = old_end;
    give(CROWD);
    disperse();
  }
}

CASE(the_first_worker_times_out) {
  for (kind = 0; kind <= STREAM; kind++) {
    open_ends();
    set_timeout(ends[0], SO_RCVTIMEO, 900);
    worker impatient = start(take, AS_ARG(ends[0]));
    let_it_block();
    set_timeout(ends[0], SO_RCVTIMEO, 0);
    worker patient = start(take, AS_ARG(ends[0]));
    finish(impatient), give(1), finish(patient);
    SHOW(served), SHOW(failed);
  }
}

static void write_page(void *fd) { served += write(AS_INT(fd), (char[4096]){0}, 4096) == 4096; }

CASE(writers_take_turns) {
  char page[4096];
  MUST(pipe(ends) == 0);
  for (int i = 0; i < CROWD; i++) crowd[i] = start(write_page, AS_ARG(ends[1]));
  let_it_block();
  for (int i = 0; i < CROWD; i++) MUST(read(ends[0], page, sizeof page) == sizeof page);
  disperse();
}
