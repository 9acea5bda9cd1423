#include "../harness.h"

#include <sched.h>
#include <semaphore.h>
#include <setjmp.h>
#include <stdatomic.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/select.h>
#include <threads.h>

static char buffer[64];
static int ends[2];
// Hidden from the compiler, so that a hardened build checks it at run time.
static volatile nfds_t three = 3;
static const struct timespec brief = {0, 30000000};

static void take(void) { MUST(read(ends[0], buffer, sizeof buffer) > 0); }

CASE(poll_reports_each_entry) {
  tcp_pair(ends);
  struct pollfd list[] = {{-1, POLLIN, 1}, {ends[0], POLLIN, 1}, {ends[0], POLLPRI, 1}};
  SHOW(poll(list, three, 0));
  SHOW_LASTS(poll(list, three, 30), 30);
  SHOW_LASTS(ppoll(list, three, &brief, NULL), 30);
  SHOW_LASTS(poll(NULL, 0, 30), 30);
  SHOW_WHILE(poll(list, three, -1), send_soon, ends[1]);
  printf("%d %d %d\n", list[0].revents, list[1].revents, list[2].revents);
  take();
  SHOW_WHILE(ppoll(list, three, NULL, NULL), send_soon, ends[1]);
  // Unread data must not end this one.
  list[1].events = POLLRDHUP;
  SHOW_WHILE(poll(list, three, -1), close_soon, ends[1]);
  SHOW(list[1].revents);
  SHOW(poll(&(struct pollfd){999, POLLIN, 0}, 1, -1));
  SHOW(ppoll(list, three, &(struct timespec){0, -1}, NULL));
  SHOW_LASTS(poll(&(struct pollfd){fileno(tmpfile()), POLLPRI, 0}, 1, 30), 30);
  MUST(pipe(ends) == 0);
  SHOW_WHILE(poll(&(struct pollfd){ends[0], 0, 0}, 1, -1), close_soon, ends[1]);
}

static void send_urgent(void *fd) {
  nap(20);
  send(AS_INT(fd), "!", 1, MSG_OOB);
}

CASE(select_updates_its_sets_and_its_timeout) {
  fd_set readable, urgent;
  struct timeval time = {0, 30000};
  tcp_pair(ends);
  FD_ZERO(&readable);
  FD_SET(ends[0], &readable);
  FD_SET(ends[1], &readable);
  urgent = readable;
  fd_set both = readable;
  SHOW_LASTS(select(FD_SETSIZE, &readable, NULL, NULL, &time), 30);
  SHOW(FD_ISSET(ends[0], &readable) + time.tv_sec + time.tv_usec);
  readable = both, time.tv_sec = 100;
  SHOW_WHILE(select(1 << 20, &readable, NULL, NULL, &time), send_soon, ends[1]);
  printf("%d %d %d\n", FD_ISSET(ends[0], &readable), FD_ISSET(ends[1], &readable), time.tv_sec < 100);
  SHOW_WHILE(pselect(FD_SETSIZE, NULL, NULL, &urgent, NULL, NULL), send_urgent, ends[1]);
  SHOW_LASTS(pselect(0, NULL, NULL, NULL, &brief, NULL), 30);
  close(ends[1]);
  SHOW(select(FD_SETSIZE, &both, NULL, NULL, NULL));
  SHOW(select(-1, NULL, NULL, NULL, NULL));
}

CASE(epoll_nests) {
  struct epoll_event event = {EPOLLIN | EPOLLET, {.u32 = 7}};
  int epoll = epoll_create1(0);
  unix_pair(ends);
  MUST(epoll_ctl(epoll, EPOLL_CTL_ADD, ends[0], &event) == 0);
  SHOW_LASTS(epoll_wait(epoll, &event, 1, 30), 30);
  SHOW_WHILE(epoll_wait(epoll, &event, 1, -1), send_soon, ends[1]);
  SHOW_LASTS(epoll_pwait2(epoll, &event, 1, &brief, NULL), 30);
  SHOW_WHILE(epoll_pwait(epoll, &event, 1, -1, NULL), send_soon, ends[1]);
  SHOW_WHILE(epoll_pwait2(epoll, &event, 1, NULL, NULL), send_soon, ends[1]);
  SHOW(event.data.u32);
  SHOW(epoll_wait(ends[0], &event, 1, -1));
}

