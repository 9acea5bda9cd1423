// A hundred blocking hiredis clients on one thread. Each waits a second, and so do all together.
//
//   cc hiredis.c $(pkg-config --cflags --libs cokern-hook hiredis) -o hiredis
//   ./hiredis 127.0.0.1 6379
#include <cokern.h>
#include <hiredis/hiredis.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { CLIENTS = 100 };
static const char *host;
static int port, served;

static void client(void *unused) {
  (void)unused;
  redisContext *redis = redisConnect(host, port);
  redisReply *reply = redis && !redis->err ? redisCommand(redis, "BLPOP cokern:empty 1") : NULL;
  if (reply && reply->type != REDIS_REPLY_ERROR) {
    served++;
  } else {
    fprintf(stderr, "redis: %s\n", reply ? reply->str : redis ? redis->errstr : "out of memory");
  }
  freeReplyObject(reply);
  redisFree(redis);
}

static void run_clients(void *unused) {
  cokern_task *tasks[CLIENTS];
  uint64_t start, end;
  int count = 0;
  cokern_now(&start);
  while (count < CLIENTS && cokern_spawn(&tasks[count], client, unused) == 0) count++;
  while (count > 0) cokern_join(tasks[--count]);
  cokern_now(&end);
  printf("%d one-second BLPOPs took %d ms\n", served, (int)((end - start) / 1000000));
}

int main(int argc, char **argv) {
  if (argc != 3) {
    fprintf(stderr, "usage: %s HOST PORT\n", argv[0]);
    return 2;
  }
  host = argv[1];
  port = atoi(argv[2]);
  int error = cokern_run(run_clients, NULL);
  if (error) fprintf(stderr, "cokern: %s\n", strerror(-error));
  return served != CLIENTS;
}
