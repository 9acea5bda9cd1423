// cokern through its C API, under the same harness as Boost.
#include <cokern.h>

#include "../boost/harness.hpp"

namespace {

struct Race {
  Laps laps;
  u64 tasks;
};

void runner(void* race) {
  static_cast<Race*>(race)->laps.run([] { cokern_yield(); });
}

void start_runners(void* race) {
  for (u64 i = 0; i < static_cast<Race*>(race)->tasks; ++i) {
    if (cokern_spawn(nullptr, runner, race) != 0) std::abort();
  }
}

Sample yielding(Params params) {
  Race race{Laps{params}, params.size};
  cokern_run(start_runners, &race);
  return race.laps.sample();
}

const Entry entries[] = {{"cokern", "yield-c", yielding}};

}  // namespace

int main(int argc, char** argv) { return run_program(entries, argc, argv); }
