CXXFLAGS := -std=c++17 -O3 -DNDEBUG -Wall -Wextra -Werror -I../../ffi/include
LIBRARY := ../target/ffi/release/libcokern_ffi.a

../target/programs/c: main.cpp ../boost/harness.hpp $(LIBRARY) Makefile
	mkdir -p $(@D)
	$(CXX) $(CXXFLAGS) -o $@ $< $(LIBRARY)