static atomic_int done;

static void set_done(void *unused) {
  nap(20);
  done = 1;
}

// It ends only if the call lets the other worker run.
#define SPIN_ON(call)                      \
  do {                                     \
    done = 0;                              \
    worker other = start(set_done, NULL);  \
    while (!done) (void)!(call);           \
    finish(other);                         \
    puts(#call);                           \
  } while (0)

CASE(no_loop_starves_the_others) {
  unix_pair(ends);
  SPIN_ON(sched_yield());
  SPIN_ON(usleep(0));
  SPIN_ON(sleep(0));
  SPIN_ON(thrd_sleep(&brief, NULL));
  SPIN_ON(nanosleep(&brief, NULL));
  SPIN_ON(clock_nanosleep(CLOCK_BOOTTIME, 0, &brief, NULL));
  SPIN_ON(poll(NULL, 0, 0));
  SPIN_ON(recv(ends[0], buffer, 1, MSG_DONTWAIT));
  SPIN_ON(write(ends[1], "x", 1) + read(ends[0], buffer, 1));
}

CASE(sleeps_last_and_check_their_arguments) {
  SHOW_LASTS(usleep(30000), 30);
  SHOW_LASTS(nanosleep(&brief, NULL), 30);
  struct timespec end;
  SHOW_LASTS((end = in_ms(CLOCK_REALTIME, 30), clock_nanosleep(CLOCK_REALTIME, TIMER_ABSTIME, &end, NULL)), 29);
  SHOW(clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &brief, NULL));
  SHOW(nanosleep(&(struct timespec){0, 1000000000}, NULL));
  SHOW(nanosleep(&(struct timespec){-1, 0}, NULL));
  SHOW(clock_nanosleep(CLOCK_THREAD_CPUTIME_ID, 0, &brief, NULL));
}

static volatile sig_atomic_t handled;

static void count_signal(int signal) { handled += signal > 0; }

CASE(a_signal_interrupts_a_call) {
  static char megabyte[1 << 20];
  struct timespec left;
  unix_pair(ends);
  tick(0);
  SHOW(read(ends[0], buffer, 1));
  SHOW(write(ends[0], megabyte, sizeof megabyte) > 0);
  SHOW(write(ends[0], megabyte, sizeof megabyte));
  SHOW(nanosleep(&(struct timespec){1000, 0}, &left));
  SHOW(left.tv_sec / 100);
  SHOW(sleep(1000) / 100);
  SHOW(pause());
  sem_t semaphore;
  sem_init(&semaphore, 0, 0);
  SHOW(sem_wait(&semaphore));
}

static void send_despite_signals(void *fd) {
  for (double end = now_ms() + 50; now_ms() < end;) nap(5);
  MUST(write(AS_INT(fd), "x", 1) == 1);
}

CASE(a_restarting_signal_interrupts_only_some) {
  unix_pair(ends);
  tick(SA_RESTART);
  SHOW_WHILE(read(ends[0], buffer, 1), send_despite_signals, ends[1]);
  SHOW(poll(&(struct pollfd){ends[0], POLLIN, 0}, 1, -1));
  SHOW(select(0, NULL, NULL, NULL, NULL));
  set_timeout(ends[0], SO_RCVTIMEO, 1000000);
  SHOW(read(ends[0], buffer, 1));
}

CASE(handlers_read_back_as_they_were_set) {
  struct sigaction action;
  SHOW(signal(SIGUSR1, count_signal) == SIG_DFL);
  SHOW(sigaction(SIGUSR1, NULL, &action));
  SHOW(action.sa_handler == count_signal && action.sa_flags & SA_RESTART);
  SHOW(raise(SIGUSR1) + 0);
  SHOW(handled);
  SHOW(signal(SIGUSR1, SIG_IGN) == count_signal);
  SHOW(signal(SIGKILL, count_signal) == SIG_ERR);
}

static void signal_soon(void *unused) {
  nap(20);
  kill(getpid(), SIGUSR1);
}

