#include "clients.h"

#include <openssl/ssl.h>

enum { BULK = 4 << 20 };
static SSL_CTX *for_servers, *for_clients;
static char sent[BULK];

static SSL *over(int fd, SSL_CTX *context) {
  SSL *ssl = SSL_new(context);
  MUST(SSL_set_fd(ssl, fd) == 1);
  return ssl;
}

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
  EVP_PKEY *key = EVP_EC_gen("P-256");
  X509 *certificate = X509_new();
  X509_gmtime_adj(X509_getm_notBefore(certificate), 0);
  X509_gmtime_adj(X509_getm_notAfter(certificate), 600);
  MUST(X509_set_pubkey(certificate, key) && X509_sign(certificate, key, EVP_sha256()));
  for_servers = SSL_CTX_new(TLS_server_method());
  for_clients = SSL_CTX_new(TLS_client_method());
  MUST(SSL_CTX_use_certificate(for_servers, certificate) && SSL_CTX_use_PrivateKey(for_servers, key));
  all_at_once(8, download);
  MUST(has_one_thread());
}
