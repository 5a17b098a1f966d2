// What the stand-in's driver hands over to have a kernel run.
#pragma once

#include <string>
#include <vector>

#include "threads.h"

namespace stand_in {

// Memory that nothing has written holds this byte, which makes every kind of float a NaN and every index wild.
constexpr int POISON = 0xff;

struct Function {
    std::string name;
    Kernel kernel;
    int gpu;
    bool is_loaded = true;
};

struct Launch {
    const Function *function;
    Index grid, block;
    std::vector<unsigned char> parameters;
};

// Whether all the bytes are in the running block's shared memory.
bool is_shared(const void *address, Size bytes);

// Runs one block after another. A GPU promises no order of blocks, warps or lanes, so `seed` turns each around.
void run(const Launch &launch, unsigned seed);

// New memory between two pages that cannot be touched. It ends as near the second as `alignment` allows.
unsigned char *fenced(Size bytes, Size alignment);

// Makes that memory untouchable. Its addresses are never used again, so that a stale pointer shows.
void retire(unsigned char *start, Size bytes);

} // namespace stand_in
