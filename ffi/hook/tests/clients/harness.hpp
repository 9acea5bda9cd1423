// The C++ counterpart of harness.h: cases whose workers are threads or, with ON_COKERN, tasks of one
// thread.
#pragma once
#undef NDEBUG

#include <cassert>
#include <cstdio>
#include <functional>
#include <initializer_list>
#include <list>
#include <string_view>
#include <thread>

#include "thread_count.h"

#ifdef ON_COKERN
#include <cokern.h>

class Worker {
  std::function<void()> body;
  cokern_task* task;

 public:
  explicit Worker(std::function<void()> work) : body{std::move(work)} {
    assert(cokern_spawn(&task, [](void* self) { static_cast<Worker*>(self)->body(); }, this) == 0);
  }
  Worker(const Worker&) = delete;
  ~Worker() { assert(cokern_join(task) == 0); }
};

inline void run(void (*entry)()) {
  assert(cokern_run([](void* entry) { (*static_cast<void (**)()>(entry))(); }, &entry) == 0);
}
#else
using Worker = std::jthread;

inline void run(void (*entry)()) { entry(); }
#endif

// Runs `count` workers at once, each with its number.
inline void all_at_once(int count, const std::function<void(int)>& entry) {
  std::list<Worker> workers;
  for (int number = 0; number < count; ++number) workers.emplace_back([&entry, number] { entry(number); });
}

struct Case {
  const char* title;
  void (*entry)();
};

#define CASE(name) (Case{#name, name})

// With no argument, lists the cases.
inline int run_cases(std::initializer_list<Case> cases, int argc, char** argv) {
  for (auto [title, entry] : cases) {
    if (argc < 2) std::puts(title);
    if (argc == 2 && std::string_view{argv[1]} == title) run(entry);
  }
  return 0;
}
