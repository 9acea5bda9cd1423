// Makes random calls with random arguments. It is only for the simulator.
#define _GNU_SOURCE
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <unistd.h>

#define PICK(array) (array)[random() % (sizeof(array) / sizeof *(array))]

static const long calls[] = {
    SYS_read, SYS_write, SYS_pread64, SYS_pwrite64, SYS_readv, SYS_writev, SYS_sendfile, SYS_close,
    SYS_dup, SYS_dup2, SYS_dup3, SYS_ioctl, SYS_pipe2, SYS_eventfd2, SYS_open, SYS_openat, SYS_creat,
    SYS_lseek, SYS_fsync, SYS_sync, SYS_truncate, SYS_ftruncate, SYS_fallocate, SYS_flock, SYS_mkdir,
    SYS_unlink, SYS_rmdir, SYS_rename, SYS_readlink, SYS_getdents64, SYS_getcwd, SYS_chdir, SYS_fchdir,
    SYS_stat, SYS_fstat, SYS_statx, SYS_access, SYS_fchmod, SYS_chmod, SYS_utimensat, SYS_socket,
    SYS_socketpair, SYS_bind, SYS_listen, SYS_accept, SYS_connect, SYS_shutdown, SYS_getsockname,
    SYS_getpeername, SYS_getsockopt, SYS_setsockopt, SYS_sendto, SYS_recvfrom, SYS_recvmsg, SYS_poll,
    SYS_select, SYS_epoll_create1, SYS_epoll_ctl, SYS_epoll_wait, SYS_clock_gettime, SYS_nanosleep,
    SYS_clock_nanosleep, SYS_timer_gettime, SYS_timerfd_create, SYS_timerfd_settime, SYS_futex,
    SYS_rt_sigtimedwait, SYS_signalfd4, SYS_sched_getaffinity, SYS_getrlimit,
};

static void ignore(int number) {
    (void)number;
}

int main(void) {
    static long words[1 << 16];
    static char paths[5][8];
    unsigned seed;
    if (getrandom(&seed, sizeof seed, 0) != sizeof seed) return 1;
    srandom(seed);
    // The timer ends the calls that would wait for ever.
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore}, NULL);
    signal(SIGPIPE, SIG_IGN);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 10000}, {0, 10000}}, NULL);
    long buffer = (long)words, large = (long)(-1ul >> 1);
    long values[] = {
        0, 0, 0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 8, 16, 66, -100, -1, large, -large - 1, buffer, buffer,
        buffer, buffer, buffer + 8, (long)paths[0], (long)paths[1], (long)paths[2], (long)paths[3],
    };
    for (int round = 0; round < 1000; round++) {
        memcpy(paths, (char[5][8]){"a", "a/b", ".", "../b/", ""}, sizeof paths);
        for (int index = 0; index < 8; index++) words[index] = PICK(values);
        syscall(PICK(calls), PICK(values), PICK(values), PICK(values), PICK(values), PICK(values), PICK(values));
    }
    return 0;
}
