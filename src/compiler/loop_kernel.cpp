#include "compiler/loop_kernel.h"

#include "base/algorithm.h"
#include "base/error.h"
#include "base/float_mode.h"
#include "base/memory.h"
#include "codegen/cpu/kernel_cache.h"
#include "codegen/cpu/microkernels.h"
#include "loop/verify.h"
#include "runtime/errors.h"
#include "schedule/launch_model.h"

namespace symfuse::compiler {

namespace cpu = runtime::cpu;

struct LoopKernel::State {
  static constexpr size_t kMostIdleBytes = size_t{256} << 20;

  State(const loop::Graph& hint, const GraphSettings& settings)
      : graph(hint),
        options(codegen::cpu::cpu_options(settings.compile)),
        denormals_as_zero(settings.denormals_as_zero),
        threads(settings.thread_count, settings.thread_affinities) {
    options.has_every_case = true;
  }

  loop::Graph graph;
  loop::Graph labelled = graph;
  schedule::CpuOptions options;
  bool denormals_as_zero;
  ThreadPool threads;
  BufferPool buffers{kMostIdleBytes};
  std::shared_ptr<const cpu::Kernel> kernel;
};

LoopKernel::LoopKernel(const loop::Graph& graph, const GraphSettings& graph_settings)
    : state_(std::make_unique<State>(graph, graph_settings)) {
  const CompileSettings& settings = graph_settings.compile;
  const FloatModeScope standard{FloatMode()};  // What is compiled also serves callers in other modes.
  loop::verify(graph);
  // A failed check is reported by its label, so here that is the id of its node.
  loop::Graph& labelled = state_->labelled;
  for (loop::NodeId id = 0; id < labelled.size(); ++id) {
    if (auto* index = labelled.nodes[id].as<loop::Index>()) index->label = id;
  }
  if (host_can_run(settings.target.instruction_set)) {
    codegen::cpu::KernelCache cache(state_->options, codegen::DiskCache(settings.cache_directory),
                                    state_->threads.thread_count());
    state_->kernel = cache.get({&labelled, 1}).front();
  } else {
    state_->kernel = std::make_shared<const cpu::Kernel>(
        cpu::Kernel{.model = schedule::make_launch_model(schedule(), state_->options)});
  }
}

LoopKernel::~LoopKernel() = default;

schedule::Schedule LoopKernel::schedule() const { return schedule::make_schedule(state_->labelled, state_->options); }

std::string LoopKernel::code() const { return codegen::cpu::assembly_of(schedule(), state_->options); }

cpu::Plan LoopKernel::plan(std::span<const int64_t> sizes, int forced_case) const {
  if (sizes.size() != state_->graph.sizes.size()) {
    fail(ErrorCode::InvalidArgument, "expected {} sizes, but got {}", state_->graph.sizes.size(), sizes.size());
  }
  if (forced_case >= count_of(state_->kernel->model.cases)) {
    fail(ErrorCode::InvalidArgument, "there is no case {}: the kernel has {}", forced_case,
         state_->kernel->model.cases.size());
  }
  return cpu::make_plan(state_->kernel->model, sizes, state_->threads.thread_count(), {forced_case});
}

std::string LoopKernel::describe(const cpu::Plan& plan) const { return cpu::describe(state_->kernel->model, plan); }

void LoopKernel::run(std::span<void* const> data, std::span<void* const> outputs, std::span<const int64_t> sizes,
                     int forced_case) const {
  if (!host_can_run(state_->options.target.instruction_set)) {
    fail(ErrorCode::Unsupported, "this machine cannot run {} code", to_string(state_->options.target.instruction_set));
  }
  const FloatModeScope float_mode(FloatMode::of_this_thread(state_->denormals_as_zero));
  const cpu::Plan chosen = plan(sizes, forced_case);
  const auto packed =
      mapped(state_->kernel->model.constant_bytes, [&](int64_t bytes) { return state_->buffers.take(bytes); });
  const auto constants = mapped(packed, [](const auto& memory) { return memory.get(); });
  const auto temporary = state_->buffers.take(cpu::temporary_bytes(chosen));
  cpu::pack(*state_->kernel, {data, outputs, constants}, state_->threads);
  const runtime::IndexFault fault = cpu::run(*state_->kernel, chosen, {data, outputs, constants},
                                             static_cast<std::byte*>(temporary.get()), state_->threads);
  if (fault.label >= 0) {
    fail(ErrorCode::InvalidArgument, "{}: {}", loop::describe(state_->graph, static_cast<loop::NodeId>(fault.label)),
         runtime::describe(fault));
  }
}

}  // namespace symfuse::compiler
