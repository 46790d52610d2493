#pragma once

#include <memory>

#include "runtime/constant_store.h"
#include "runtime/executable.h"
#include "runtime/tuner.h"

namespace symfuse::runtime {

/// `kernels` are those of the program, compiled. Without a tuner the cost model decides alone.
std::shared_ptr<Executable> make_cpu_executable(Program program, CpuKernels kernels,
                                                std::shared_ptr<ConstantStore> constants, std::shared_ptr<Tuner> tuner);

}  // namespace symfuse::runtime
