#include "../harness.h"

#include <fenv.h>

static char trace[64];
static int ends[2];

static void note(void *letter) { trace[strlen(trace)] = AS_INT(letter); }
static void nothing(void *unused) {}
static void sleep_until_cancelled(void *unused) { MUST(cokern_sleep(UINT64_MAX) == -ECANCELED); }

static void note_twice(void *letter) {
  note(letter);
  MUST(cokern_yield() == 0);
  note(letter);
}

CASE(tasks_take_turns) {
  MUST(cokern_spawn(NULL, note_twice, AS_ARG('a')) == 0);
  finish(start(note_twice, AS_ARG('b')));
  MUST(strcmp(trace, "abab") == 0);
}

static void on_a_thread(void *(*body)(void *), void *arg) {
  pthread_t thread;
  MUST(pthread_create(&thread, NULL, body, arg) == 0 && pthread_join(thread, NULL) == 0);
}

static void *misuse(void *task) {
  uint64_t time;
  MUST(cokern_yield() == -EPERM && cokern_sleep(1) == -EPERM && cokern_now(&time) == -EPERM);
  MUST(cokern_spawn(NULL, nothing, NULL) == -EPERM && cokern_wait(0, COKERN_READABLE, NULL) == -EPERM);
  MUST(cokern_join(task) == -EPERM && cokern_cancel(task) == -EPERM && cokern_detach(task) == -EPERM);
  MUST(cokern_coroutine_suspend(NULL, NULL) == -EPERM && cokern_job_pause() == -EPERM);
  MUST(cokern_run(NULL, NULL) == -EINVAL && cokern_close(dup(1)) == 0);
  return NULL;
}

static void join_self(void *self) { MUST(cokern_join(*(worker *)self) == -EDEADLK); }

CASE(misuse_is_an_error) {
  worker task = start(sleep_until_cancelled, NULL);
  on_a_thread(misuse, task);
  MUST(cokern_spawn(NULL, NULL, NULL) == -EINVAL && cokern_join(NULL) == -EINVAL);
  MUST(cokern_now(NULL) == -EINVAL && cokern_wait(0, 8, NULL) == -EINVAL);
  MUST(cokern_run(nothing, NULL) == -EBUSY);
  MUST(cokern_read(1, NULL, 1, &(size_t){0}) == -EINVAL && cokern_write(1, NULL, 1, &(size_t){0}) == -EINVAL);
  MUST(cokern_spawn_with(NULL, nothing, NULL, &(cokern_options){.reserved = {1}}, NULL) == -EINVAL);
  MUST(cokern_spawn_with(NULL, nothing, NULL, &(cokern_options){.name = "\xff"}, NULL) == -EINVAL);
  MUST(cokern_spawn_with(NULL, nothing, NULL, &(cokern_options){.memory = trace}, NULL) == -EOPNOTSUPP);
  MUST(cokern_spawn_with(&task, nothing, NULL, &(cokern_options){.stack_size = SIZE_MAX}, NULL) == -ENOMEM);
  MUST(cokern_cancel(task) == 0 && cokern_join(task) == 0);
  MUST(cokern_spawn(&task, join_self, &task) == 0 && cokern_yield() == 0 && cokern_join(task) == 0);
}

static void keep_own_state(void *mode) {
  volatile double one = 1, three = 3;
  MUST(errno == 0 && fegetround() == FE_TOWARDZERO);
  fesetround(AS_INT(mode));
  volatile double third = one / three;
  errno = AS_INT(mode) + 1;
  MUST(cokern_yield() == 0 && usleep(1) == 0);
  volatile double again = one / three;
  MUST(errno == AS_INT(mode) + 1 && fegetround() == AS_INT(mode) && again == third);
}

CASE(each_task_has_its_errno_and_rounding) {
  errno = EDOM;
  fesetround(FE_TOWARDZERO);
  worker up = start(keep_own_state, AS_ARG(FE_UPWARD));
  worker nearest = start(keep_own_state, AS_ARG(FE_TONEAREST));
  finish(start(keep_own_state, AS_ARG(FE_DOWNWARD)));
  finish(up), finish(nearest);
  MUST(errno == EDOM && fegetround() == FE_TOWARDZERO);
}

static void clean_up(void *unused) { MUST(cokern_sleep(1000) == 0); }

