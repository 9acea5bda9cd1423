#include "tls.h"

#include <openssl/err.h>

enum { BULK = 4 << 20, CLIENTS = 50 };
static SSL_CTX *for_servers, *for_clients;
static char sent[BULK];

static void serve(void *fd) {
  SSL *ssl = over(AS_INT(fd), for_servers);
  MUST(SSL_accept(ssl) == 1 && SSL_write(ssl, sent, BULK) == BULK && SSL_shutdown(ssl) >= 0);
  SSL_free(ssl);
}

static void download(void *unused) {
  char piece[10000];
  int ends[2], total = 0, length;
  tcp_pair(ends);
  worker server = start(serve, AS_ARG(ends[1]));
  SSL *ssl = over(ends[0], for_clients);
  MUST(SSL_connect(ssl) == 1);
  for (; (length = SSL_read(ssl, piece, sizeof piece)) > 0; total += length) {
    MUST(memcmp(piece, sent + total, length) == 0);
  }
  MUST(total == BULK && SSL_get_error(ssl, length) == SSL_ERROR_ZERO_RETURN);
  finish(server);
  SSL_free(ssl);
}

CASE(both_ends_of_a_handshake_share_a_thread) {
  for (int i = 0; i < BULK; i++) sent[i] = i % 251;
  for_servers = server_context();
  for_clients = client_context(for_servers);
  all_at_once(8, download);
  MUST(workers_took_no_threads());
}

typedef enum { ANSWERED, CLOSED, SILENT, CUT_OFF, UNTRUSTED, NOT_TLS, FATES } fate;

// What `SSL_get_error` says of the client's last call, and the reason that OpenSSL queues.
static const struct {
  int error, reason;
} outcomes[FATES] = {
    [ANSWERED] = {SSL_ERROR_NONE, 0},
    [CLOSED] = {SSL_ERROR_ZERO_RETURN, 0},
    [SILENT] = {SSL_ERROR_WANT_READ, 0},
    [CUT_OFF] = {SSL_ERROR_SSL, SSL_R_UNEXPECTED_EOF_WHILE_READING},
    [UNTRUSTED] = {SSL_ERROR_SSL, SSL_R_CERTIFICATE_VERIFY_FAILED},
    [NOT_TLS] = {SSL_ERROR_SSL, SSL_R_WRONG_VERSION_NUMBER},
};

static SSL_CTX *for_strangers;
static int connections[CLIENTS][2];
static rendezvous all_servers = {CLIENTS, 0}, everyone = {2 * CLIENTS, 0};

// Looks at the outcome of a call only once all the others have made theirs, so that an error queue
// that they shared would hold too much, or would have been cleared.
static void check_outcome(SSL *ssl, int result, int error, int reason, int mark) {
  if (reason) ERR_raise(ERR_LIB_USER, mark);
  meet(&everyone);
  MUST(SSL_get_error(ssl, result) == error);
  meet(&everyone);
  if (reason) {
    unsigned long first = ERR_get_error();
    MUST(ERR_GET_LIB(first) == ERR_LIB_SSL && ERR_GET_REASON(first) == reason);
    MUST(sched_yield() == 0 && ERR_get_error() == ERR_PACK(ERR_LIB_USER, 0, mark));
  }
  MUST(ERR_get_error() == 0);
}

static void serve_to_fate(void *arg) {
  int number = AS_INT(arg), fd = connections[number][1], result = 1;
  fate end = number % FATES;
  SSL *ssl = over(fd, end == UNTRUSTED ? for_strangers : for_servers);
  // No server answers until every client waits in `SSL_connect`.
  MUST(recv(fd, &(char){0}, 1, MSG_PEEK) == 1);
  meet(&all_servers);
  if (end == NOT_TLS) MUST(write(fd, "HTTP/1.0 400 Bad Request\r\n", 26) == 26);
  else MUST(((result = SSL_accept(ssl)) == 1) == (end != UNTRUSTED));
  if (end == ANSWERED) MUST(SSL_write(ssl, &number, sizeof number) == sizeof number);
  if (end == CLOSED) MUST(SSL_shutdown(ssl) == 0);
  if (end == CUT_OFF) MUST(shutdown(fd, SHUT_WR) == 0);
  if (end == UNTRUSTED) check_outcome(ssl, result, SSL_ERROR_SSL, SSL_R_TLSV1_ALERT_UNKNOWN_CA, 1 + CLIENTS + number);
  else check_outcome(ssl, result, SSL_ERROR_NONE, 0, 0);
  SSL_free(ssl);
}

static void connect_to_fate(void *arg) {
  int number = AS_INT(arg), *ends = connections[number], answer = -1;
  fate end = number % FATES;
  tcp_pair(ends);
  worker server = start(serve_to_fate, arg);
  SSL *ssl = over(ends[0], for_clients);
  int result = SSL_connect(ssl);
  MUST((result == 1) == (end != UNTRUSTED && end != NOT_TLS));
  if (end == SILENT) MUST(fcntl(ends[0], F_SETFL, O_NONBLOCK) == 0);
  if (result == 1) result = SSL_read(ssl, &answer, sizeof answer);
  check_outcome(ssl, result, outcomes[end].error, outcomes[end].reason, 1 + number);
  MUST(answer == (end == ANSWERED ? number : -1));
  finish(server);
  SSL_free(ssl);
  MUST(close(ends[0]) == 0 && close(ends[1]) == 0);
}

CASE(each_connection_sees_only_its_own_errors) {
  for_servers = server_context();
  for_strangers = server_context();
  for_clients = client_context(for_servers);
  all_at_once(CLIENTS, connect_to_fate);
  MUST(workers_took_no_threads());
}
