#include "tls.h"

#include <curl/curl.h>

enum { CLIENTS = 50, DOUBTERS = 10 };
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

static void trust_only(CURL *curl, SSL_CTX *server) {
  struct curl_blob blob = {.flags = CURL_BLOB_COPY};
  BIO *text = BIO_new(BIO_s_mem());
  MUST(PEM_write_bio_X509(text, SSL_CTX_get0_certificate(server)));
  blob.len = BIO_get_mem_data(text, &blob.data);
  MUST(curl_easy_setopt(curl, CURLOPT_CAINFO_BLOB, &blob) == CURLE_OK);
  MUST(curl_easy_setopt(curl, CURLOPT_CAINFO, NULL) == CURLE_OK && curl_easy_setopt(curl, CURLOPT_CAPATH, NULL) == CURLE_OK);
  BIO_free(text);
}

// With a server to trust, it uses HTTPS.
static CURLcode get(int number, long timeout_ms, SSL_CTX *trusted, char *body) {
  char url[64];
  FILE *sink = fmemopen(body, 16, "w");
  CURL *curl = curl_easy_init();
  snprintf(url, sizeof url, "%s://127.0.0.1:%d/%d", trusted ? "https" : "http", ntohs(address.sin_port), number);
  curl_easy_setopt(curl, CURLOPT_URL, url);
  curl_easy_setopt(curl, CURLOPT_NOPROXY, "*");
  curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, timeout_ms);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, sink);
  // As libcurl asks of programs with threads.
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  if (trusted) trust_only(curl, trusted);
  CURLcode result = curl_easy_perform(curl);
  curl_easy_cleanup(curl);
  fclose(sink);
  return result;
}

static void fetch(void *number) {
  char body[16];
  MUST(get(AS_INT(number), 0, NULL, body) == CURLE_OK && atoi(body) == AS_INT(number) * 3);
}

CASE(easy_transfers_overlap_and_time_out) {
  char body[16];
  int listener = bound(SOCK_STREAM, &address);
  MUST(listen(listener, CLIENTS) == 0 && curl_global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK);
  worker server = start(serve, AS_ARG(listener));
  all_at_once(CLIENTS, fetch);
  finish(server);
  MUST(get(0, 50, NULL, body) == CURLE_OPERATION_TIMEDOUT && workers_took_no_threads());
}

static SSL_CTX *for_servers, *for_strangers;
static int secure_listener;
static rendezvous all_connected = {CLIENTS + DOUBTERS, 0}, all_asked = {CLIENTS, 0};

// No handshake goes on until every client has begun one, and no answer until all have asked.
static void serve_securely(void *unused) {
  char text[1024] = "";
  int fd = accept(secure_listener, NULL, NULL), number;
  SSL *ssl = over(fd, for_servers);
  MUST(recv(fd, text, 1, MSG_PEEK) == 1);
  meet(&all_connected);
  if (SSL_accept(ssl) == 1) {
    MUST(SSL_read(ssl, text, sizeof text - 1) > 0 && sscanf(text, "GET /%d ", &number) == 1);
    meet(&all_asked);
    int length = sprintf(text, "HTTP/1.0 200 OK\r\n\r\n%d", number * 3);
    MUST(SSL_write(ssl, text, length) == length && SSL_shutdown(ssl) >= 0);
  }
  SSL_free(ssl);
  MUST(close(fd) == 0);
}

// The doubters trust another certificate.
static void fetch_securely(void *arg) {
  char body[16];
  int number = AS_INT(arg);
  worker server = start(serve_securely, NULL);
  if (number < DOUBTERS) MUST(get(number, 0, for_strangers, body) == CURLE_PEER_FAILED_VERIFICATION);
  else MUST(get(number, 0, for_servers, body) == CURLE_OK && atoi(body) == number * 3);
  finish(server);
}

CASE(https_transfers_overlap_and_verify_the_server) {
  MUST(signal(SIGPIPE, SIG_IGN) != SIG_ERR && curl_global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK);
  for_servers = server_context();
  for_strangers = server_context();
  secure_listener = bound(SOCK_STREAM, &address);
  MUST(listen(secure_listener, CLIENTS + DOUBTERS) == 0);
  all_at_once(CLIENTS + DOUBTERS, fetch_securely);
  MUST(workers_took_no_threads());
}
