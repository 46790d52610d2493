#include "compiler/gpu_back_end.h"

#include <utility>

#include "base/algorithm.h"
#include "base/format.h"

namespace symfuse::compiler {
namespace {

/// A list by the draft's kernels, in which only those that are wanted are built.
template <typename Cache>
auto build_some(Cache& cache, const Draft& draft, const std::vector<int>& wanted, const Dumper& dumper,
                std::string_view name) {
  auto built = cache.get(mapped(wanted, [&](int kernel) { return draft.kernels[kernel]; }),
                         mapped(wanted, [&](int kernel) { return dumper.for_passes(format("{}_{}_", name, kernel)); }));
  decltype(built) all(draft.kernels.size());
  for (size_t k = 0; k < wanted.size(); ++k) all[wanted[k]] = std::move(built[k]);
  return all;
}

std::string placement_text(const Draft& draft, const codegen::gpu::BuiltKernels& kernels) {
  std::string text;
  for (size_t at = 0; at < draft.module.steps.size(); ++at) {
    const runtime::Step& step = draft.module.steps[at];
    const std::string refusal = step.kernel() ? kernels[step.kernel()->kernel]->refusal : "it is a library step";
    text += refusal.empty() ? format("{}: on the device\n", draft.infos[at].name)
                            : format("{}: on the host, since {}; copies whichever of {} is on the device\n",
                                     draft.infos[at].name, refusal, values_text(draft, step.inputs));
  }
  return text;
}

}  // namespace

void build_for_device(Draft& draft, codegen::gpu::KernelCache& device, codegen::cpu::KernelCache& host,
                      const Dumper& dumper) {
  runtime::Module& module = draft.module;
  std::vector<int> in_runs;
  for (const runtime::Instance& instance : module.instances) add_unique(in_runs, instance.kernel);
  const auto on_device = build_some(device, draft, in_runs, dumper, "kernel");
  auto for_host = filtered(in_runs, [&](int kernel) { return !on_device[kernel]->refusal.empty(); });
  for (const runtime::Step& step : module.constant_steps) add_unique(for_host, step.kernel()->kernel);
  const auto on_host = build_some(host, draft, for_host, dumper, "host_kernel");

  for (size_t k = 0; k < module.kernels.size(); ++k) {
    module.kernels[k].cpu = on_host[k];
    if (on_device[k] && on_device[k]->refusal.empty()) module.kernels[k].gpu = on_device[k];
  }
  for (size_t at = 0; at < module.steps.size(); ++at) {
    if (const auto* work = module.steps[at].kernel()) {
      draft.infos[at].code = [kernel = on_device[work->kernel]] { return kernel->source; };
    }
  }
  dumper.write("placement.txt", [&] { return placement_text(draft, on_device); });
  for (const int kernel : in_runs)
    dumper.write(format("kernel_{}.c", kernel), [&] { return on_device[kernel]->source; });
}

}  // namespace symfuse::compiler
