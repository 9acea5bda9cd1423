CXXFLAGS := -std=c++17 -O3 -DNDEBUG -Wall -Wextra -Werror

# Boost is linked statically, as the Rust and Go libraries are.
../target/programs/boost: main.cpp bursts.hpp harness.hpp Makefile
	mkdir -p $(@D)
	$(CXX) $(CXXFLAGS) -o $@ $< -l:libboost_fiber.a -l:libboost_context.a -pthread
