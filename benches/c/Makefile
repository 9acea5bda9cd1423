PREFIX := ../target/installed
PROGRAMS := ../target/programs
CFLAGS := -O3 -DNDEBUG -Wall -Wextra -Werror -pthread -I../../ffi/include
CXXFLAGS := -std=c++17 $(CFLAGS)
LIBRARY := ../target/ffi/release/libcokern_ffi.a
# Shared, as pkg-config gives it.
HOOK := -DON_COKERN -L$(PREFIX)/lib -Wl,-rpath,'$$ORIGIN/../installed/lib',--no-as-needed -lcokern_hook

.PHONY: all peers
all: peers $(PROGRAMS)/c $(PROGRAMS)/c-server-cokern $(PROGRAMS)/off-task-cokern
peers: $(PROGRAMS)/c-server-threads $(PROGRAMS)/off-task-glibc

$(PROGRAMS)/%-cokern: VARIANT := $(HOOK)

$(PROGRAMS)/c: main.cpp ../boost/harness.hpp $(LIBRARY) Makefile
	mkdir -p $(@D)
	$(CXX) $(CXXFLAGS) -o $@ $< $(LIBRARY)

$(PROGRAMS)/c-server-%: server.c ../../ffi/include/cokern.h Makefile
	mkdir -p $(@D)
	$(CC) $(CFLAGS) -o $@ $< $(VARIANT)

$(PROGRAMS)/off-task-%: off_task.cpp ../boost/harness.hpp Makefile
	mkdir -p $(@D)
	$(CXX) $(CXXFLAGS) -o $@ $< $(VARIANT)
