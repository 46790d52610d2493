#include "codegen/gpu/kernel_cache.h"

#include "base/algorithm.h"
#include "base/format.h"
#include "base/in_parallel.h"
#include "codegen/gpu/dialect.h"
#include "codegen/gpu/kernel_source.h"
#include "loop/queries.h"
#include "loop/serialize.h"

namespace symfuse::codegen::gpu {

class KernelCache::Batch {
 public:
  explicit Batch(KernelCache& cache) : cache_(cache), device_(cache.device_.properties()) {}

  /// Its functions are filled in by `build`.
  std::shared_ptr<BuiltKernel> request(const loop::Graph& graph, const Dumper& dumper) {
    constexpr size_t kFixedParameters = 3;
    const bool multiplies = loop::has_node<loop::Contraction>(graph);
    const bool has_library = multiplies && cache_.device_.has_library();
    const schedule::gpu::Capabilities capabilities{
        has_library, device_.cluster_blocks,
        has_library && cache_.may_use_convolutions_ && cache_.device_.has_convolutions()};
    const schedule::gpu::Schedule scheduled = schedule::gpu::make_schedule(graph, capabilities, dumper);
    auto kernel = std::make_shared<BuiltKernel>();
    kernel->model = schedule::gpu::make_launch_model(scheduled);
    for (const schedule::gpu::Case& each : scheduled.cases) {
      auto& groups = kernel->functions.emplace_back();
      for (const schedule::gpu::Group& group : each.groups) {
        groups.emplace_back(group.variants.size());
        if (group.inputs.size() + group.outputs.size() + group.sizes.size() + kFixedParameters >
            device_.most_parameters) {
          kernel->refusal = "it has more parameters than the device takes";
        }
      }
    }
    auto sources = sources_of(scheduled);
    kernel->source = join(sources, "", [](const KernelSource& source) { return source.text; });
    if (!device_.has_double && kernel->source.find("double") != std::string::npos) {
      kernel->refusal = "the device has no float64";
    }
    if (!kernel->refusal.empty()) return kernel;
    for (const KernelSource& source : sources) add(source);
    requests_.emplace_back(kernel, std::move(sources));
    return kernel;
  }

  void build() {
    in_parallel(units_.size(), cache_.thread_count_, [&](size_t k) {
      Unit& unit = units_[k];
      const std::string source = in_dialect(device_.placement, unit.text);
      const std::string key = content_hash(format("{} {} {}", compiler_build_id(), device_.identity, source));
      unit.built = cache_.device_.build(source, cache_.disk_.load(key), unit.names);
      if (!unit.built.binary.empty()) cache_.disk_.store(key, unit.built.binary);
    });
    for (const auto& [kernel, sources] : requests_) {
      bool from_disk = true;
      for (const KernelSource& source : sources) {
        const Unit& unit = units_[unit_of_.at(source.name)];
        from_disk = from_disk && unit.built.from_binary;
        kernel->functions[source.case_index][source.group][source.variant] =
            unit.built.functions[index_of(unit.names, source.name)];
      }
      if (!sources.empty()) ++(from_disk ? cache_.from_disk_ : cache_.built_);
    }
  }

 private:
  /// What is compiled together.
  struct Unit {
    std::vector<std::string> names;
    std::string text;
    runtime::gpu::Device::Built built;
  };

  /// An OpenCL driver takes long to start on a program, and NVRTC does not.
  void add(const KernelSource& source) {
    if (unit_of_.contains(source.name)) return;
    if (units_.empty() || device_.placement == Placement::Cuda) units_.emplace_back();
    unit_of_[source.name] = units_.size() - 1;
    units_.back().names.push_back(source.name);
    units_.back().text += source.text;
  }

  KernelCache& cache_;
  const runtime::gpu::Device::Properties& device_;
  std::vector<std::pair<std::shared_ptr<BuiltKernel>, std::vector<KernelSource>>> requests_;
  std::vector<Unit> units_;
  std::map<std::string, size_t> unit_of_;
};

BuiltKernels KernelCache::get(std::span<const loop::Graph> graphs, std::span<const Dumper> dumpers) {
  device_.check_process();
  const std::lock_guard lock(mutex_);
  std::erase_if(kernels_, [](const auto& entry) { return entry.second.expired(); });
  Batch batch(*this);
  // If building fails, the new kernels expire with this list.
  auto kernels = mapped(iota_range(0, count_of(graphs)), [&](int k) {
    auto& known = kernels_[content_hash(loop::serialize(graphs[k]))];
    std::shared_ptr<const BuiltKernel> kernel = known.lock();
    if (!kernel) known = kernel = batch.request(graphs[k], dumpers[k]);
    return kernel;
  });
  batch.build();
  return kernels;
}

}  // namespace symfuse::codegen::gpu
