#include "compiler/compiler.h"

#include <chrono>
#include <utility>

#include "base/log.h"
#include "codegen/cpu/kernel_cache.h"
#include "compiler/gpu_back_end.h"
#include "compiler/make_program.h"
#include "runtime/cpu_executable.h"

namespace symfuse::compiler {
namespace {

template <typename Pass>
auto timed(std::string_view name, Pass pass) {
  const auto start = std::chrono::steady_clock::now();
  auto result = pass();
  log_verbose("{} took {:.1f} ms", name,
              std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count());
  return result;
}

std::shared_ptr<runtime::Tuner> make_tuner(const CompileSettings& settings) {
  if (!settings.tune) return nullptr;
  const auto disk = std::make_shared<codegen::DiskCache>(settings.cache_directory);
  return std::make_shared<runtime::Tuner>(runtime::Tuner::Memory{
      [disk](const std::string& key) { return disk->load(codegen::content_hash(key)); },
      [disk](const std::string& key, const std::string& winner) { disk->store(codegen::content_hash(key), winner); }});
}

}  // namespace

struct Compiler::State {
  State(CompileSettings given, int thread_count)
      : settings(std::move(given)),
        kernels(settings.target, codegen::DiskCache(settings.cache_directory), thread_count) {}

  CompileSettings settings;
  codegen::cpu::KernelCache kernels;
  std::optional<codegen::gpu::KernelCache> device_kernels;
  std::shared_ptr<runtime::ConstantStore> constants = std::make_shared<runtime::ConstantStore>();
  std::shared_ptr<runtime::Tuner> tuner = make_tuner(settings);
};

Compiler::Compiler(CompileSettings settings, int thread_count, runtime::gpu::Device* device)
    : state_(std::make_unique<State>(std::move(settings), thread_count)) {
  if (device == nullptr) return;
  state_->device_kernels.emplace(*device, codegen::DiskCache(state_->settings.cache_directory), thread_count);
}

Compiler::~Compiler() = default;

std::shared_ptr<runtime::Executable> Compiler::compile(prim::Graph graph, const runtime::NestedGraphs& nested_graphs,
                                                       const Dumper& dumper, const sym::SymbolNames& names) {
  dumper.write("primitives.txt", [&] { return prim::to_string(graph, names); });
  runtime::Program program =
      timed("fusion", [&] { return make_program(std::move(graph), state_->settings.fusion, nested_graphs); });
  dump_program(program, dumper, names);
  if (state_->device_kernels) {
    return timed("scheduling and code generation", [&] {
      return build_for_device(std::move(program), *state_->device_kernels, state_->kernels, state_->constants, dumper);
    });
  }
  runtime::CpuKernels kernels =
      timed("scheduling and code generation", [&] { return state_->kernels.get(program.kernels); });
  for (size_t at = 0; at < program.steps.size(); ++at) {
    if (const auto* step = std::get_if<runtime::KernelStep>(&program.steps[at])) {
      program.infos[at].code = [kernel = kernels[step->kernel], target = state_->settings.target] {
        return codegen::cpu::assembly_of(kernel->schedule(), target);
      };
    }
  }
  return timed("memory planning", [&] {
    return runtime::make_cpu_executable(std::move(program), std::move(kernels), state_->constants, state_->tuner);
  });
}

KernelCounts Compiler::kernel_counts() const {
  const auto& device = state_->device_kernels;
  return {state_->kernels.built() + (device ? device->built() : 0),
          state_->kernels.from_disk() + (device ? device->from_disk() : 0)};
}

}  // namespace symfuse::compiler