static void read_until_cancelled(void *unused) {
  MUST(read(ends[0], trace, 1) == -1 && errno == ECANCELED);
  MUST(cokern_shield(clean_up, NULL) == 0 && cokern_yield() == -ECANCELED);
}

CASE(deadlines_and_cancellation_end_waits) {
  uint64_t now, previous;
  unix_pair(ends);
  worker reader = start(read_until_cancelled, NULL);
  MUST(cokern_now(&now) == 0 && cokern_set_deadline(now + 5000000, &previous) == 0);
  MUST(cokern_join(reader) == -ETIMEDOUT && cokern_sleep(1) == -ETIMEDOUT);
  MUST(read(ends[1], trace, 1) == -1 && errno == ETIMEDOUT);
  MUST(cokern_shield(clean_up, NULL) == 0 && cokern_yield() == -ETIMEDOUT);
  MUST(previous == COKERN_NEVER && cokern_set_deadline(previous, NULL) == 0);
  MUST(cokern_cancel(reader) == 0 && cokern_join(reader) == 0);
}

CASE(the_hooks_have_a_switch) {
  bool before;
  worker other = start(note, AS_ARG('a'));
  MUST(cokern_set_hooks(false, &before) == 0 && before && usleep(1000) == 0 && !trace[0]);
  MUST(cokern_set_hooks(true, NULL) == 0 && usleep(1000) == 0 && trace[0]);
  finish(other);
}

static void append(void *dump, const char *text, size_t length) { strncat(dump, text, length); }

static void fill_stack(void *unused) {
  volatile char frame[200 << 10];
  memset((void *)frame, 1, sizeof frame);
  sleep_until_cancelled(NULL);
}

CASE(options_show_in_the_dump) {
  static char dump[4096];
  worker task;
  MUST(cokern_spawn(NULL, note, AS_ARG('n')) == 0);
  MUST(cokern_spawn_with(NULL, note, AS_ARG('h'), &(cokern_options){.priority = 1}, NULL) == 0);
  MUST(cokern_spawn_with(&task, fill_stack, NULL, &(cokern_options){.name = "deep"}, NULL) == 0);
  MUST(cokern_sleep(1000000) == 0 && cokern_yield() == 0 && strcmp(trace, "hn") == 0);
  MUST(cokern_dump(NULL, append, dump) == 0 && strstr(dump, "'deep': waits in sleep"));
  MUST(cokern_cancel(task) == 0 && cokern_detach(task) == 0);
}

// One yield is not enough, since a call may give way before it parks.
static void let_it_park(void) {
  for (char dump[4096] = ""; !strstr(dump, "waits in");) {
    dump[0] = 0;
    MUST(cokern_yield() == 0 && cokern_dump(NULL, append, dump) == 0);
  }
}

static void read_until_closed(void *unused) {
  size_t count;
  MUST(cokern_read(ends[0], trace, 1, &count) == -EBADF);
}

static void wait_until_closed(void *unused) { MUST(cokern_wait(ends[0], COKERN_READABLE, NULL) == 0); }

static void serve(void *listener) {
  size_t count;
  struct msghdr message = {.msg_iov = &(struct iovec){trace, 9}, .msg_iovlen = 1};
  MUST(cokern_accept(AS_INT(listener), NULL, NULL, &ends[1]) == 0);
  MUST(cokern_recvmsg(ends[1], &message, 0, &count) == 0 && count == 4);
  MUST(cokern_sendmsg(ends[1], &message, 0, &count) == 0 && count == 9);
}

CASE(socket_calls_park_whatever_the_flags) {
  struct sockaddr_in address;
  char reply[16];
  size_t count;
  unsigned ready;
  int listener = bound(SOCK_STREAM, &address);
  ends[0] = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
  MUST(listen(listener, 1) == 0 && cokern_set_hooks(false, NULL) == 0);
  worker server = start(serve, AS_ARG(listener));
  MUST(cokern_yield() == 0 && cokern_connect(ends[0], (void *)&address, sizeof address) == 0);
  MUST(cokern_wait(ends[0], COKERN_READABLE | COKERN_WRITABLE, &ready) == 0 && ready == COKERN_WRITABLE);
  MUST(cokern_write(ends[0], "ping", 4, &count) == 0 && count == 4);
  MUST(cokern_read(ends[0], reply, sizeof reply, &count) == 0 && strcmp(reply, "ping") == 0);
  finish(server);
  worker reader = start(read_until_closed, NULL);
  let_it_park();
  MUST(cokern_close(ends[0]) == 0);
  finish(reader);
  ends[0] = socket(AF_INET, SOCK_DGRAM, 0);
  reader = start(wait_until_closed, NULL);
  let_it_park();
  MUST(cokern_close(ends[0]) == 0);
  finish(reader);
  // No SIGPIPE.
  while (cokern_write(ends[1], "x", 1, &count) != -EPIPE) continue;
}

