#include "runtime/sizes.h"

#include <algorithm>

#include "base/algorithm.h"
#include "base/error.h"
#include "base/memory.h"
#include "runtime/errors.h"

namespace symfuse::runtime {

void Sizes::evaluate(std::span<const int64_t> symbols) {
  registers_.resize(module_.sizes.register_count());
  if (const int valid = module_.sizes.run(symbols, registers_.data()); valid < count_of(registers_)) {
    fail(ErrorCode::OutOfMemory, "{}: a size overflows 64 bits when the symbolic sizes are {}",
         describe_node(module_, module_.size_nodes[valid]), shape_text(symbols));
  }
  slot_bytes_.assign(module_.slots.size(), 0);
  for (const Value& value : module_.values) {
    if (value.bytes < 0) continue;
    const int64_t bytes = registers_[value.bytes];
    if (bytes < 0) {
      fail(ErrorCode::InvalidArgument, "{}: its result has a negative size", describe_node(module_, value.node));
    }
    if (bytes > kMostSize) {
      fail(ErrorCode::OutOfMemory, "{}: its result would need {} bytes", describe_node(module_, value.node), bytes);
    }
    if (value.slot >= 0) slot_bytes_[value.slot] = std::max(slot_bytes_[value.slot], bytes);
  }
  total_slot_bytes_ = 0;
  for (const int64_t bytes : slot_bytes_) {
    total_slot_bytes_ += round_up(bytes, kBufferAlignment);
    if (total_slot_bytes_ <= kMostSize) continue;
    fail(ErrorCode::OutOfMemory, "{}: its result and the other intermediate values need over 2^58 bytes",
         describe_node(module_, module_.values[largest_value()].node));
  }
}

std::vector<int64_t> Sizes::operator[](const std::vector<int>& registers) const {
  return mapped(registers, [&](int at) { return registers_[at]; });
}

ValueId Sizes::largest_value() const {
  ValueId largest = kNoValue;
  for (ValueId id = 0; id < count_of(module_.values); ++id) {
    if (module_.values[id].slot >= 0 && (largest == kNoValue || bytes_of(id) > bytes_of(largest))) largest = id;
  }
  return largest;
}

}  // namespace symfuse::runtime
