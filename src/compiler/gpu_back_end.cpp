#include "compiler/gpu_back_end.h"

#include <utility>

#include "base/algorithm.h"
#include "base/format.h"

namespace symfuse::compiler {
namespace {

using runtime::KernelStep;
using runtime::Program;

/// A list by the program's kernels, in which only those that are wanted are built.
template <typename Cache>
auto build_some(Cache& cache, const Program& program, const std::vector<int>& wanted) {
  auto built = cache.get(mapped(wanted, [&](int kernel) { return program.kernels[kernel]; }));
  decltype(built) all(program.kernels.size());
  for (size_t k = 0; k < wanted.size(); ++k) all[wanted[k]] = std::move(built[k]);
  return all;
}

std::string placement_text(const Program& program, const runtime::gpu::Kernels& kernels) {
  std::string text;
  for (size_t at = 0; at < program.steps.size(); ++at) {
    const auto* step = std::get_if<KernelStep>(&program.steps[at]);
    const std::string refusal = step != nullptr ? kernels[step->kernel]->refusal : "it is a library step";
    const auto value = [](prim::Id id) { return format("%{}", id); };
    text += refusal.empty()
                ? format("{}: on the device\n", program.infos[at].name)
                : format("{}: on the host, since {}; copies whichever of {} is on the device\n", program.infos[at].name,
                         refusal, join(runtime::values_read(program, program.steps[at]), ", ", value));
  }
  return text;
}

}  // namespace

std::shared_ptr<runtime::Executable> build_for_device(Program program, codegen::gpu::KernelCache& device,
                                                      codegen::cpu::KernelCache& host,
                                                      std::shared_ptr<runtime::ConstantStore> constants,
                                                      const Dumper& dumper) {
  std::vector<int> in_runs;
  for (const runtime::Step& step : program.steps) {
    if (const auto* kernel = std::get_if<KernelStep>(&step)) add_unique(in_runs, kernel->kernel);
  }
  auto on_device = build_some(device, program, in_runs);
  auto for_host = filtered(in_runs, [&](int kernel) { return !on_device[kernel]->refusal.empty(); });
  for (const KernelStep& step : program.constant_steps) add_unique(for_host, step.kernel);
  auto on_host = build_some(host, program, for_host);

  for (size_t at = 0; at < program.steps.size(); ++at) {
    if (const auto* step = std::get_if<KernelStep>(&program.steps[at])) {
      program.infos[at].code = [kernel = on_device[step->kernel]] { return kernel->source; };
    }
  }
  dumper.write("placement.txt", [&] { return placement_text(program, on_device); });
  for (const int kernel : in_runs)
    dumper.write(format("kernel_{}.c", kernel), [&] { return on_device[kernel]->source; });
  return runtime::gpu::make_executable(device.device(), std::move(program), std::move(on_device), std::move(on_host),
                                       std::move(constants));
}

}  // namespace symfuse::compiler
