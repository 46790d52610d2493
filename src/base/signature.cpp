#include "base/signature.h"

#include <algorithm>
#include <cstring>

#include "base/format.h"
#include "base/map.h"
#include "base/overloaded.h"
#include "base/scalar.h"
#include "base/scalar_op.h"

namespace symfuse {
namespace {

bool same_contents(const Tensor& a, const Tensor& b) {
  if (a.shape() != b.shape()) return false;
  if (a.dtype() == DType::String) return std::ranges::equal(a.elements<std::string>(), b.elements<std::string>());
  return a.element_count() == 0 || std::memcmp(a.data(), b.data(), a.byte_size()) == 0;
}

}  // namespace

bool InputSignature::matches(const Datum& input) const {
  if (const auto* tensor = std::get_if<Tensor>(&input)) {
    return kind == DatumKind::Tensor && tensor->dtype() == dtype && tensor->rank() == rank &&
           (!contents || same_contents(*contents, *tensor));
  }
  const auto* sequence = std::get_if<Sequence>(&input);
  if (sequence == nullptr) return kind == DatumKind::None;
  return kind == DatumKind::Sequence && (sequence->empty() || sequence->front().dtype() == dtype);
}

std::string describe(const Datum& datum) {
  return match(
      datum, [](std::monostate) { return format("no value"); },
      [](const Tensor& tensor) {
        return format("a tensor of {} with shape {}", to_string(tensor.dtype()), shape_text(tensor.shape()));
      },
      [&](const Sequence& sequence) {
        if (holds_maps(datum)) {
          return format("a {} from {} to {}", is_map(datum) ? "map" : "sequence of maps",
                        to_string(sequence[1].dtype()), to_string(sequence[0].dtype()));
        }
        return sequence.empty() ? "an empty sequence" : format("a sequence of {}", to_string(sequence[0].dtype()));
      });
}

std::string describe(const InputSignature& signature) {
  if (signature.contents) return "the same elements as before in " + describe(*signature.contents);
  if (signature.kind == DatumKind::Sequence) return format("a sequence of {}", to_string(signature.dtype));
  if (signature.kind != DatumKind::Tensor) return "no value";
  return format("a tensor of {} with rank {}", to_string(signature.dtype), signature.rank);
}

int64_t read_symbol(const SymbolSource& source, std::span<const Datum> inputs) {
  const auto& tensor = std::get<Tensor>(inputs[source.input]);
  if (source.kind == SymbolSource::Kind::Dimension) return tensor.shape()[source.index];
  if (source.kind == SymbolSource::Kind::Element) {
    const int64_t at = source.index < 0 ? source.index + tensor.element_count() : source.index;
    return at >= 0 && at < tensor.element_count() ? load_scalar(tensor.data(), at, tensor.dtype()) : 0;
  }
  uint64_t total = 0;  // wraps, as a kernel's sum would
  for (int64_t k = 0; k < tensor.element_count(); ++k) total += load_scalar(tensor.data(), k, tensor.dtype());
  return convert(static_cast<Scalar>(total), DType::Int64, tensor.dtype());
}

}  // namespace symfuse
