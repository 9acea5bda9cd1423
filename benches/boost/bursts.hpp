// Many fibers that are spawned before any is joined.
#pragma once

#include <array>
#include <boost/fiber/all.hpp>
#include <vector>

#include "harness.hpp"

namespace bursts {

namespace fibers = boost::fibers;
using Result = fibers::future<u64>;
using Stacks = fibers::pooled_fixedsize_stack;

// Small stacks share page tables.
constexpr std::size_t stack_bytes = 16 << 10;

// Runs the task at once, until it first waits. Its stack is free as soon as it ends, whereas a
// `fiber` that is still to be joined would keep it.
template <typename Task>
Result spawn(Stacks& stacks, Task task) {
  return fibers::async(fibers::launch::dispatch, std::allocator_arg, stacks, std::move(task));
}

template <typename Results>
u64 join_all(Results& results) {
  u64 sum = 0;
  for (auto& result : results) sum += result.get();
  return sum;
}

// `task_for(index)` gives the function that a fiber runs.
template <typename TaskFor>
Sample in_batches(Params params, TaskFor task_for) {
  u64 before = processor_nanoseconds(), sum = 0;
  Stacks stacks{stack_bytes};
  std::vector<Result> results(params.size);
  for (u64 first = 0; first < params.operations; first += params.size) {
    for (u64 i = 0; i < params.size; ++i) results[i] = spawn(stacks, task_for(first + i));
    sum += join_all(results);
  }
  return {processor_nanoseconds() - before, sum};
}

inline Sample burst(Params params) {
  return in_batches(params, [](u64 index) { return [index] { return index; }; });
}

inline Sample sleepers(Params params) {
  Naps naps;
  return in_batches(params, [&](u64 index) {
    return [index, nap = naps.draw()] {
      boost::this_fiber::sleep_for(nap);
      return index;
    };
  });
}

inline u64 sum_subtree(Stacks& stacks, u64 first, u64 leaves) {
  if (leaves == 1) return first;
  std::array<Result, 10> results;
  for (u64 i = 0, share = leaves / 10; i < 10; ++i) {
    auto child = [=, &stacks] { return sum_subtree(stacks, first + i * share, share); };
    results[i] = spawn(stacks, child);
  }
  return join_all(results);
}

inline Sample skynet(Params params) {
  u64 before = processor_nanoseconds();
  Stacks stacks{stack_bytes};
  u64 sum = sum_subtree(stacks, 0, params.size);
  return {processor_nanoseconds() - before, sum};
}

inline Sample unstarted(Params params) {
  u64 before = resident_bytes(), sum = 0;
  std::vector<fibers::fiber> tasks(params.size);
  // Not pooled: a pool writes to the stacks that it has yet to hand out.
  fibers::fixedsize_stack stacks{stack_bytes};
  for (u64 i = 0; i < params.size; ++i) {
    tasks[i] = fibers::fiber{std::allocator_arg, stacks, [&sum, i] { sum += i; }};
  }
  u64 growth = resident_bytes() - before;
  for (auto& task : tasks) task.join();
  return {growth, sum};
}

}  // namespace bursts
