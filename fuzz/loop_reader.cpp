// Any bytes are either refused, or give a graph that can be saved, printed and verified, and its calls checked.
#include "base/algorithm.h"
#include "loop/call_check.h"
#include "loop/python_dump.h"
#include "loop/serialize.h"
#include "loop/verify.h"
#include "require.h"

namespace symfuse::fuzz {
namespace {

void check_call(const loop::Graph& graph, int64_t size) {
  const loop::CallChecker checker(graph);
  const auto arrays = mapped(checker.data_nodes(), [&](loop::NodeId id) {
    return Tensor(graph[id].dtype, {size * size * size}, nullptr, nullptr);
  });
  checker.check(arrays, std::vector<int64_t>(graph.sizes.size(), size));
}

}  // namespace
}  // namespace symfuse::fuzz

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  using namespace symfuse;
  using fuzz::accepted;
  loop::Graph graph;
  if (!accepted([&] { graph = loop::deserialize({data, size}); })) return 0;
  accepted([&] { loop::to_python(graph); });
  std::string bytes;
  if (accepted([&] { bytes = loop::serialize(graph); })) {
    fuzz::require(loop::deserialize(bytes) == graph, "a graph survives being saved");
  }
  if (!accepted([&] { loop::verify(graph); })) return 0;
  for (const int64_t extent : {0, 5}) accepted([&] { fuzz::check_call(graph, extent); });
  return 0;
}
