// Boost.Context and Boost.Fiber. harness/src/workload.rs defines the routines, and
// harness/src/program.rs the command line.

#include <boost/context/fiber.hpp>
#include <boost/fiber/all.hpp>
#include <functional>
#include <vector>

#include "bursts.hpp"
#include "harness.hpp"

namespace {

namespace fibers = boost::fibers;
using Status = fibers::channel_op_status;
using Channel = fibers::buffered_channel<u64>;

template <bool deep>
Sample switching(Params params) {
  u64 passed = 0;
  boost::context::fiber coroutine{[&](boost::context::fiber&& caller) {
    for (u64 value = 0; value < params.operations; ++value) {
      auto suspend = [&] {
        passed = value;
        caller = std::move(caller).resume();
      };
      deep ? three_frames_down(suspend) : suspend();
    }
    return std::move(caller);
  }};
  Stopwatch stopwatch;
  u64 sum = 0;
  while ((coroutine = std::move(coroutine).resume())) sum += passed;
  return stopwatch.stop(sum);
}

Sample yielding(Params params) {
  Laps laps{params};
  std::vector<fibers::fiber> tasks;
  for (u64 i = 0; i < params.size; ++i) {
    tasks.emplace_back([&] { laps.run([] { boost::this_fiber::yield(); }); });
  }
  for (auto& task : tasks) task.join();
  return laps.sample();
}

Sample yielding_beside_sleeper(Params params) {
  fibers::fiber{[] { boost::this_fiber::sleep_for(std::chrono::hours{1}); }}.detach();
  return yielding(params);
}

Sample spawn(Params params) {
  fibers::pooled_fixedsize_stack stacks;
  Stopwatch stopwatch;
  u64 sum = 0;
  for (u64 index = 0; index < params.operations; ++index) {
    u64 result = 0;
    fibers::fiber{std::allocator_arg, stacks, [&result, index] { result = index; }}.join();
    sum += result;
  }
  return stopwatch.stop(sum);
}

template <bool timed>
bool receive(Channel& channel, u64& value, Timeouts& timeouts) {
  return (timed ? channel.pop_wait_for(value, timeouts.draw()) : channel.pop(value)) ==
         Status::success;
}

template <bool timed>
Sample round_trips(Params params) {
  // A channel holds one message fewer than its size.
  Channel requests{2}, replies{2};
  fibers::fiber echo{[&] {
    Timeouts timeouts;
    for (u64 value; receive<timed>(requests, value, timeouts);) replies.push(value);
  }};
  Timeouts timeouts;
  Stopwatch stopwatch;
  u64 sum = 0;
  for (u64 index = 0; index < params.operations; ++index) {
    requests.push(index);
    if (u64 value; receive<timed>(replies, value, timeouts)) sum += value;
  }
  Sample sample = stopwatch.stop(sum);
  requests.close();
  echo.join();
  return sample;
}

template <bool deep, typename Draw>
u64 start_sleepers(u64 count, Draw draw) {
  u64 asleep = 0;
  for (u64 i = 0; i < count; ++i) {
    fibers::fiber{[&asleep, duration = draw()] {
      if (deep) touch_stack();
      ++asleep;
      boost::this_fiber::sleep_for(duration);
    }}.detach();
  }
  while (asleep < count) boost::this_fiber::yield();
  return asleep;
}

Sample timeout(Params params) {
  Timeouts timeouts;
  start_sleepers<false>(params.size, [&] { return timeouts.draw(); });
  return round_trips<true>(params);
}

Sample pool(Params params) {
  u64 sum = 0;
  Stopwatch stopwatch;
  fibers::unbuffered_channel<std::function<void()>> jobs;
  std::vector<fibers::fiber> workers;
  for (u64 i = 0; i < params.size; ++i) {
    workers.emplace_back([&] {
      for (std::function<void()> job; jobs.pop(job) == Status::success;) job();
    });
  }
  for (u64 index = 0; index < params.operations; ++index) {
    jobs.push([&sum, index] { sum += index; });
  }
  jobs.close();
  for (auto& worker : workers) worker.join();
  return stopwatch.stop(sum);
}

template <bool deep>
Sample parked(Params params) {
  u64 before = resident_bytes();
  u64 asleep = start_sleepers<deep>(params.size, [] { return std::chrono::hours{1}; });
  if (deep) boost::this_fiber::sleep_for(std::chrono::seconds{12});
  return {resident_bytes() - before, asleep};
}

const Entry entries[] = {
    {"boost-context", "switch", switching<false>},
    {"boost-context", "switch-deep", switching<true>},
    {"boost-fiber", "yield", yielding},
    {"boost-fiber", "yield-c", yielding},
    {"boost-fiber", "yield-priority", yielding_beside_sleeper},
    {"boost-fiber", "spawn", spawn},
    {"boost-fiber", "burst", bursts::burst},
    {"boost-fiber", "sleepers", bursts::sleepers},
    {"boost-fiber", "skynet", bursts::skynet},
    {"boost-fiber", "unstarted", bursts::unstarted},
    {"boost-fiber", "channel", round_trips<false>},
    {"boost-fiber", "timeout", timeout},
    {"boost-fiber", "pool", pool},
    {"boost-fiber", "parked", parked<false>},
    {"boost-fiber", "idle-after-deep", parked<true>},
};

}  // namespace

int main(int argc, char** argv) { return run_program(entries, argc, argv); }
