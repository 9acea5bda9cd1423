// Two tasks park with exceptions in flight, and leave their handlers in the order that they entered.
#undef NDEBUG
#include <cokern.h>
#include <unistd.h>

#include <cassert>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <stdexcept>
#include <string>

namespace {

struct ParksWhileUnwinding {
  ~ParksWhileUnwinding() {
    usleep(1000);
    assert(std::uncaught_exceptions() == 1);
  }
};

std::mutex mutex;
std::condition_variable changed;
int catching = 0, finished = 0;

void fail(const char* message) {
  try {
    ParksWhileUnwinding guard;
    throw std::runtime_error{message};
  } catch (...) {
    std::unique_lock lock{mutex};
    ++catching;
    changed.notify_all();
    changed.wait(lock, [] { return catching == 2; });
    assert(cokern_yield() == 0 && std::uncaught_exceptions() == 0);
    throw;
  }
}

void task(void* message) {
  assert(!std::current_exception());
  try {
    fail(static_cast<char*>(message));
  } catch (const std::runtime_error& error) {
    usleep(1000);
    finished += error.what() == std::string{static_cast<char*>(message)};
  }
}

// The first task's routine throws, so the second, which has waited, must run its own.
[[maybe_unused]] void initialise(void*) {
  static std::once_flag once;
  static int tries = 0;
  try {
    std::call_once(once, [] {
      usleep(1000);
      if (tries++ == 0) throw 0;
    });
    assert(tries == 2);
  } catch (int) {
    assert(tries == 1);
  }
}

}  // namespace

int main() {
  static char first[] = "first", second[] = "second";
  try {
    throw 7;
  } catch (int) {
    auto both = [](void*) { assert(!cokern_spawn(nullptr, task, first) && !cokern_spawn(nullptr, task, second)); };
    assert(cokern_run(both, nullptr) == 0 && std::current_exception());
  }
#ifndef STATIC_LIBSTDCXX
  assert(cokern_run([](void*) { assert(!cokern_spawn(nullptr, initialise, nullptr)), initialise(nullptr); }, nullptr) == 0);
#endif
  return finished != 2;
}
