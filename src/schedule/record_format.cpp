#include "schedule/record_format.h"

#include "base/dtype.h"

namespace symfuse::schedule {
namespace {

int64_t words_for(int64_t count, DType type) { return count * static_cast<int64_t>(element_size(type)) / kWordBytes; }

}  // namespace

std::optional<RecordFormat> RecordFormat::of(const loop::Node& product) {
  const auto* fields = product.as<loop::Contraction>();
  if (fields == nullptr || !fields->a_elements || !fields->b_elements || !fields->scales) return std::nullopt;
  return RecordFormat{*fields->a_elements, *fields->b_elements, fields->record_steps, *fields->scales,
                      fields->zero_points};
}

loop::Contraction RecordFormat::contraction_over(loop::AxisId records) const {
  return {.over = {records},
          .a_elements = activations,
          .b_elements = codes,
          .record_steps = steps,
          .scales = scales,
          .zero_points = zero_points};
}

int RecordFormat::bits() const { return info(codes).bits; }

int64_t RecordFormat::zero_points_at(int64_t columns) const { return scales_at(columns) + words_for(columns, scales); }

int64_t RecordFormat::panel_words(int64_t columns) const {
  return zero_points_at(columns) + (zero_points ? words_for(columns, *zero_points) : 0);
}

sym::Expr RecordFormat::step_of(const sym::Expr& word, int code) const {
  if (!quantizes()) return word * codes_per_word() + code;
  const int in_byte = 8 / bits();
  return word * in_byte + (code % in_byte + code / in_byte * byte_words());
}

int64_t RecordFormat::code() const {
  int64_t number = steps;
  for (const DType type : {activations, codes, scales, zero_points.value_or(DType::Undefined)})
    number = number << 8 | static_cast<int64_t>(type);
  return number;
}

}  // namespace symfuse::schedule
