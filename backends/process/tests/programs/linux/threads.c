#include "check.h"

#include <semaphore.h>

enum { WORKERS = 3 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static pthread_barrier_t barrier;
static sem_t never;
static long total, turn;
static volatile pid_t signalled;

static void *work(void *argument) {
    pthread_barrier_wait(&barrier);
    pthread_mutex_lock(&lock);
    while (turn != (long)argument) pthread_cond_wait(&changed, &lock);
    long before = total;
    sched_yield();
    total = before * 10 + ++turn;
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&lock);
    return (void *)(long)gettid();
}

static void note(int number) {
    (void)number;
    signalled = gettid();
}

static void *idle(void *argument) {
    for (;;) sem_wait(&never);
    return argument;
}

static void *outlive(void *first) {
    CHECK(pthread_join(*(pthread_t *)first, NULL) == 0);
    puts("passed");
    return NULL;
}

void threads(void) {
    static pthread_t workers[WORKERS], first;
    void *result;
    pthread_barrier_init(&barrier, NULL, WORKERS);
    for (long index = 0; index < WORKERS; index++)
        CHECK(pthread_create(&workers[index], NULL, work, (void *)index) == 0);
    for (int index = 0; index < WORKERS; index++)
        CHECK(pthread_join(workers[index], &result) == 0 && (long)result != getpid());
    CHECK(total == 123 && gettid() == getpid());

    struct timespec now;
    sem_init(&never, 0, 0), clock_gettime(CLOCK_REALTIME, &now), signal(SIGUSR1, note);
    FAILS(sem_timedwait(&never, &now), ETIMEDOUT);
    CHECK(pthread_create(workers, NULL, idle, NULL) == 0 && pthread_kill(*workers, SIGUSR1) == 0);
    while (!signalled) usleep(1000);
    CHECK(signalled != getpid() && pthread_cancel(*workers) == 0);
    CHECK(pthread_join(*workers, &result) == 0 && result == PTHREAD_CANCELED);

    first = pthread_self();
    CHECK(pthread_create(workers, NULL, outlive, &first) == 0);
    pthread_exit(NULL);
}
