#include "check.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/select.h>
#include <sys/timerfd.h>

void pipes(void) {
    static char block[4096];
    int ends[2], blocks = 0;
    CHECK(pipe2(ends, O_NONBLOCK) == 0 && events(ends[0], POLLIN, 1) == 0);
    FAILS(read(ends[0], block, 1), EAGAIN);
    FAILS(write(ends[0], block, 1), EBADF);
    FAILS(lseek(ends[0], 0, SEEK_SET), ESPIPE);
    while (write(ends[1], block, sizeof block) > 0) blocks++;
    CHECK(errno == EAGAIN && blocks * 4096 == fcntl(ends[1], F_GETPIPE_SZ));

    fd_set readable, writable;
    FD_ZERO(&readable);
    FD_ZERO(&writable);
    FD_SET(ends[0], &readable);
    FD_SET(ends[1], &writable);
    CHECK(select(ends[1] + 1, &readable, &writable, NULL, NULL) == 1);
    CHECK(FD_ISSET(ends[0], &readable) && !FD_ISSET(ends[1], &writable));
    CHECK(close(ends[1]) == 0 && events(ends[0], POLLIN, 0) == (POLLIN | POLLHUP));
    while (read(ends[0], block, sizeof block) > 0) blocks--;
    CHECK(blocks == 0 && events(ends[0], POLLIN, 0) == POLLHUP);

    signal(SIGPIPE, SIG_IGN);
    CHECK(pipe(ends) == 0 && close(ends[0]) == 0 && events(ends[1], POLLOUT, 0) == (POLLOUT | POLLERR));
    FAILS(write(ends[1], block, 1), EPIPE);
}

static int watch(int epoll, int operation, int fd, uint32_t wanted) {
    return epoll_ctl(epoll, operation, fd, &(struct epoll_event){wanted, {.u64 = 1ull << 40 | fd}});
}

// The next descriptor that is reported, or -1.
static int next(int epoll) {
    struct epoll_event event;
    int count = epoll_wait(epoll, &event, 1, 0);
    CHECK(count == 0 || event.data.u64 >> 40 == 1);
    return count == 1 ? event.data.fd : -1;
}

void epolling(void) {
    eventfd_t value;
    int epoll = epoll_create1(0), outer = epoll_create(1), a = eventfd(1, 0), b = eventfd(2, EFD_SEMAPHORE);
    CHECK(watch(epoll, EPOLL_CTL_ADD, a, EPOLLIN) == 0 && watch(epoll, EPOLL_CTL_ADD, b, EPOLLIN) == 0);
    FAILS(watch(epoll, EPOLL_CTL_ADD, a, EPOLLIN), EEXIST);
    FAILS(watch(outer, EPOLL_CTL_MOD, a, EPOLLIN), ENOENT);
    FAILS(watch(epoll, EPOLL_CTL_ADD, open("/dev/null", O_RDONLY), EPOLLIN), EPERM);
    CHECK(next(epoll) == a && next(epoll) == b && next(epoll) == a);
    CHECK(watch(outer, EPOLL_CTL_ADD, epoll, EPOLLIN) == 0 && next(outer) == epoll);
    FAILS(watch(epoll, EPOLL_CTL_ADD, outer, EPOLLIN), ELOOP);
    CHECK(eventfd_read(b, &value) == 0 && value == 1 && close(b) == 0);

    CHECK(watch(epoll, EPOLL_CTL_MOD, a, EPOLLIN | EPOLLET) == 0 && next(epoll) == a && next(epoll) == -1);
    CHECK(eventfd_write(a, 2) == 0 && next(epoll) == a && next(epoll) == -1 && next(outer) == -1);
    CHECK(watch(epoll, EPOLL_CTL_MOD, a, EPOLLIN | EPOLLONESHOT) == 0 && next(epoll) == a);
    CHECK(eventfd_write(a, 1) == 0 && next(epoll) == -1 && eventfd_read(a, &value) == 0 && value == 4);
}

void timers(void) {
    uint64_t count;
    int64_t start = milliseconds();
    int fd = timerfd_create(CLOCK_MONOTONIC, 0);
    struct itimerspec every = {{0, 2000000}, {0, 2000000}}, left;
    CHECK(timerfd_settime(fd, 0, &every, NULL) == 0 && usleep(10000) == 0);
    CHECK(milliseconds() - start >= 10 && read(fd, &count, 8) == 8 && count >= 5);
    CHECK(events(fd, POLLIN, -1) == POLLIN && timerfd_gettime(fd, &left) == 0);
    CHECK(left.it_interval.tv_nsec == 2000000);
    FAILS(nanosleep(&(struct timespec){0, 1000000000}, NULL), EINVAL);

    struct timespec until, now;
    CHECK(clock_gettime(CLOCK_REALTIME, &until) == 0);
    until.tv_nsec = (until.tv_nsec + 5000000) % 1000000000;
    until.tv_sec += until.tv_nsec < 5000000;
    CHECK(clock_nanosleep(CLOCK_REALTIME, TIMER_ABSTIME, &until, NULL) == 0);
    CHECK(clock_gettime(CLOCK_REALTIME, &now) == 0 && now.tv_sec >= until.tv_sec);
    CHECK(now.tv_sec > until.tv_sec || now.tv_nsec >= until.tv_nsec);

    sigset_t set;
    siginfo_t info;
    timer_t timer;
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGUSR1, .sigev_value = {42}};
    sigemptyset(&set), sigaddset(&set, SIGUSR1), sigprocmask(SIG_BLOCK, &set, NULL);
    CHECK(timer_create(CLOCK_MONOTONIC, &event, &timer) == 0 && timer_settime(timer, 0, &every, NULL) == 0);
    CHECK(sigwaitinfo(&set, &info) == SIGUSR1 && info.si_value.sival_int == 42 && timer_delete(timer) == 0);
    CHECK(alarm(1000) == 0 && alarm(0) > 0);
    // It ends only if a loop that does nothing but read the clock lets time pass.
    for (start = milliseconds(); milliseconds() == start;) {}
}
