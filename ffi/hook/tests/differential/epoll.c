// Linux limits the nesting of epoll sets. A task's wait must not count against those limits.
#include "../harness.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>

// Linux allows a file 500 paths through two sets.
enum { SETS = 520, DEEPEST = 5 };
static int event, sets[SETS];
static _Atomic int heard, failed;

static int add(int set, int fd) {
  return epoll_ctl(set, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = EPOLLIN});
}

static void wait_on_set(void *index) {
  int set = sets[AS_INT(index)], ready;
  if (AS_INT(index) % 2) ready = poll(&(struct pollfd){set, POLLIN, 0}, 1, -1);
  else ready = epoll_wait(set, &(struct epoll_event){0}, 1, -1);
  ready == 1 ? heard++ : failed++;
}

static void *add_to_all(void *unused) {
  for (int i = 0; i < SETS; i++) failed += add(sets[i], event) != 0;
  return NULL;
}

static void share_an_event(int adds_first) {
  worker waiters[SETS];
  pthread_t thread;
  // So many threads with the default stack would not fit in 32 bits.
  pthread_attr_t small;
  pthread_attr_init(&small), pthread_attr_setstacksize(&small, 256 << 10), pthread_setattr_default_np(&small);
  event = eventfd(0, 0);
  for (int i = 0; i < SETS; i++) MUST((sets[i] = epoll_create1(0)) >= 0);
  if (adds_first) add_to_all(NULL);
  for (int i = 0; i < SETS; i++) waiters[i] = start(wait_on_set, AS_ARG(i));
  let_it_block();
  if (!adds_first) pthread_create(&thread, NULL, add_to_all, NULL), pthread_join(thread, NULL);
  SHOW(epoll_wait(sets[SETS - 1], &(struct epoll_event){0}, 1, 20));
  eventfd_write(event, 1);
  for (int i = 0; i < SETS; i++) finish(waiters[i]);
  SHOW(heard), SHOW(failed);
}

CASE(many_sets_that_share_an_event_can_be_waited_on) { share_an_event(1); }
CASE(an_event_can_be_added_to_many_sets_that_are_waited_on) { share_an_event(0); }

CASE(sets_nest_to_the_full_depth_under_a_wait) {
  event = eventfd(0, 0);
  for (int i = 0; i <= DEEPEST; i++) sets[i] = epoll_create1(0);
  worker early = start(wait_on_set, AS_ARG(0));
  let_it_block();
  for (int i = 1; i < DEEPEST; i++) SHOW(add(sets[i - 1], sets[i]));
  SHOW(syscall(SYS_epoll_ctl, sets[DEEPEST - 1], EPOLL_CTL_ADD, event, &(struct epoll_event){.events = EPOLLIN}));
  SHOW(add(sets[DEEPEST], sets[0]));
  eventfd_write(event, 1);
  finish(early);
  SHOW(heard), SHOW(failed);
}

static void count_soon(void *fd) { nap(20), eventfd_write(AS_INT(fd), 1); }

CASE(the_deepest_nest_can_be_waited_on) {
  event = eventfd(0, 0);
  for (int i = DEEPEST - 1; i >= 0; i--) MUST(add(sets[i] = epoll_create1(0), i == DEEPEST - 1 ? event : sets[i + 1]) == 0);
  for (int round = 0; round < 3; round++) {
    SHOW_WHILE(epoll_wait(sets[0], &(struct epoll_event){0}, 1, -1), count_soon, event);
    eventfd_read(event, &(eventfd_t){0});
  }
}

CASE(a_bad_addition_fails_and_disturbs_no_wait) {
  event = eventfd(0, 0);
  MUST(add(sets[0] = epoll_create1(0), event) == 0);
  worker waiter = start(wait_on_set, AS_ARG(0));
  let_it_block();
  SHOW(add(sets[0], sets[0]));
  SHOW(add(event, sets[0]));
  count_soon(AS_ARG(event));
  finish(waiter);
  SHOW(heard);
}
