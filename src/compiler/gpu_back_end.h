#pragma once

#include "base/dumper.h"
#include "codegen/cpu/kernel_cache.h"
#include "codegen/gpu/kernel_cache.h"

namespace symfuse::compiler {

/// Places each step on the device or the host, and builds its kernel there.
std::shared_ptr<runtime::Executable> build_for_device(runtime::Program program, codegen::gpu::KernelCache& device,
                                                      codegen::cpu::KernelCache& host,
                                                      std::shared_ptr<runtime::ConstantStore> constants,
                                                      const Dumper& dumper);

}  // namespace symfuse::compiler
