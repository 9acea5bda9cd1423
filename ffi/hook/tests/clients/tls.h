// OpenSSL's contexts, with certificates made at run time.
#pragma once
#include "clients.h"

#include <openssl/ssl.h>
#include <openssl/x509v3.h>

// A server with a new key and name, and a certificate for 127.0.0.1 that it has signed itself.
static inline SSL_CTX *server_context(void) {
  static int count;
  char name[32];
  EVP_PKEY *key = EVP_EC_gen("P-256");
  X509 *certificate = X509_new();
  X509_NAME *subject = X509_get_subject_name(certificate);
  X509_EXTENSION *address = X509V3_EXT_conf_nid(NULL, NULL, NID_subject_alt_name, "IP:127.0.0.1");
  snprintf(name, sizeof name, "server %d", ++count);
  MUST(X509_NAME_add_entry_by_txt(subject, "CN", MBSTRING_ASC, (unsigned char *)name, -1, -1, 0));
  MUST(X509_set_version(certificate, X509_VERSION_3) && X509_set_issuer_name(certificate, subject));
  MUST(X509_gmtime_adj(X509_getm_notBefore(certificate), -600) && X509_gmtime_adj(X509_getm_notAfter(certificate), 3600));
  MUST(X509_add_ext(certificate, address, -1) && X509_set_pubkey(certificate, key));
  MUST(X509_sign(certificate, key, EVP_sha256()));
  SSL_CTX *context = SSL_CTX_new(TLS_server_method());
  MUST(SSL_CTX_use_certificate(context, certificate) && SSL_CTX_use_PrivateKey(context, key));
  X509_EXTENSION_free(address);
  X509_free(certificate);
  EVP_PKEY_free(key);
  return context;
}

// A client that trusts only `server`.
static inline SSL_CTX *client_context(SSL_CTX *server) {
  SSL_CTX *context = SSL_CTX_new(TLS_client_method());
  MUST(X509_STORE_add_cert(SSL_CTX_get_cert_store(context), SSL_CTX_get0_certificate(server)));
  SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
  return context;
}

static inline SSL *over(int fd, SSL_CTX *context) {
  SSL *ssl = SSL_new(context);
  MUST(SSL_set_fd(ssl, fd) == 1);
  return ssl;
}
