#include "compiler/compiler.h"

#include <utility>

#include "base/algorithm.h"
#include "base/passes.h"
#include "codegen/cpu/kernel_cache.h"
#include "codegen/cpu/microkernels.h"
#include "compiler/gpu_back_end.h"
#include "compiler/make_module.h"
#include "fusion/call_lowering.h"
#include "primitives/passes.h"

namespace symfuse::compiler {
namespace {

void build_for_cpu(Draft& draft, codegen::cpu::KernelCache& cache, const schedule::CpuOptions& options,
                   const Dumper& dumper) {
  const auto kernels = cache.get(draft.kernels, mapped(iota_range(0, count_of(draft.kernels)), [&](int kernel) {
                                   return dumper.for_passes(format("kernel_{}_", kernel));
                                 }));
  const auto hints = std::make_shared<const std::vector<loop::Graph>>(std::move(draft.kernels));
  for (size_t k = 0; k < kernels.size(); ++k) draft.module.kernels[k].cpu = kernels[k];
  for (size_t at = 0; at < draft.infos.size(); ++at) {
    const runtime::KernelWork* work = draft.module.steps[at].kernel();
    if (work == nullptr) continue;
    draft.infos[at].code = [hints, kernel = work->kernel, options] {
      return codegen::cpu::assembly_of(schedule::make_schedule((*hints)[kernel], options), options);
    };
  }
}

prim::ProductTypes cpu_product_types(const CompileSettings& settings) {
  const schedule::CpuOptions options = codegen::cpu::cpu_options(settings);
  const bool has_signed = options.find_microkernel({DType::Int8, DType::Int8}, DType::Int32) >= 0;
  const bool has_bfloat16 = options.find_microkernel({DType::BFloat16, DType::BFloat16}, DType::Float32) >= 0;
  return {.bytes = has_signed ? DType::Int8 : DType::UInt8,
          .bfloat16 = has_bfloat16 || settings.bfloat16 == Bfloat16Use::Always,
          .narrow_weights = true,
          .joined = settings.fusion.most_operators > 1 && settings.fusion.allows(FusionKind::Matmul)};
}

/// For the CPU, whichever device the graph around them is for.
void compile_cells(Draft& draft, const CompileSettings& settings, codegen::cpu::KernelCache& cache,
                   const Dumper& dumper) {
  for (size_t k = 0; k < draft.cells.size(); ++k) {
    const auto& [step, lowered] = draft.cells[k];
    const Dumper cell_dumper = dumper.within(format("cell{}_", k));
    const prim::Graph graph = prim::run_passes(lowered, cpu_product_types(settings), cell_dumper, {});
    cell_dumper.write("primitives.txt", [&] { return prim::to_string(graph); });
    Draft cell = draft_module(graph, fusion::fuse(graph, settings.fusion), cell_dumper, {});
    build_for_cpu(cell, cache, codegen::cpu::cpu_options(settings), cell_dumper);
    std::get<runtime::LibraryWork>(draft.module.steps[step].work)
        .cells.push_back(std::make_shared<const runtime::Module>(std::move(cell.module)));
  }
}

}  // namespace

runtime::Guards make_guards(std::vector<InputSignature> inputs, const sym::ShapeEnv& env) {
  return {std::move(inputs), mapped(env.symbols(), [](const sym::SymbolInfo& symbol) { return symbol.source; }),
          sym::compile_guards(env.guards(), env.names())};
}

std::shared_ptr<runtime::cpu::Tuner> make_tuner(const CompileSettings& settings) {
  if (!settings.tune) return nullptr;
  const auto disk = std::make_shared<codegen::DiskCache>(settings.cache_directory);
  return std::make_shared<runtime::cpu::Tuner>(runtime::cpu::Tuner::Memory{
      [disk](const std::string& key) { return disk->load(codegen::content_hash(key)); },
      [disk](const std::string& key, const std::string& winner) { disk->store(codegen::content_hash(key), winner); }});
}

struct Compiler::State {
  State(CompileSettings given, int thread_count)
      : settings(std::move(given)),
        thread_count(thread_count),
        kernels(codegen::cpu::cpu_options(settings), codegen::DiskCache(settings.cache_directory), thread_count) {}

  CompileSettings settings;
  int thread_count;
  codegen::cpu::KernelCache kernels;
  std::optional<codegen::gpu::KernelCache> device_kernels;
  bool has_tensor_cores = false;
};

Compiler::Compiler(CompileSettings settings, int thread_count, Location location,
                   const std::vector<Target>& cached_targets)
    : state_(std::make_unique<State>(std::move(settings), thread_count)) {
  for (const Target& target : cached_targets) {
    state_->kernels.also_store_for(codegen::cpu::options_of_every_processor(state_->settings, target));
  }
  if (location.placement == Placement::Host) return;
  state_->device_kernels.emplace(runtime::gpu::device_for(location),
                                 codegen::DiskCache(state_->settings.cache_directory), thread_count,
                                 state_->settings.cuda.cudnn);
  state_->has_tensor_cores = location.placement == Placement::Cuda && state_->settings.cuda.tensor_cores;
}

Compiler::~Compiler() = default;

Compiled Compiler::compile(const prim::Graph& lowered, runtime::Guards guards, const Dumper& dumper,
                           const sym::SymbolNames& names) {
  const CompileSettings& settings = state_->settings;
  const auto products = state_->device_kernels
                            ? prim::ProductTypes{.bfloat16 = settings.bfloat16 == Bfloat16Use::Always,
                                                 .declared = state_->has_tensor_cores}
                            : cpu_product_types(settings);
  const prim::Graph graph = prim::run_passes(lowered, products, dumper, names);
  dumper.write("primitives.txt", [&] { return prim::to_string(graph, names); });
  Draft draft = timed("fusion and memory planning", [&] {
    FusionSettings fusing = settings.fusion;
    fusing.is_for_cpu = !state_->device_kernels;
    auto fused = fusion::fuse(graph, fusing, state_->thread_count);
    if (const auto& kernels = state_->device_kernels) fusion::lower_calls(fused, graph, kernels->has_double());
    return draft_module(graph, std::move(fused), dumper, names);
  });
  return timed("scheduling and code generation", [&] {
    state_->device_kernels ? build_for_device(draft, *state_->device_kernels, state_->kernels, dumper)
                           : build_for_cpu(draft, state_->kernels, codegen::cpu::cpu_options(settings), dumper);
    compile_cells(draft, settings, state_->kernels, dumper);
    draft.module.guards = std::move(guards);
    return Compiled{std::move(draft.module), std::move(draft.infos)};
  });
}

KernelCounts Compiler::kernel_counts() const {
  const auto& device = state_->device_kernels;
  return {state_->kernels.built() + (device ? device->built() : 0),
          state_->kernels.from_disk() + (device ? device->from_disk() : 0)};
}

}  // namespace symfuse::compiler
