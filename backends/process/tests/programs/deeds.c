// Does the one thing that its first argument names.
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include <linux/filter.h>
#include <linux/seccomp.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int balance = 100;

static void *withdraw(void *is_locked) {
    if (is_locked) pthread_mutex_lock(&lock);
    if (balance >= 100) {
        dprintf(1, "paying\n");
        balance -= 100;
    }
    if (is_locked) pthread_mutex_unlock(&lock);
    return NULL;
}

static int race(void *is_locked) {
    pthread_t threads[2];
    for (int index = 0; index < 2; index++) pthread_create(&threads[index], NULL, withdraw, is_locked);
    for (int index = 0; index < 2; index++) pthread_join(threads[index], NULL);
    printf("the balance is %d\n", balance);
    return balance != 0;
}

// Prints all that could differ between two real runs.
static void observe(void) {
    unsigned long random, device, *first = (void *)getauxval(AT_RANDOM);
    struct timespec now;
    char host[65];
    if (getrandom(&random, 8, 0) != 8 || read(open("/dev/urandom", O_RDONLY), &device, 8) != 8) exit(1);
    clock_gettime(CLOCK_REALTIME, &now), gethostname(host, sizeof host);
    printf("%s %ld %d %s\n", host, now.tv_sec, getuid(), getenv("CARGO") ? "inherited" : "clean");
    printf("%lx %lx %lx %p %p ", random, device, *first, (void *)&now, malloc(1 << 20));
    printf("%d %llu %ld\n", getpid(), __builtin_ia32_rdtsc(), now.tv_nsec);
}

// Changes the directory, which has the files `changed`, `removed` and `moved`.
static int change(const char *directory) {
    if (chdir(directory) || write(open("changed", O_WRONLY | O_APPEND), "er", 2) != 2) return 1;
    if (unlink("removed") || rename("moved", "arrived") || mkdir("made", 0777)) return 2;
    return chmod("changed", 0600) || !access("removed", F_OK) || !access("moved", F_OK);
}

// Runs a command for which the call `number` fails, as in a strict container.
static int forbid(int number, char **command) {
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ, number, 0, 1),
        BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | 1),
        BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
    };
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, code}) || execv(*command, command);
}

static void say_goodbye(int number) {
    dprintf(1, "goodbye after %d\n", number);
    _exit(0);
}

int main(int count, char **arguments) {
#define IS(name) (count > 1 && strcmp(arguments[1], name) == 0)
    if (IS("race")) return race(NULL);
    if (IS("locked")) return race(&lock);
    if (IS("change")) return change(arguments[2]);
    if (IS("forbid")) return forbid(atoi(arguments[2]), arguments + 3);
    if (IS("chmod")) return chmod(arguments[2], 0600) != 0;
    if (IS("unsynced")) return fsync(creat("/unsynced", 0666)) || chmod(arguments[2], 0600);
    if (IS("observe")) observe();
    if (IS("fork")) fork();
    if (IS("system")) return system("true");
    if (IS("call")) syscall(atol(arguments[2]), -1, 0, 0, 0, 0, 0);
    if (IS("share")) mmap(NULL, 4096, PROT_WRITE, MAP_SHARED, open("/a", O_RDWR | O_CREAT, 0666), 0);
    if (IS("flood")) write(1, calloc(65, 1 << 20), 65 << 20);
    if (IS("abort")) abort();
    if (IS("fault")) *(volatile int *)(long)count = 0;
    if (IS("exit")) {
        for (int line = 1; line <= 30; line++) dprintf(1 + line % 2, "line %d\n", line);
        return atoi(arguments[2]);
    }
    if (IS("idle")) {
        signal(SIGTERM, say_goodbye);
        for (dprintf(1, "started\n");;) sleep(1);
    }
    if (IS("spin")) for (;;) {}
    return 0;
}
