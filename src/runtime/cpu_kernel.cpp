#include "runtime/cpu_kernel.h"

#include <algorithm>
#include <array>

#include "base/algorithm.h"
#include "base/error.h"
#include "base/memory.h"

namespace symfuse::runtime {
namespace {

using schedule::ArrayRef;

/// Apart by whole pages, so that one thread's prefetcher does not pull in another's lines.
int64_t scratch_stride(const schedule::Launch& launch) {
  constexpr int64_t kPage = 4096;
  if (launch.scratch_bytes < 0 || launch.scratch_bytes > sym::kSizeRange.high / launch.threads) {
    fail(ErrorCode::OutOfMemory, "a kernel would need {} bytes of scratch", launch.scratch_bytes);
  }
  return launch.threads > 1 ? round_up(launch.scratch_bytes, kPage) : launch.scratch_bytes;
}

}  // namespace

size_t temporary_bytes(const schedule::Plan& plan) {
  int64_t scratch = 0;
  for (const schedule::Launch& launch : plan.launches)
    scratch = std::max(scratch, scratch_stride(launch) * launch.threads);
  return plan.workspace_bytes + scratch;
}

std::string describe(const IndexFault& fault) {
  return format("the index {} is out of range for a size of {}", fault.index, fault.bound);
}

struct CpuKernel::Temporaries {
  std::byte* workspace;
  std::span<const int64_t> offsets;
  std::byte* scratch;
};

void CpuKernel::launch(const schedule::Group& group, KernelFunction function, const schedule::Launch& launch,
                       const KernelArrays& arrays, const Temporaries& temporaries, ThreadPool& threads,
                       IndexFault& fault) const {
  if (launch.tasks == 0) return;
  constexpr size_t kArraysOnStack = 64;
  const size_t count = group.inputs.size() + group.outputs.size();
  std::array<void*, kArraysOnStack> few;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  std::vector<void*> many(count > kArraysOnStack ? count : 0);
  void** const pointers = many.empty() ? few.data() : many.data();
  void** next = pointers;
  for (const auto* list : {&group.inputs, &group.outputs}) {
    for (const ArrayRef array : *list) {
      switch (array.kind) {
        case ArrayRef::Kind::Data: *next++ = arrays.data[array.index]; break;
        case ArrayRef::Kind::Output: *next++ = arrays.outputs[array.index]; break;
        case ArrayRef::Kind::Constant: *next++ = arrays.constants[array.index]; break;
        case ArrayRef::Kind::Workspace: *next++ = temporaries.workspace + temporaries.offsets[array.index]; break;
      }
    }
  }
  const KernelCall call{pointers, launch.sizes.data(), launch.streams ? 1 : 0, &fault, &code_.microkernels};
  if (launch.threads == 1) {
    function(&call, 0, launch.tasks, temporaries.scratch);
    return;
  }
  threads.for_each(
      launch.tasks, launch.threads,
      [function, &call, scratch = temporaries.scratch, stride = scratch_stride(launch)](
          int64_t begin, int64_t end, int worker) { function(&call, begin, end, scratch + worker * stride); });
}

void CpuKernel::pack(const KernelArrays& arrays, ThreadPool& threads) const {
  for (int k = 0; k < count_of(schedule_.packing); ++k) {
    const schedule::Launch plan = cost_model_.plan_packing(k, threads.thread_count());
    const auto scratch = allocate_buffer(scratch_stride(plan) * plan.threads);
    IndexFault unused;
    launch(schedule_.packing[k], code_.packing[k], plan, arrays, {nullptr, {}, static_cast<std::byte*>(scratch.get())},
           threads, unused);
  }
}

IndexFault CpuKernel::run(const schedule::Plan& plan, const KernelArrays& arrays, std::byte* temporary,
                          ThreadPool& threads) const {
  const auto& groups = schedule_.cases[plan.case_index].groups;
  const Temporaries temporaries{temporary, plan.workspace_offsets, temporary + plan.workspace_bytes};
  IndexFault fault;
  for (size_t k = 0; k < groups.size(); ++k) {
    launch(groups[k], code_.cases[plan.case_index][k], plan.launches[k], arrays, temporaries, threads, fault);
  }
  return fault;
}

}  // namespace symfuse::runtime
