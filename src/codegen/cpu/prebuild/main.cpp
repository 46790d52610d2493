// A step of the build: writes the source of `prebuilt_objects` to the file that its argument names.
#include <array>
#include <fstream>
#include <iostream>
#include <stdexcept>

#include "base/algorithm.h"
#include "base/format.h"
#include "codegen/cpu/kernel_cache.h"
#include "codegen/cpu/microkernels.h"

namespace symfuse::codegen::cpu {
namespace {

/// A layer whose weights are transposed as they are packed.
loop::Graph linear_layer() {
  constexpr int64_t kWidth = 256;
  loop::Graph graph;
  const loop::AxisId row = graph.create_axis("row", graph.create_size("rows"));
  const loop::AxisId column = graph.create_axis("column", kWidth);
  const loop::AxisId step = graph.create_axis("step", kWidth);
  const auto offset = [&](loop::AxisId outer, loop::AxisId inner) {
    return graph.axis(outer).index() * kWidth + graph.axis(inner).index();
  };
  const auto load = [&](loop::Data data, loop::AxisId outer) {
    return graph.add(loop::Load{offset(outer, step)}, DType::Float32, {graph.add(data, DType::Float32)});
  };
  const loop::Edge sums =
      graph.add(loop::Contraction{{step}}, DType::Float32, {load({0}, row), load({1, true}, column)});
  const loop::Edge store = graph.add(loop::Store{offset(row, column), {row, column}}, DType::Float32, {sums});
  graph.add(loop::Output{}, DType::Float32, {store});
  return graph;
}

/// The same as if its products read the windows of a convolution.
schedule::Schedule with_windows(schedule::Schedule schedule) {
  for (schedule::Stage& stage : schedule.cases.front().groups.front().stages) stage.gemm.offset_tables = 0;
  return schedule;
}

std::string table_rows() {
  std::string rows;
  for (const char* name : host_can_run(InstructionSet::Neon) ? std::vector{"neon"} : std::vector{"avx2", "avx512"}) {
    const schedule::CpuOptions options = cpu_options({.target = target_named(name)});
    const schedule::Schedule layer = schedule::make_schedule(linear_layer(), options);
    for (const auto& [key, code] : KernelCache::compile_routines(std::array{layer, with_windows(layer)}, options)) {
      rows += format("    {{\"{}\", {{\"", key);
      for (const char byte : code) rows += format("\\x{:x}", static_cast<uint8_t>(byte));
      rows += format("\", {}}}}},\n", code.size());
    }
  }
  return rows;
}

}  // namespace
}  // namespace symfuse::codegen::cpu

int main(int count, char** arguments) try {
  if (count != 2) throw std::invalid_argument("expected the name of a file");
  const std::string rows = symfuse::codegen::cpu::table_rows();
  std::ofstream file(arguments[1]);
  file << "#include \"codegen/cpu/prebuilt.h\"\n"
          "namespace symfuse::codegen::cpu {\n"
          "constexpr PrebuiltObject kObjects[] = {\n"
       << rows
       << "};\n"
          "std::span<const PrebuiltObject> prebuilt_objects() { return kObjects; }\n"
          "}\n";
  return file.flush() ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