CASE(a_mask_lets_a_signal_in_only_for_the_wait) {
  sigset_t blocked, open;
  struct epoll_event event;
  sigemptyset(&blocked), sigaddset(&blocked, SIGUSR1);
  signal(SIGUSR1, count_signal);
  sigprocmask(SIG_BLOCK, &blocked, &open);
  signal_soon(NULL);
  SHOW(handled);
  SHOW(ppoll(NULL, 0, NULL, &open));
  SHOW_WHILE(pselect(0, NULL, NULL, NULL, NULL, &open), signal_soon, 0);
  SHOW_WHILE(epoll_pwait(epoll_create1(0), &event, 1, -1, &open), signal_soon, 0);
  SHOW_WHILE(sigsuspend(&open), signal_soon, 0);
  SHOW(handled);

  int taken;
  siginfo_t details;
  SHOW_LASTS(sigtimedwait(&blocked, NULL, &brief), 30);
  SHOW_WHILE(sigwaitinfo(&blocked, &details), signal_soon, 0);
  SHOW_WHILE(sigwait(&blocked, &taken), signal_soon, 0);
  printf("%d %d %d\n", details.si_signo, taken, handled);
}

static pid_t child_that_reads(void) {
  pid_t child = fork();
  if (child == 0) _exit(read(ends[0], buffer, sizeof buffer));
  return child;
}

CASE(every_wait_for_a_child_lets_the_others_run) {
  int status;
  siginfo_t details;
  struct rusage usage;
  unix_pair(ends);
  SHOW_WHILE(child_that_reads() > 0 && wait(&status) > 0, send_soon, ends[1]);
  SHOW_WHILE(child_that_reads() > 0 && wait3(&status, 0, &usage) > 0, send_soon, ends[1]);
  SHOW_WHILE(wait4(child_that_reads(), &status, 0, &usage) > 0, send_soon, ends[1]);
  SHOW_WHILE(waitid(P_PID, child_that_reads(), &details, WEXITED), send_soon, ends[1]);
  printf("%#x %d %d\n", status, details.si_status, usage.ru_maxrss > 0);
  SHOW(waitid(P_ALL, 0, &details, WEXITED));
}

static void sleep_in_handler(int signal) { poll(NULL, 0, 50), handled = signal; }

static void watch_handler(void *unused) {
  while (!handled) nap(1);
}

CASE(a_handler_may_block) {
  signal(SIGUSR1, sleep_in_handler);
  SHOW_WHILE(raise(SIGUSR1), watch_handler, 0);
}

static sigjmp_buf landing;
static void jump_out(int signal) { siglongjmp(landing, 1); }

static void read_from_deep(void) {
  char deep[64 << 10];
  SHOW_WHILE(read(ends[0], deep, sizeof deep), send_soon, ends[1]);
}

CASE(calls_wait_as_ever_after_a_jump_out_of_a_handler) {
  unix_pair(ends);
  sigaction(SIGUSR1, &(struct sigaction){.sa_handler = jump_out, .sa_flags = SA_NODEFER}, NULL);
  if (!sigsetjmp(landing, 1)) raise(SIGUSR1);
  read_from_deep();
}

CASE(waits_for_signals_need_no_descriptor) {
  sigset_t set;
  sigemptyset(&set);
  sigaddset(&set, SIGALRM);
  sigprocmask(SIG_BLOCK, &set, NULL);
  setrlimit(RLIMIT_NOFILE, &(struct rlimit){32, 32});
  while (dup(1) >= 0) continue;
  SHOW(pselect(0, NULL, NULL, NULL, &(struct timespec){0, 1000000}, &set));
  ualarm(20000, 0);
  SHOW(sigwaitinfo(&set, NULL));
}

static pid_t parent;
static atomic_int strayed;

static void watch_process(void *unused) {
  for (; !handled; sched_yield()) strayed |= getpid() != parent;
}

CASE(the_child_of_a_vfork_has_only_the_caller) {
  parent = getpid();
  unix_pair(ends);
  worker watcher = start(watch_process, NULL);
  pid_t child = vfork();
  if (child == 0) {
    for (int i = 0; i < 1000; i++) recv(ends[0], buffer, 1, MSG_DONTWAIT);
    _exit(0);
  }
  show_exit(child);
  handled = 1;
  finish(watcher);
  SHOW(strayed);
}
