// The waits of C++'s library and runtime. In each case no worker can go on until all have begun to wait.
#include "harness.hpp"

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <future>
#include <latch>
#include <mutex>
#include <stdexcept>
#include <string>

namespace {

using namespace std::chrono_literals;

constexpr int WORKERS = 50;

// Counts the workers that are about to wait. A task that has arrived runs on until it does wait.
class Arrivals {
  std::mutex mutex;
  std::condition_variable changed;
  int count = 0;

 public:
  void arrive() {
    std::lock_guard lock{mutex};
    if (++count == WORKERS) changed.notify_all();
  }

  void await_all() {
    std::unique_lock lock{mutex};
    changed.wait(lock, [&] { return count == WORKERS; });
    assert(workers_took_no_threads());
  }

  void meet() {
    arrive();
    await_all();
  }
};

std::runtime_error error_of(int number) { return std::runtime_error{std::to_string(number)}; }

bool belongs_to(const std::exception& error, int number) { return error.what() == std::to_string(number); }

void futures_bring_values_and_exceptions() {
  Arrivals waiting;
  std::promise<int> promises[WORKERS];
  Worker keeper{[&] {
    waiting.await_all();
    for (int number = WORKERS; number-- > 0;) {
      if (number % 2) promises[number].set_exception(std::make_exception_ptr(error_of(number)));
      else promises[number].set_value(number);
    }
  }};
  all_at_once(WORKERS, [&](int number) {
    auto future = promises[number].get_future();
    assert(future.wait_for(1ms) == std::future_status::timeout);
    waiting.arrive();
    if (number % 3 == 1) assert(future.wait_for(1h) == std::future_status::ready);
    if (number % 3 == 2) assert(future.wait_until(std::chrono::system_clock::now() + 1h) == std::future_status::ready);
    try {
      assert(future.get() == number && number % 2 == 0);
    } catch (const std::runtime_error& error) {
      assert(belongs_to(error, number) && number % 2 == 1);
    }
  });
}

void a_real_thread_keeps_a_shared_promise() {
  Arrivals waiting;
  std::promise<int> promise;
  std::shared_future<int> future = promise.get_future();
  ++other_threads;
  std::jthread keeper{[&] {
    waiting.await_all();
    promise.set_value(7);
  }};
  all_at_once(WORKERS, [&waiting, future](int) {
    waiting.arrive();
    assert(future.get() == 7);
  });
}

void a_condition_variable_passes_turns_backwards() {
  std::mutex mutex;
  std::condition_variable changed;
  int waiting = 0, turn = WORKERS - 1;
  all_at_once(WORKERS, [&](int number) {
    std::unique_lock lock{mutex};
    assert(!changed.wait_for(lock, 1ms, [] { return false; }));
    if (++waiting == WORKERS) changed.notify_all();
    auto is_its_turn = [&] { return waiting == WORKERS && turn == number; };
    if (number % 2) changed.wait(lock, is_its_turn);
    else assert(changed.wait_for(lock, 1h, is_its_turn));
    std::this_thread::yield();
    assert(turn-- == number && workers_took_no_threads());
    changed.notify_all();
  });
  assert(turn == -1);
}

void a_latch_opens_for_all() {
  Arrivals waiting;
  std::latch latch{1};
  bool is_open = false;
  Worker opener{[&] {
    waiting.await_all();
    // libstdc++ yields a few times before it waits on the futex.
    for (int turn = 0; turn < 100; ++turn) std::this_thread::yield();
    is_open = true;
    latch.count_down();
  }};
  all_at_once(WORKERS, [&](int) {
    waiting.arrive();
    latch.wait();
    assert(is_open);
  });
}

// The initialiser waits until every worker has reached the static, and throws the first `failures` times.
template <int failures>
void initialise_a_static() {
  Arrivals reaching;
  std::atomic<int> tries = 0, caught = 0, initialising = 0;
  auto initialise = [&](int number) {
    assert(++initialising == 1);
    reaching.await_all();
    std::this_thread::sleep_for(1ms);
    assert(--initialising == 0);
    if (tries++ < failures) throw error_of(number);
    return std::string(100, 'x');
  };
  all_at_once(WORKERS, [&](int number) {
    reaching.arrive();
    try {
      static const std::string text = initialise(number);
      assert(text == std::string(100, 'x'));
    } catch (const std::runtime_error& error) {
      assert(belongs_to(error, number));
      ++caught;
    }
  });
  assert(tries == failures + 1 && caught == failures);
}

void a_static_is_initialised_once() { initialise_a_static<0>(); }
void a_static_is_tried_again_after_a_throw() { initialise_a_static<3>(); }

struct MeetsWhileUnwinding {
  Arrivals& all;
  ~MeetsWhileUnwinding() {
    all.meet();
    assert(std::uncaught_exceptions() == 1);
  }
};

void each_worker_keeps_its_exception() {
  Arrivals unwinding, catching;
  all_at_once(WORKERS, [&](int number) {
    try {
      try {
        MeetsWhileUnwinding guard{unwinding};
        throw error_of(number);
      } catch (...) {
        catching.meet();
        assert(std::uncaught_exceptions() == 0);
        throw;
      }
    } catch (const std::runtime_error& error) {
      assert(belongs_to(error, number));
    }
    assert(!std::current_exception());
  });
}

}  // namespace

int main(int argc, char** argv) {
  auto cases = {
      CASE(futures_bring_values_and_exceptions),
      CASE(a_real_thread_keeps_a_shared_promise),
      CASE(a_condition_variable_passes_turns_backwards),
      CASE(a_latch_opens_for_all),
      CASE(a_static_is_initialised_once),
      CASE(a_static_is_tried_again_after_a_throw),
      CASE(each_worker_keeps_its_exception),
  };
  return run_cases(cases, argc, argv);
}
