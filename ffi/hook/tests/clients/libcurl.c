#include "clients.h"

#include <curl/curl.h>

enum { CLIENTS = 20 };
static struct sockaddr_in address;

// Answers only once every client has asked, so their transfers must overlap.
static void serve(void *listener) {
  int clients[CLIENTS], numbers[CLIENTS];
  char text[1024];
  for (int i = 0; i < CLIENTS; i++) {
    clients[i] = accept(AS_INT(listener), NULL, NULL);
    MUST(read(clients[i], text, sizeof text) > 0 && sscanf(text, "GET /%d ", &numbers[i]) == 1);
  }
  for (int i = 0; i < CLIENTS; i++) {
    int length = sprintf(text, "HTTP/1.0 200 OK\r\n\r\n%d", numbers[i] * 3);
    MUST(write(clients[i], text, length) == length && close(clients[i]) == 0);
  }
}

static CURLcode get(int number, long timeout_ms, char *body) {
  char url[64];
  FILE *sink = fmemopen(body, 16, "w");
  CURL *curl = curl_easy_init();
  snprintf(url, sizeof url, "http://127.0.0.1:%d/%d", ntohs(address.sin_port), number);
  curl_easy_setopt(curl, CURLOPT_URL, url);
  curl_easy_setopt(curl, CURLOPT_NOPROXY, "*");
  curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, timeout_ms);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, sink);
  CURLcode result = curl_easy_perform(curl);
  curl_easy_cleanup(curl);
  fclose(sink);
  return result;
}

static void fetch(void *number) {
  char body[16];
  MUST(get(AS_INT(number), 30000, body) == CURLE_OK && atoi(body) == AS_INT(number) * 3);
}

CASE(easy_transfers_overlap_and_time_out) {
  char body[16];
  int listener = bound(SOCK_STREAM, &address);
  MUST(listen(listener, CLIENTS) == 0);
  worker server = start(serve, AS_ARG(listener));
  all_at_once(CLIENTS, fetch);
  finish(server);
  MUST(get(0, 50, body) == CURLE_OPERATION_TIMEDOUT && has_one_thread());
}
