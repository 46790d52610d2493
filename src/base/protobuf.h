#pragma once

#include <bit>
#include <cstdint>
#include <protozero/pbf_reader.hpp>
#include <string>
#include <string_view>

namespace symfuse {

/// The fields of one protobuf message, in turn. Where protozero would assert on a field of the wrong wire type, this
/// throws; all faults of the encoding are a protozero::exception.
class FieldReader {
 public:
  explicit FieldReader(std::string_view message) : reader_(message.data(), message.size()) {}

  /// Moves on, past the current field if it was not read.
  bool next() {
    if (unread_) reader_.skip();
    unread_ = reader_.next();
    tag_ = reader_.tag();
    return unread_;
  }
  uint32_t tag() const { return tag_; }

  int64_t integer() { return take(Wire::varint).get_int64(); }
  int64_t zigzag() { return take(Wire::varint).get_sint64(); }
  float real() { return take(Wire::fixed32).get_float(); }
  /// A string or a nested message.
  std::string_view bytes() {
    const protozero::data_view view = take(Wire::length_delimited).get_view();
    return {view.data(), view.size()};
  }

  /// Visits the elements that this occurrence of a repeated field holds, packed or not.
  template <typename Visit>
  void integers(Visit visit) {
    if (reader_.wire_type() == Wire::varint) return visit(integer());
    for (const int64_t value : take(Wire::length_delimited).get_packed_int64()) visit(value);
  }
  template <typename Visit>
  void floats(Visit visit) {
    if (reader_.wire_type() == Wire::fixed32) return visit(real());
    for (const float value : take(Wire::length_delimited).get_packed_float()) visit(value);
  }

  /// The bytes of the elements that this occurrence of a repeated float or double field holds, packed or not.
  std::string_view fixed_width_elements(size_t width) {
    if (reader_.wire_type() == Wire::length_delimited) return bytes();
    const char* start = reader_.data().data();
    take(width == sizeof(float) ? Wire::fixed32 : Wire::fixed64).skip();
    return {start, width};
  }

 private:
  using Wire = protozero::pbf_wire_type;
  static_assert(std::endian::native == std::endian::little, "files are read in place, and are little-endian");

  protozero::pbf_reader& take(Wire expected) {
    if (reader_.wire_type() != expected) throw protozero::unknown_pbf_wire_type_exception();
    unread_ = false;
    return reader_;
  }

  protozero::pbf_reader reader_;
  uint32_t tag_ = 0;  // protozero forgets it once the field is read
  bool unread_ = false;
};

/// What went wrong, in words for a user.
std::string_view describe_encoding_fault(const protozero::exception& fault);

/// The text, with '?' for each byte that is not part of a well-formed UTF-8 character.
std::string as_utf8(std::string_view text);

}  // namespace symfuse
