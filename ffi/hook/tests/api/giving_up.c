// A deadline or a cancellation ends a call that a helper thread is making.
#include "../harness.h"

#include <netdb.h>
#include <resolv.h>
#include <sys/file.h>
#include <sys/sendfile.h>
#include <sys/stat.h>

static void in_50_ms(void) {
  uint64_t now;
  MUST(!cokern_now(&now) && !cokern_set_deadline(now + 50000000, NULL));
}

#define TIMES_OUT(call) (in_50_ms(), MUST((call) < 0 && errno == ETIMEDOUT), cokern_set_deadline(COKERN_NEVER, NULL))

static void on_stack_fault(int signal) { abort(); }

CASE(a_deadline_ends_each_kind) {
  char path[64];
  int ends[2], file = fileno(tmpfile());
  signal(SIGSTKFLT, on_stack_fault);

  sprintf(path, "/proc/self/fd/%d", file);
  MUST(flock(file, LOCK_EX) == 0);
  TIMES_OUT(flock(open(path, O_RDONLY), LOCK_EX));

  sprintf(path, "/tmp/cokern-deadline-%d", getpid());
  MUST(mkfifo(path, 0600) == 0);
  TIMES_OUT(open(path, O_RDONLY));
  unlink(path);

  TIMES_OUT(system("exec sleep 100"));
  pid_t child = fork();
  if (child == 0) _exit(pause());
  TIMES_OUT(waitpid(child, NULL, 0));
  MUST(kill(child, SIGKILL) == 0 && wait(NULL) == child && wait(NULL) < 0);

  unix_pair(ends);
  MUST(ftruncate(file, 64 << 20) == 0);
  in_50_ms();
  ssize_t sent = sendfile(ends[0], file, NULL, 64 << 20);
  MUST(0 < sent && sent < 64 << 20 && lseek(file, 0, SEEK_CUR) == sent);

  MUST(signal(SIGSTKFLT, SIG_DFL) == on_stack_fault);
}

CASE(a_deadline_ends_a_lookup) {
  struct addrinfo *found;
  unsigned char answer[512];
  MUST(res_init() == 0);
  // A server that never answers.
  bound(SOCK_DGRAM, &_res.nsaddr_list[0]);
  _res.nscount = 1, _res.retrans = 30, _res.retry = 5;
  TIMES_OUT(res_query("a.invalid.", C_IN, T_A, answer, sizeof answer));
  TIMES_OUT(getaddrinfo("a.invalid.", NULL, NULL, &found));
  TIMES_OUT(gethostbyname("a.invalid.") ? 0 : -1);
}
