// A C program whose C++ runtime comes only with a plugin.
#include "../plugin.h"

static int (*catch_slowly)(int);

static void catch_own(void *number) { MUST(catch_slowly(AS_INT(number)) == AS_INT(number)); }

CASE(each_task_has_its_own_exceptions_and_waits_for_a_static) {
  char *path = build_library("c++ -x c++",
                             "extern \"C\" int catch_slowly(int number) {\n"
                             "  static int zero = usleep(1000);\n"
                             "  try {\n"
                             "    try { throw number; } catch (int) { usleep(number * 1000); throw; }\n"
                             "  } catch (int caught) { return caught + zero; }\n"
                             "}");
  MUST(!dlopen("libstdc++.so.6", RTLD_LAZY | RTLD_NOLOAD));
  MUST((catch_slowly = dlsym(dlopen(path, RTLD_NOW), "catch_slowly")) && unlink(path) == 0);
  worker workers[50];
  for (int i = 0; i < 50; i++) workers[i] = start(catch_own, AS_ARG(20 + i));
  for (int i = 0; i < 50; i++) finish(workers[i]);
}
