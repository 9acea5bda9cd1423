// The load on the echo example. It prints how many requests it made.
#include "clients.h"

enum { REQUESTS = 20000 };
static int connections, pause_micros;
static struct sockaddr_in address = {.sin_family = AF_INET};

static void converse(void *number) {
  int fd = socket(AF_INET, SOCK_STREAM, 0);
  MUST(connect(fd, (void *)&address, sizeof address) == 0);
  for (int i = 0; i < REQUESTS / connections; i++) {
    int request[] = {AS_INT(number), i}, reply[2];
    if (pause_micros) usleep(pause_micros);
    MUST(write(fd, request, sizeof request) == sizeof request);
    MUST(recv(fd, reply, sizeof reply, MSG_WAITALL) == sizeof reply && !memcmp(request, reply, sizeof reply));
  }
  close(fd);
}

CASE(every_request_comes_back) {
  address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  address.sin_port = htons(atoi(getenv("PORT")));
  connections = atoi(getenv("CONNECTIONS"));
  pause_micros = atoi(getenv("PAUSE_MICROS"));
  all_at_once(connections, converse);
  printf("%d\n", REQUESTS);
}