static void send_now(void *unused) { MUST(write(ends[1], "x", 1) == 1); }

CASE(a_hooked_read_heeds_the_flag_that_the_apis_ignored) {
  size_t count;
  MUST(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
  for (int i = 0; i < 12; i++) {
    worker writer = start(send_now, NULL);
    MUST(cokern_read(ends[0], trace, 9, &count) == 0 && write(ends[0], "x", 1) == 1);
    finish(writer);
  }
  MUST(cokern_yield() == 0 && cokern_spawn(NULL, send_now, NULL) == 0);
  MUST(read(ends[0], trace, 9) == -1 && errno == EAGAIN);
}

static void lose_descriptor(void *unused) { MUST(read(ends[0], trace, 9) == -1 && errno == EBADF); }

CASE(a_call_whose_descriptor_is_closed_unseen_leaves_the_next_alone) {
  int newer[2];
  unix_pair(ends);
  worker reader = start(lose_descriptor, NULL);
  let_it_park();
  MUST(UNSEEN(SYS_close, ends[0]) == 0);
  unix_pair(newer);
  worker writer = start(send_soon, AS_ARG(newer[1]));
  MUST(newer[0] == ends[0] && read(newer[0], trace, 9) == 5);
  finish(reader), finish(writer);
}

struct world {
  uint64_t time, source, token;
  unsigned interest;
  int wakes, ready;
};

static uint64_t world_now(void *world) { return ((struct world *)world)->time; }
static void world_wake(void *world) { ((struct world *)world)->wakes++; }
static void world_unwatch(void *world, uint64_t source) { ((struct world *)world)->interest = 0; }

static int world_watch(void *context, uint64_t source, unsigned interest, uint64_t token) {
  struct world *world = context;
  if (source != 7) return -ENODEV;
  world->source = source, world->interest = interest, world->token = token;
  return 0;
}

static int world_poll(void *context, uint64_t deadline, cokern_events *events) {
  struct world *world = context;
  unsigned interest = world->ready ? world->interest : 0;
  world->interest -= interest;
  return interest ? cokern_events_push(events, world->source, interest, world->token, interest) : 0;
}

static void live_in_world(void *kernel) {
  MUST(cokern_kernel_step(kernel, 0, NULL, NULL) == -EBUSY && cokern_kernel_free(kernel) == -EBUSY);
  MUST(cokern_wait(8, COKERN_READABLE, NULL) == -ENODEV);
  MUST(cokern_sleep(500) == 0 && cokern_wait(7, COKERN_READABLE, NULL) == 0);
  note(AS_ARG('w'));
  sleep_until_cancelled(NULL);
  note(AS_ARG('c'));
}

static void *host_a_poller(void *unused) {
  struct world world = {.time = 100};
  cokern_poller poller = {&world, world_now, world_watch, world_unwatch, world_poll, NULL, {0}};
  cokern_kernel *kernel;
  uint64_t next;
  bool finished;
  MUST(cokern_kernel_new(&kernel, &poller) == -EINVAL);
  poller.wake = world_wake;
  MUST(cokern_kernel_new(&kernel, &poller) == 0);
  MUST(cokern_spawn_with(NULL, live_in_world, kernel, NULL, kernel) == 0 && world.wakes == 1);
  MUST(cokern_kernel_step(kernel, 1000, &next, &finished) == 0 && next == 600 && !finished);
  world.time = next;
  MUST(cokern_kernel_step(kernel, 1000, &next, NULL) == 0 && next == COKERN_NEVER && !trace[0]);
  world.ready = 1;
  MUST(cokern_kernel_run(kernel) == -EDEADLK && strcmp(trace, "w") == 0);
  MUST(cokern_kernel_free(kernel) == 0 && strcmp(trace, "wc") == 0);
  return NULL;
}

CASE(a_host_steps_over_its_own_poller) { on_a_thread(host_a_poller, NULL); }

static void *host_epoll(void *unused) {
  cokern_kernel *kernel;
  struct pollfd due = {.events = POLLIN};
  bool finished;
  MUST(cokern_kernel_new(&kernel, NULL) == 0 && cokern_kernel_descriptor(kernel, &due.fd) == 0);
  MUST(cokern_spawn_with(NULL, clean_up, NULL, NULL, kernel) == 0);
  while (cokern_kernel_step(kernel, 0, NULL, &finished) == 0 && !finished) MUST(poll(&due, 1, -1) == 1);
  MUST(finished && cokern_kernel_free(kernel) == 0);
  MUST(cokern_run(sleep_until_cancelled, NULL) == -EDEADLK);
  return NULL;
}

CASE(a_host_waits_on_the_kernels_descriptor) { on_a_thread(host_epoll, NULL); }

CASE(the_child_of_a_fork_ends_with_its_task) {
  int status;
  worker other = start(note, AS_ARG('a'));
  pid_t child = fork();
  if (child == 0) {
    MUST(cokern_yield() == -EPERM && usleep(1000) == 0 && !trace[0]);
    MUST(cokern_run(clean_up, NULL) == 0);
    return;
  }
  MUST(waitpid(child, &status, 0) == child && status == 0);
  finish(other);
}

static void read_until_forked(void *unused) { (void)!read(ends[0], trace, 1); }

static void *fork_between_steps(void *unused) {
  cokern_kernel *kernel;
  int status;
  MUST(cokern_kernel_new(&kernel, NULL) == 0);
  for (int i = 0; i < 9; i++) MUST(cokern_spawn_with(NULL, read_until_forked, NULL, NULL, kernel) == 0);
  MUST(cokern_kernel_step(kernel, 0, NULL, NULL) == 0);
  pid_t child = fork();
  MUST(cokern_kernel_free(kernel) == 0);
  if (child == 0) _exit(cokern_run(clean_up, NULL) || close(ends[0]));
  MUST(waitpid(child, &status, 0) == child && status == 0);
  return NULL;
}

CASE(the_child_of_a_fork_frees_its_parents_kernel) {
  unix_pair(ends);
  on_a_thread(fork_between_steps, NULL);
}

static volatile int in_handler, stopping;

static void sleep_in_handler(int signal) { in_handler = 1, nap(5), in_handler = 0; }

static void watch_handler(void *unused) {
  while (!stopping) MUST(!in_handler && cokern_yield() == 0);
}

CASE(no_task_runs_inside_a_handler_whose_signal_is_not_blocked) {
  sigaction(SIGUSR1, &(struct sigaction){.sa_handler = sleep_in_handler, .sa_flags = SA_NODEFER}, NULL);
  worker watcher = start(watch_handler, NULL);
  raise(SIGUSR1);
  stopping = 1;
  finish(watcher);
}

static void write_until_stopped(void *fd) {
  while (!stopping && cokern_write(AS_INT(fd), "x", 1, &(size_t){0}) == 0) continue;
}

CASE(a_call_that_gives_way_leaves_a_reused_number_alone) {
  int next[2];
  tcp_pair(ends);
  unix_pair(next);
  worker writer = start(write_until_stopped, AS_ARG(ends[0]));
  MUST(cokern_yield() == 0);
  stopping = 1;
  MUST(cokern_close(ends[0]) == 0 && dup2(next[0], ends[0]) > 0);
  finish(writer);
  MUST(recv(next[1], trace, 1, MSG_DONTWAIT) == -1);
}

CASE(a_read_past_its_deadline_takes_what_is_there) {
  tcp_pair(ends);
  for (int i = 0; i < 3; i++) {
    worker peer = start(send_soon, AS_ARG(ends[1]));
    MUST(read(ends[0], trace, 8) == 5 && write(ends[0], "y", 1) == 1);
    finish(peer);
  }
  MUST(write(ends[1], "z", 1) == 1 && poll(&(struct pollfd){ends[0], POLLIN, 0}, 1, -1) == 1);
  MUST(cokern_set_deadline(1, NULL) == 0 && read(ends[0], trace, 8) == 1);
  MUST(read(ends[0], trace, 8) == -1 && errno == ETIMEDOUT);
}
