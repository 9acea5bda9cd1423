#include "clients.h"

#include <libpq-fe.h>

static char settings[128];

static void sleep_in_server(void *unused) {
  PGconn *connection = PQconnectdb(settings);
  PGresult *result = PQexec(connection, "SELECT 7, pg_sleep(1)");
  MUST(PQresultStatus(result) == PGRES_TUPLES_OK && strcmp(PQgetvalue(result, 0, 0), "7") == 0);
  PQclear(result);
  PQfinish(connection);
}

CASE(twenty_queries_overlap) {
  int port;
  pid_t server = start_server("POSTGRES", &port);
  snprintf(settings, sizeof settings, "host=127.0.0.1 port=%d user=cokern dbname=postgres gssencmode=disable", port);
  while (PQping(settings) != PQPING_OK) nap(20);
  finishes_within(2000, 20, sleep_in_server);
  MUST(workers_took_no_threads());
  stop_server(server, SIGINT);
}
