#pragma once

#include "codegen/cpu/kernel_cache.h"
#include "codegen/gpu/kernel_cache.h"
#include "compiler/make_module.h"

namespace symfuse::compiler {

/// Places each step on the device or the host, and builds its kernel there.
void build_for_device(Draft& draft, codegen::gpu::KernelCache& device, codegen::cpu::KernelCache& host,
                      const Dumper& dumper);

}  // namespace symfuse::compiler
