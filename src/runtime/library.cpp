#include "runtime/library.h"

#include <utility>

#include "base/error.h"
#include "runtime/steps/families.h"

namespace symfuse::runtime {

Tensor RunContext::allocate(DType dtype, std::vector<int64_t> shape) const {
  if (dtype == DType::String) return {dtype, std::move(shape)};
  auto buffer = buffers.take(checked_element_count(shape) * element_size(dtype));
  void* data = buffer.get();
  return {dtype, std::move(shape), data, std::move(buffer)};
}

LibraryStep make_library_step(std::string_view name, const Attributes& attributes, const NestedGraphs& nested_graphs) {
  // clang-format off
  const std::vector<LibraryTable (*)()> families = {
      accumulation_steps,
      control_flow_steps,
      detection_steps,
      map_steps,
      selection_steps,
      sequence_steps,
      signal_steps,
      string_steps,
      support_vector_steps,
      token_steps,
      tree_steps,
  };
  // clang-format on
  for (const auto family : families) {
    for (const LibraryEntry& entry : family()) {
      if (entry.name == name) return entry.make(attributes, nested_graphs);
    }
  }
  fail(ErrorCode::Internal, "there is no library step '{}'", name);
}

}  // namespace symfuse::runtime
