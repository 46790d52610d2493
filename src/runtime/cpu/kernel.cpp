#include "runtime/cpu/kernel.h"

#include <algorithm>
#include <array>
#include <atomic>

#include "base/algorithm.h"
#include "base/error.h"
#include "base/log.h"
#include "base/memory.h"
#include "runtime/cpu/step_order.h"

namespace symfuse::runtime::cpu {
namespace {

/// Threads' memory lies whole pages apart, so that one's prefetcher does not pull in another's lines.
constexpr int64_t kPage = 4096;

int64_t scratch_stride(const Launch& launch) {
  if (launch.scratch_bytes < 0 || launch.scratch_bytes > kMostSize / launch.threads) {
    fail(ErrorCode::OutOfMemory, "a kernel would need {} bytes of scratch", launch.scratch_bytes);
  }
  return launch.threads > 1 ? round_up(launch.scratch_bytes, kPage) : launch.scratch_bytes;
}

struct Temporaries {
  std::byte* workspace;
  std::span<const int64_t> offsets;
  std::byte* scratch;
  const ChunkLoopModel* chunk_loop = nullptr;
  size_t chunk = 0;

  std::byte* address_of(int index) const {
    return workspace + offsets[chunk_loop == nullptr ? index : workspace_in_chunk(*chunk_loop, index, chunk)];
  }
};

void launch_group(const Kernel& kernel, const GroupModel& group, KernelFunction function, const Launch& launch,
                  const KernelArrays& arrays, const Temporaries& temporaries, ThreadPool& threads, IndexFault& fault) {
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
        case ArrayRef::Kind::Workspace: *next++ = temporaries.address_of(array.index); break;
      }
    }
  }
  const KernelCall call{pointers, launch.sizes.data(), launch.streams ? 1 : 0, &fault, &kernel.code.routines};
  if (launch.threads == 1) {
    function(&call, 0, launch.tasks, temporaries.scratch);
    return;
  }
  threads.for_each(
      launch.tasks, launch.threads,
      [function, &call, scratch = temporaries.scratch, stride = scratch_stride(launch)](
          int64_t begin, int64_t end, int worker) { function(&call, begin, end, scratch + worker * stride); });
}

/// What one band, or else the whole case, needs.
int64_t workspace_and_scratch_bytes(const Plan& plan) {
  int64_t scratch = 0;
  for (const Launch& launch : plan.launches) scratch = std::max(scratch, scratch_stride(launch) * launch.threads);
  const int64_t bytes = plan.workspace_bytes + scratch;
  if (bytes > kMostSize / plan.band_threads) fail(ErrorCode::OutOfMemory, "a band would need {} bytes", bytes);
  return plan.band_threads > 1 ? round_up(bytes, kPage) : bytes;
}

IndexFault run_bands(const Kernel& kernel, const Plan& plan, const KernelArrays& arrays, std::byte* temporary,
                     ThreadPool& threads) {
  const CaseModel& chosen = kernel.model.cases[plan.case_index];
  const int64_t stride = workspace_and_scratch_bytes(plan);
  const int first_variable = chosen.bands ? chosen.bands->first_variable : 0;
  std::atomic<bool> has_failed = false;
  IndexFault first_fault;
  const auto run_band = [&](int64_t band, int worker) {
    std::byte* own = temporary + worker * stride;
    const auto place = plan.bands.place_of(band);
    const size_t shape = plan.bands.shape_at(place);
    IndexFault fault;
    for (size_t k = 0; k < chosen.groups.size() && fault.label < 0; ++k) {
      const GroupModel& group = chosen.groups[k];
      Launch launch = plan.launches[shape * chosen.groups.size() + k];
      for (size_t size = 0; size < group.sizes.size(); ++size) {
        const int entry = group.sizes[size] - first_variable;
        if (entry >= 0) launch.sizes[size] = place[entry];
      }
      launch_group(kernel, group, kernel.code.cases[plan.case_index][k], launch, arrays,
                   {own, plan.workspace_offsets, own + plan.workspace_bytes}, threads, fault);
    }
    if (fault.label >= 0 && !has_failed.exchange(true)) first_fault = fault;
  };
  threads.for_each(plan.bands.count(), plan.band_threads, [&](int64_t begin, int64_t end, int worker) {
    for (int64_t band = begin; band < end && !has_failed; ++band) run_band(band, worker);
  });
  return first_fault;
}

IndexFault run_chunks(const Kernel& kernel, const Plan& plan, const KernelArrays& arrays, std::byte* temporary,
                      ThreadPool& threads) {
  const CaseModel& chosen = kernel.model.cases[plan.case_index];
  Temporaries temporaries{temporary, plan.workspace_offsets, temporary + plan.workspace_bytes,
                          chosen.chunk_loop ? &*chosen.chunk_loop : nullptr};
  IndexFault fault;
  for (auto launch = plan.launches.begin(); launch != plan.launches.end(); ++temporaries.chunk) {
    for (size_t k = 0; k < chosen.groups.size(); ++k) {
      launch_group(kernel, chosen.groups[k], kernel.code.cases[plan.case_index][k], *launch++, arrays, temporaries,
                   threads, fault);
      if (fault.label == IndexFault::kDeclined) return fault;
    }
  }
  return fault;
}

}  // namespace

size_t temporary_bytes(const Plan& plan) {
  return std::max<size_t>(workspace_and_scratch_bytes(plan) * plan.band_threads,
                          plan.fallback ? temporary_bytes(*plan.fallback) : 0);
}

void pack(const Kernel& kernel, const KernelArrays& arrays, ThreadPool& threads) {
  for (int k = 0; k < count_of(kernel.model.packing); ++k) {
    const Launch plan = plan_launch(kernel.model.packing[k], kernel.model.target, {}, threads.thread_count());
    const auto scratch = allocate_buffer(scratch_stride(plan) * plan.threads);
    IndexFault unused;
    launch_group(kernel, kernel.model.packing[k], kernel.code.packing[k], plan, arrays,
                 {nullptr, {}, static_cast<std::byte*>(scratch.get())}, threads, unused);
  }
  for (const OrderedPanels& panels : kernel.model.ordered) {
    const int64_t stride = order_words(panels.depth) + panels.depth * panels.width;
    const int64_t count = kernel.model.constant_bytes[panels.array] / stride / static_cast<int64_t>(sizeof(Word));
    for (int64_t k = 0; k < count; ++k)
      order_steps(static_cast<Word*>(arrays.constants[panels.array]) + k * stride, panels.depth, panels.width);
  }
}

IndexFault run(const Kernel& kernel, const Plan& plan, const KernelArrays& arrays, std::byte* temporary,
               ThreadPool& threads) {
  const IndexFault fault = (plan.bands.count() > 1 ? run_bands : run_chunks)(kernel, plan, arrays, temporary, threads);
  if (fault.label != IndexFault::kDeclined) return fault;
  log_verbose("the case {} declined its data", kernel.model.cases[plan.case_index].name);
  return run(kernel, *plan.fallback, arrays, temporary, threads);
}

}  // namespace symfuse::runtime::cpu
