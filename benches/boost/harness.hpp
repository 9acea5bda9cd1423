// The C++ counterparts of the items with the same names in harness/src.
#pragma once

#include <unistd.h>

#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <fstream>
#include <iostream>
#include <string>

using u64 = std::uint64_t;

struct Params {
  u64 size, operations;
};

struct Sample {
  u64 quantity, checksum;
};

class Stopwatch {
  std::chrono::steady_clock::time_point start = std::chrono::steady_clock::now();

 public:
  Sample stop(u64 checksum) const {
    std::chrono::nanoseconds elapsed = std::chrono::steady_clock::now() - start;
    return {static_cast<u64>(elapsed.count()), checksum};
  }
};

inline u64 processor_nanoseconds() {
  timespec time{};
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
  return time.tv_sec * u64{1'000'000'000} + time.tv_nsec;
}

inline u64 resident_bytes() {
  u64 mapped_pages = 0, resident_pages = 0;
  std::ifstream{"/proc/self/statm"} >> mapped_pages >> resident_pages;
  return resident_pages * sysconf(_SC_PAGESIZE);
}

inline u64 draw_below(u64& state, u64 bound) {
  state = state * 6364136223846793005 + 1442695040888963407;
  return (state >> 32) * bound >> 32;
}

class Timeouts {
  u64 state = 0;

 public:
  auto draw() { return std::chrono::microseconds(60'000'000 + draw_below(state, 100'000'000)); }
};

class Naps {
  u64 state = 0;

 public:
  auto draw() { return std::chrono::milliseconds(1 + draw_below(state, 50)); }
};

[[gnu::noinline]] inline void touch_stack() {
  char area[100 << 10];
  std::memset(area, 1, sizeof area);
  // Keeps the writes.
  asm volatile("" : : "r"(area) : "memory");
}

template <typename Inner>
[[gnu::noinline]] void frame(Inner inner) {
  inner();
  // Keeps the call from becoming a jump.
  asm volatile("");
}

template <typename Suspend>
void three_frames_down(Suspend& suspend) {
  frame([&] { frame([&] { frame([&] { suspend(); }); }); });
}

class Laps {
  Params params;
  u64 turns_left = UINT64_MAX, entered = 0, fairly_served = 0, nanoseconds = 0;
  Stopwatch stopwatch;

 public:
  explicit Laps(Params params) : params{params} {}

  // The whole body of one task.
  template <typename Yield>
  void run(Yield yield) {
    if (++entered == params.size) {
      turns_left = params.operations;
      stopwatch = {};
    }
    u64 turns = 0;
    for (; turns_left > 0; ++turns) {
      --turns_left;
      yield();
    }
    if (nanoseconds == 0) nanoseconds = stopwatch.stop(0).quantity;
    fairly_served += 2 * turns * params.size >= params.operations;
  }

  Sample sample() const { return {nanoseconds, fairly_served}; }
};

struct Entry {
  std::string implementation, routine;
  Sample (*run)(Params);
};


template <typename Entries>
int run_program(const Entries& entries, int argc, char** argv) {
  if (argc == 2 && argv[1] == std::string{"list"}) {
    for (auto& entry : entries) std::cout << entry.implementation << ' ' << entry.routine << '\n';
    return 0;
  }
  for (auto& entry : entries) {
    if (argc != 5 || entry.implementation != argv[1] || entry.routine != argv[2]) continue;
    Sample sample = entry.run({std::stoull(argv[3]), std::stoull(argv[4])});
    std::cout << sample.quantity << ' ' << sample.checksum << std::endl;
    // An ordinary exit would wait for the sleepers.
    std::_Exit(0);
  }
  std::cerr << "expected `list`, or IMPLEMENTATION ROUTINE SIZE OPERATIONS\n";
  return 2;
}
