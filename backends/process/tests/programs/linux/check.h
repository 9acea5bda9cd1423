// Each case checks what Linux does. The tests run it both for real and in the simulator.
#pragma once
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define CHECK(condition)                                                                 \
    do {                                                                                 \
        if (!(condition)) {                                                              \
            fprintf(stderr, "%s:%d: %s (errno %d)\n", __FILE__, __LINE__, #condition, errno); \
            exit(1);                                                                     \
        }                                                                                \
    } while (0)

#define FAILS(call, code) CHECK((long)(call) == -1 && errno == (code))

// The events that `fd` has within `limit` milliseconds.
static inline int events(int fd, int wanted, int limit) {
    struct pollfd entry = {fd, (short)wanted, 0};
    CHECK(poll(&entry, 1, limit) >= 0);
    return entry.revents;
}

static inline int64_t milliseconds(void) {
    struct timespec time;
    CHECK(clock_gettime(CLOCK_MONOTONIC, &time) == 0);
    return time.tv_sec * 1000 + time.tv_nsec / 1000000;
}

void files(void), names(void), mappings(void), descriptors(void);
void tcp(void), connecting(void), udp(void), local(void), resolving(void);
void pipes(void), epolling(void), timers(void);
void handlers(void), interruptions(void), faults(void), threads(void), replacing(void);
