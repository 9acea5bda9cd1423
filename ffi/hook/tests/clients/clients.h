// What the tests of real libraries share.
#pragma once
#include "../harness.h"
#include "thread_count.h"

// Starts the shell command in the environment variable `name`, with a free port in $PORT, and waits
// until it accepts connections.
static inline pid_t start_server(const char *name, int *port) {
  struct sockaddr_in address;
  char number[8];
  close(bound(SOCK_STREAM, &address));
  snprintf(number, sizeof number, "%d", *port = ntohs(address.sin_port));
  MUST(getenv(name) && setenv("PORT", number, 1) == 0);
  pid_t server = fork();
  if (server == 0) _exit(execlp("sh", "sh", "-c", getenv(name), NULL));
  for (int refused = 1; refused; nap(20)) {
    int probe = socket(AF_INET, SOCK_STREAM, 0);
    refused = connect(probe, (void *)&address, sizeof address);
    close(probe);
    MUST(waitpid(server, NULL, WNOHANG) == 0);
  }
  return server;
}

static inline void stop_server(pid_t server, int signal) {
  MUST(kill(server, signal) == 0 && waitpid(server, NULL, 0) == server);
}

// Runs `count` workers at once, each with its number, and returns how many milliseconds that took.
static inline int all_at_once(int count, void (*entry)(void *)) {
  worker workers[count];
  double begun = now_ms();
  for (int i = 0; i < count; i++) workers[i] = start(entry, AS_ARG(i));
  for (int i = 0; i < count; i++) finish(workers[i]);
  return now_ms() - begun;
}

// A busy machine can spoil one try, but calls that did not overlap would take many times as long.
static inline void finishes_within(int limit, int count, void (*entry)(void *)) {
  int took, tries = 0;
  while ((took = all_at_once(count, entry)) > limit) MUST(++tries < 8);
  fprintf(stderr, "%d at once took %d ms\n", count, took);
}

// A place where `expected` workers wait for each other, any number of times.
typedef struct {
  int expected, arrivals;
} rendezvous;

static inline void meet(rendezvous *place) {
  static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
  static pthread_cond_t completed = PTHREAD_COND_INITIALIZER;
  MUST(pthread_mutex_lock(&mutex) == 0);
  int round = place->arrivals++ / place->expected;
  if (place->arrivals % place->expected == 0) MUST(pthread_cond_broadcast(&completed) == 0);
  while (place->arrivals / place->expected == round) MUST(pthread_cond_wait(&completed, &mutex) == 0);
  MUST(pthread_mutex_unlock(&mutex) == 0);
}
