// The server of harness/src/http.rs in plain blocking C. Each connection has a thread or, with
// ON_COKERN, a task under the hook.
#include <arpa/inet.h>
#include <limits.h>
#include <netinet/tcp.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char RESPONSE[] = "HTTP/1.1 200 OK\r\nContent-Length: 13\r\n\r\nHello, world!";
enum { RESPONSE_BYTES = sizeof RESPONSE - 1, BUFFER_BYTES = 1024, BLANK_LINE = 0x0d0a0d0a };

static void serve(void *arg) {
  int client = (int)(intptr_t)arg;
  unsigned char buffer[BUFFER_BYTES];
  uint32_t last_four = 0;
  for (ssize_t length; (length = read(client, buffer, sizeof buffer)) > 0;) {
    for (ssize_t i = 0; i < length; i++) {
      last_four = last_four << 8 | buffer[i];
      // After a failure the next read fails too.
      if (last_four == BLANK_LINE && send(client, RESPONSE, RESPONSE_BYTES, MSG_NOSIGNAL) < 0) break;
    }
  }
  close(client);
}

#ifdef ON_COKERN
#include <cokern.h>

#define IMPLEMENTATION "cokern"

static int start_serving(void *client) { return -cokern_spawn(NULL, serve, client); }
static void run(void (*entry)(void *), void *arg) { cokern_run(entry, arg); }
#else
#include <pthread.h>

#define IMPLEMENTATION "threads"

static void *serve_on_thread(void *client) {
  serve(client);
  return NULL;
}

static int start_serving(void *client) {
  pthread_t thread;
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
  // With the default of 8 MiB, each stack would take a page table of its own.
  pthread_attr_setstacksize(&attributes, PTHREAD_STACK_MIN);
  int error = pthread_create(&thread, &attributes, serve_on_thread, client);
  pthread_attr_destroy(&attributes);
  return error;
}

static void run(void (*entry)(void *), void *arg) { entry(arg); }
#endif

static void accept_clients(void *listener) {
  for (int client; (client = accept(*(int *)listener, NULL, NULL)) >= 0;) {
    int error = start_serving((void *)(intptr_t)client);
    if (error) fprintf(stderr, "cannot serve a client: %s\n", strerror(error)), exit(1);
  }
  perror("accept");
  exit(1);
}

int main(int argc, char **argv) {
  struct sockaddr_in address = {.sin_family = AF_INET};
  socklen_t size = sizeof address;
  char host[16];
  unsigned short port;
  if (argc == 2 && strcmp(argv[1], "list") == 0) return puts(IMPLEMENTATION " c-server") < 0;
  if (argc != 4 || sscanf(argv[3], "%15[0-9.]:%hu", host, &port) != 2 || !inet_pton(AF_INET, host, &address.sin_addr)) {
    fputs("expected `list`, or IMPLEMENTATION ROUTINE ADDRESS\n", stderr);
    return 2;
  }
  address.sin_port = htons(port);

  int listener = socket(AF_INET, SOCK_STREAM, 0);
  if (setsockopt(listener, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) ||
      bind(listener, (struct sockaddr *)&address, size) || listen(listener, INT_MAX) ||
      getsockname(listener, (struct sockaddr *)&address, &size)) {
    perror(argv[3]);
    return 1;
  }
  printf("listening on %s:%d\n", host, ntohs(address.sin_port));
  fflush(stdout);
  run(accept_clients, &listener);
  return 1;
}
