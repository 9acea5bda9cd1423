// An echo server in plain blocking C. The hook makes each call park only its own task.
//
//   cc echo.c $(pkg-config --cflags --libs cokern-hook) -o echo && ./echo 127.0.0.1:7000
#include <arpa/inet.h>
#include <cokern.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static void serve(void *arg) {
  int client = (int)(intptr_t)arg;
  char buffer[4096];
  ssize_t length;
  while ((length = read(client, buffer, sizeof buffer)) > 0) {
    if (send(client, buffer, length, MSG_NOSIGNAL) != length) break;
  }
  close(client);
}

static void accept_clients(void *listener) {
  for (;;) {
    int client = accept(*(int *)listener, NULL, NULL);
    if (client < 0) {
      // Most likely out of descriptors, until a client leaves.
      perror("accept");
      usleep(100000);
      continue;
    }
    int error = cokern_spawn(NULL, serve, (void *)(intptr_t)client);
    if (error) {
      fprintf(stderr, "dropped a client: %s\n", strerror(-error));
      close(client);
    }
  }
}

int main(int argc, char **argv) {
  struct sockaddr_in address = {.sin_family = AF_INET};
  socklen_t size = sizeof address;
  char host[16], excess;
  unsigned port;
  if (argc != 2 || sscanf(argv[1], "%15[0-9.]:%5u%c", host, &port, &excess) != 2 || port > 65535 ||
      !inet_pton(AF_INET, host, &address.sin_addr)) {
    fprintf(stderr, "usage: %s IPV4:PORT\n", argv[0]);
    return 2;
  }
  address.sin_port = htons(port);

  int listener = socket(AF_INET, SOCK_STREAM, 0);
  if (setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) ||
      bind(listener, (struct sockaddr *)&address, size) || listen(listener, SOMAXCONN) ||
      getsockname(listener, (struct sockaddr *)&address, &size)) {
    perror(argv[1]);
    return 1;
  }
  printf("listening on %s:%d\n", host, ntohs(address.sin_port));
  fflush(stdout);
  fprintf(stderr, "cokern: %s\n", strerror(-cokern_run(accept_clients, &listener)));
  return 1;
}
