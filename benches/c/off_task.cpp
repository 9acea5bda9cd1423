// Calls to libc on a plain thread. With ON_COKERN the program is linked with the shared hook.
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>

#include <thread>

#include "../boost/harness.hpp"

namespace {

#ifdef ON_COKERN
const std::string NAME = "cokern", LIBRARY = "libcokern_hook";
#else
const std::string NAME = "glibc", LIBRARY = "libc.so";
#endif

// A linker that dropped the hook, or put it after libc, would make it look free.
void check_library() {
  Dl_info found;
  if (dladdr(dlsym(RTLD_DEFAULT, "read"), &found) && std::strstr(found.dli_fname, LIBRARY.c_str())) return;
  std::cerr << "`read` is not from " << LIBRARY << '\n';
  std::exit(1);
}

template <typename Call>
Sample repeat(Params params, Call succeeds) {
  check_library();
  // glibc leaves out atomic instructions while a process has one thread.
  std::thread{pause}.detach();
  u64 checksum = 0;
  Stopwatch stopwatch;
  for (u64 i = 0; i < params.operations; ++i) checksum += succeeds() ? i : 0;
  return stopwatch.stop(checksum);
}

Sample locking(Params params) {
  pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
  return repeat(params, [&] { return pthread_mutex_lock(&mutex) == 0 && pthread_mutex_unlock(&mutex) == 0; });
}

Sample getting(Params params) {
  pthread_key_t key;
  if (pthread_key_create(&key, nullptr) != 0 || pthread_setspecific(key, &key) != 0) std::abort();
  return repeat(params, [&] { return pthread_getspecific(key) == &key; });
}

Sample reading(Params params) {
  int zeros = open("/dev/zero", O_RDONLY);
  char byte;
  return repeat(params, [&] { return read(zeros, &byte, 1) == 1; });
}

const Entry entries[] = {
    {NAME, "off-task-mutex", locking},
    {NAME, "off-task-key", getting},
    {NAME, "off-task-read", reading},
};

}  // namespace

int main(int argc, char** argv) { return run_program(entries, argc, argv); }
