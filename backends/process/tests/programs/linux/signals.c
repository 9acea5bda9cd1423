#include "check.h"

#include <setjmp.h>
#include <sys/mman.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/un.h>

static volatile int handled, sender;
static int ends[2];

static void count(int number, siginfo_t *info, void *context) {
    (void)number, (void)context;
    handled++, sender = info->si_pid;
}

static void feed(int number, siginfo_t *info, void *context) {
    count(number, info, context);
    CHECK(write(ends[1], "x", 1) == 1);
}

static void handle(int number, void (*handler)(int, siginfo_t *, void *), int flags) {
    struct sigaction action = {.sa_sigaction = handler, .sa_flags = SA_SIGINFO | flags};
    CHECK(sigaction(number, &action, NULL) == 0);
}

static sigset_t block(int number) {
    sigset_t set;
    sigemptyset(&set), sigaddset(&set, number);
    CHECK(sigprocmask(SIG_BLOCK, &set, NULL) == 0);
    return set;
}

void handlers(void) {
    sigset_t none, now;
    sigemptyset(&none);
    handle(SIGUSR1, count, 0);
    CHECK(raise(SIGUSR1) == 0 && handled == 1 && sender == getpid() && raise(SIGWINCH) == 0);
    sigset_t set = block(SIGUSR1);
    CHECK(kill(getpid(), SIGUSR1) == 0 && kill(getpid(), SIGUSR1) == 0 && handled == 1);
    CHECK(sigpending(&now) == 0 && sigismember(&now, SIGUSR1));
    CHECK(sigprocmask(SIG_UNBLOCK, &set, NULL) == 0 && handled == 2);

    block(SIGUSR1), raise(SIGUSR1);
    FAILS(sigsuspend(&none), EINTR);
    raise(SIGUSR1);
    FAILS(ppoll(NULL, 0, NULL, &none), EINTR);
    CHECK(handled == 4 && sigprocmask(SIG_BLOCK, NULL, &now) == 0 && sigismember(&now, SIGUSR1));

    struct signalfd_siginfo info;
    int fd = signalfd(-1, &set, 0);
    CHECK(events(fd, POLLIN, 0) == 0 && sigqueue(getpid(), SIGUSR1, (union sigval){7}) == 0);
    CHECK(read(fd, &info, sizeof info) == sizeof info && info.ssi_signo == SIGUSR1 && info.ssi_int == 7);
    FAILS(sigtimedwait(&set, NULL, &(struct timespec){0, 1000}), EAGAIN);
    handle(SIGPIPE, count, 0);
    CHECK(pipe(ends) == 0 && close(ends[0]) == 0 && write(ends[1], "x", 1) == -1 && handled == 5);
}

static void every(long microseconds) {
    struct itimerval timer = {{0, microseconds}, {0, microseconds}};
    CHECK(setitimer(ITIMER_REAL, &timer, NULL) == 0);
}

void interruptions(void) {
    char byte;
    struct timespec left;
    CHECK(pipe(ends) == 0);
    handle(SIGALRM, count, 0);
    every(5000);
    FAILS(read(ends[0], &byte, 1), EINTR);
    struct sockaddr_un name = {AF_UNIX, "unread"};
    int receiver = socket(AF_UNIX, SOCK_DGRAM, 0), from = socket(AF_UNIX, SOCK_DGRAM, 0);
    CHECK(bind(receiver, (void *)&name, sizeof name) == 0);
    static char message[32 << 10];
    while (sendto(from, message, sizeof message, 0, (void *)&name, sizeof name) > 0) {}
    CHECK(errno == EINTR);
    handle(SIGALRM, count, SA_RESTART);
    FAILS(nanosleep(&(struct timespec){1000, 0}, &left), EINTR);
    CHECK(left.tv_sec > 0 && left.tv_sec <= 1000);
    FAILS(pause(), EINTR);
    handle(SIGALRM, feed, SA_RESTART);
    CHECK(read(ends[0], &byte, 1) == 1);
    every(0);
}

static sigjmp_buf escape;
static void *volatile address;

static void leave(int number, siginfo_t *info, void *context) {
    (void)number, (void)context;
    address = info->si_addr, handled++;
    siglongjmp(escape, 1);
}

void faults(void) {
    volatile char *page = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    handle(SIGSEGV, leave, 0);
    sigset_t set = block(SIGSEGV), before_unblocking;
    CHECK(__builtin_ia32_rdtsc() != 0 && sigprocmask(SIG_UNBLOCK, &set, &before_unblocking) == 0);
    CHECK(sigismember(&before_unblocking, SIGSEGV));
    sigsetjmp(escape, 1);
    if (handled < 2) page[5] = 1;
    CHECK(handled == 2 && address == page + 5);
    unsigned processor;
    uint64_t before = __builtin_ia32_rdtsc();
    CHECK(usleep(1000) == 0 && __builtin_ia32_rdtscp(&processor) > before && handled == 2);
}
