#include "codegen/gpu/kernel_cache.h"

#include "base/algorithm.h"
#include "base/format.h"
#include "codegen/gpu/dialect.h"
#include "codegen/gpu/kernel_source.h"
#include "loop/serialize.h"

namespace symfuse::codegen::gpu {

using runtime::gpu::Kernel;

class KernelCache::Batch {
 public:
  explicit Batch(KernelCache& cache) : cache_(cache), device_(cache.device_.properties()) {}

  /// Its functions are filled in by `build`.
  std::shared_ptr<Kernel> request(const loop::Graph& graph) {
    constexpr size_t kFixedParameters = 3;
    auto kernel = std::make_shared<Kernel>(Kernel{schedule::gpu::make_schedule(graph)});
    std::vector<Entry> entries;
    for (const schedule::gpu::Case& each : kernel->schedule.cases) {
      auto& groups = kernel->functions.emplace_back(each.groups.size());
      for (size_t k = 0; k < groups.size(); ++k) {
        const schedule::gpu::Group& group = each.groups[k];
        if (group.inputs.size() + group.outputs.size() + group.sizes.size() + kFixedParameters >
            device_.most_parameters) {
          kernel->refusal = "it has more parameters than the device takes";
        }
        groups[k].resize(group.forms.size());
        for (size_t form = 0; form < group.forms.size(); ++form) {
          const std::string body = kernel_source(group, group.forms[form]);
          const std::string name = format("{}_{}", to_string(group.forms[form]), content_hash(body));
          entries.push_back({name, format("KERNEL({}) {}{}\n", schedule::gpu::kBlock, name, body), &groups[k][form]});
          kernel->source += entries.back().source;
        }
      }
    }
    if (!device_.has_double && kernel->source.find("double") != std::string::npos) {
      kernel->refusal = "the device has no float64";
    }
    if (!kernel->refusal.empty()) return kernel;
    append(entries_, entries);
    ++requested_;
    return kernel;
  }

  void build() {
    std::vector<std::string> names;
    std::string kernels;
    for (const Entry& entry : entries_) {
      if (contains(names, entry.name)) continue;
      names.push_back(entry.name);
      kernels += entry.source;
    }
    if (names.empty()) return;
    const std::string source = in_dialect(device_.placement, kernels);
    const std::string key = content_hash(format("{} {} {}", compiler_build_id(), device_.identity, source));
    const auto program = cache_.device_.build(source, cache_.disk_.load(key), names);
    if (!program.binary.empty()) cache_.disk_.store(key, program.binary);
    (program.from_binary ? cache_.from_disk_ : cache_.built_) += requested_;
    for (const Entry& entry : entries_) *entry.function = program.functions[index_of(names, entry.name)];
  }

 private:
  struct Entry {
    std::string name;
    std::string source;
    runtime::gpu::Function* function;
  };

  KernelCache& cache_;
  const runtime::gpu::Device::Properties& device_;
  std::vector<Entry> entries_;
  int requested_ = 0;
};

runtime::gpu::Kernels KernelCache::get(std::span<const loop::Graph> graphs) {
  device_.check_process();
  const std::lock_guard lock(mutex_);
  std::erase_if(kernels_, [](const auto& entry) { return entry.second.expired(); });
  Batch batch(*this);
  // If building fails, the new kernels expire with this list.
  auto kernels = mapped(graphs, [&](const loop::Graph& graph) {
    auto& known = kernels_[content_hash(loop::serialize(graph))];
    std::shared_ptr<const Kernel> kernel = known.lock();
    if (!kernel) known = kernel = batch.request(graph);
    return kernel;
  });
  batch.build();
  return kernels;
}

}  // namespace symfuse::codegen::gpu
