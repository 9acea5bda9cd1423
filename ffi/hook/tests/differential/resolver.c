#include "../harness.h"

#include <netdb.h>
#include <resolv.h>
#include <stdatomic.h>

enum { LOOKUPS = 50 };
static struct sockaddr_in stub;
static atomic_int ticks, right, finished;

// Points the caller's resolver at the stub, and at nothing else.
static void use_stub(void) {
  res_init();
  _res.nscount = 1, _res.nsaddr_list[0] = stub, _res.retrans = 30;
  _res.options &= ~(RES_DNSRCH | RES_DEFNAMES | RES_USE_EDNS0);
}

struct query {
  unsigned char bytes[512];
  long length;
  struct sockaddr_in from;
};

// Gives `hN.test` the address 127.0.1.N. It answers only once it has every query, and has seen the
// ticker advance since, so the lookups must overlap and must not block the thread.
static void serve(void *socket) {
  static struct query queries[LOOKUPS];
  int count = AS_INT(socket) >> 16, fd = AS_INT(socket) & 0xffff;
  for (struct query *query = queries; query < queries + count; query++) {
    socklen_t size = sizeof query->from;
    query->length = recvfrom(fd, query->bytes, 400, 0, (void *)&query->from, &size);
  }
  for (int seen = ticks; ticks < seen + 10;) nap(1);
  for (struct query *query = queries; query < queries + count; query++) {
    unsigned char *bytes = query->bytes;
    unsigned char record[] = {0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 9, 0, 4, 127, 0, 1, atoi((char *)bytes + 14)};
    bytes[2] = 0x81, bytes[3] = 0x80, bytes[7] = 1;
    memcpy(bytes + query->length, record, sizeof record);
    sendto(fd, bytes, query->length + sizeof record, 0, (void *)&query->from, sizeof query->from);
  }
}

static void count_ticks(void *unused) {
  for (; !finished; ticks++) nap(1);
}

static void look_up(void *number) {
  char name[32];
  struct addrinfo *found;
  snprintf(name, sizeof name, "h%d.test.", AS_INT(number));
  use_stub();
  MUST(getaddrinfo(name, "80", &(struct addrinfo){.ai_family = AF_INET}, &found) == 0);
  right += ntohl(((struct sockaddr_in *)found->ai_addr)->sin_addr.s_addr) == 0x7f000100u + AS_INT(number);
  freeaddrinfo(found);
}

CASE(lookups_overlap_while_a_ticker_runs) {
  worker server = start(serve, AS_ARG(LOOKUPS << 16 | bound(SOCK_DGRAM, &stub)));
  worker ticker = start(count_ticks, NULL), lookups[LOOKUPS];
  for (int i = 0; i < LOOKUPS; i++) lookups[i] = start(look_up, AS_ARG(i));
  for (int i = 0; i < LOOKUPS; i++) finish(lookups[i]);
  finished = 1;
  finish(server), finish(ticker);
  SHOW(right);
}

CASE(the_older_calls_resolve_too) {
  int one_query = 1 << 16 | bound(SOCK_DGRAM, &stub), why;
  struct hostent entry, *found;
  char buffer[1024];
  worker ticker = start(count_ticks, NULL);
  use_stub();
  SHOW_WHILE((found = gethostbyname("h7.test.")) != NULL, serve, one_query);
  puts(inet_ntoa(*(struct in_addr *)found->h_addr));
  SHOW_WHILE(gethostbyname_r("h8.test.", &entry, buffer, sizeof buffer, &found, &why), serve, one_query);
  puts(inet_ntoa(*(struct in_addr *)found->h_addr));
  SHOW_WHILE(res_query("h9.test.", C_IN, T_A, (void *)buffer, sizeof buffer), serve, one_query);
  SHOW_WHILE(res_nquery(&_res, "h9.test.", C_IN, T_A, (void *)buffer, sizeof buffer), serve, one_query);
  SHOW(gethostbyname("a..b") == NULL ? h_errno : 0);
  SHOW(getnameinfo((void *)&stub, sizeof stub, buffer, 99, NULL, 0, 0));
  puts(buffer);
  finished = 1;
  finish(ticker);
}

CASE(each_older_call_has_its_own_result) {
  struct in_addr loopback = {htonl(INADDR_LOOPBACK)};
  struct hostent *by_address = gethostbyaddr(&loopback, sizeof loopback, AF_INET);
  MUST(by_address && gethostbyname("127.0.0.2") && gethostbyname("127.0.0.3") && gethostbyname("127.0.0.4"));
  puts(by_address->h_name);
}

static void show_lookup(void) { puts(gethostbyname("127.0.0.1")->h_name); }

CASE(an_exit_handler_resolves) {
  show_lookup();
  atexit(show_lookup);
  exit(0);
}
