#include "check.h"

#define CASE(name) {#name, name}

static const struct {
    const char *name;
    void (*run)(void);
} cases[] = {
    CASE(files),    CASE(names),         CASE(mappings), CASE(descriptors), CASE(tcp),
    CASE(connecting), CASE(udp),         CASE(local),    CASE(resolving),   CASE(pipes),
    CASE(epolling), CASE(timers),        CASE(handlers), CASE(interruptions), CASE(faults),
    CASE(threads),  CASE(replacing),
};

int main(int count, char **arguments) {
    for (size_t index = 0; count == 2 && index < sizeof cases / sizeof *cases; index++) {
        if (strcmp(cases[index].name, arguments[1]) == 0) {
            cases[index].run();
            puts("passed");
            return 0;
        }
    }
    return 2;
}
