#include "clients.h"

#include <hiredis/hiredis.h>

static int port;

// Waits on an empty list, and returns hiredis's error, or 0.
static int pop(const char *seconds, int timeout_ms) {
  redisContext *redis = redisConnectWithTimeout("127.0.0.1", port, (struct timeval){30, 0});
  MUST(redis && !redis->err && redisSetTimeout(redis, (struct timeval){0, timeout_ms * 1000}) == REDIS_OK);
  redisReply *reply = redisCommand(redis, "BLPOP empty %s", seconds);
  int error = redis->err;
  MUST(reply ? reply->type == REDIS_REPLY_NIL : error != REDIS_ERR_IO || errno == EAGAIN);
  freeReplyObject(reply);
  redisFree(redis);
  return error;
}

static void pop_for_a_second(void *unused) { MUST(pop("1", 0) == 0); }

CASE(a_hundred_pops_overlap) {
  pid_t server = start_server("REDIS", &port);
  finishes_within(1500, 100, pop_for_a_second);
  MUST(workers_took_no_threads());
  stop_server(server, SIGKILL);
}

static void time_out(void *unused) {
  double begun = now_ms();
  MUST(pop("0", 50) == REDIS_ERR_IO && now_ms() - begun >= 45);
}

static void time_out_together(void *unused) { all_at_once(50, time_out); }

static void *run_a_kernel(void *unused) {
  run(time_out_together);
  return NULL;
}

CASE(a_timeout_expires_on_one_kernel_and_on_two) {
  pid_t server = start_server("REDIS", &port);
  time_out_together(NULL);
  pthread_t second;
  MUST(pthread_create(&second, NULL, run_a_kernel, NULL) == 0);
  time_out_together(NULL);
  MUST(pthread_join(second, NULL) == 0);
  stop_server(server, SIGKILL);
}

static void kill_once_all_wait(void *server) {
  redisContext *redis = redisConnect("127.0.0.1", port);
  for (int waiting = 0; !waiting; nap(10)) {
    redisReply *reply = redisCommand(redis, "INFO clients");
    waiting = strstr(reply->str, "blocked_clients:50\r") != NULL;
    freeReplyObject(reply);
  }
  stop_server(AS_INT(server), SIGKILL);
}

static void lose_the_server(void *unused) { MUST(pop("0", 0) == REDIS_ERR_EOF); }

CASE(the_server_dies_midway) {
  worker killer = start(kill_once_all_wait, AS_ARG(start_server("REDIS", &port)));
  all_at_once(50, lose_the_server);
  finish(killer);
}
