// Sequences and optionals. A short sequence that the graph itself puts together never exists in a run: its items stay
// tensors, and fuse like any others.
#include "operators/families.h"
#include "operators/formulas.h"

namespace symfuse::ops {
namespace {

using prim::Form;

constexpr int64_t kMostKnownItems = 256;
constexpr const char* kConstruct = "sequence_construct";

Value sequence_input(const Context& c) {
  check(c.input(0).form() == Form::Sequence, "expected input 0 to be a sequence");
  return c.input(0);
}

Value sequence_of(const Context& c, const Values& items, DType dtype) {
  for (const Value& item : items) {
    check(item.form() == Form::Tensor, "a sequence can only hold tensors");
    check(item.dtype() == items[0].dtype(), "a sequence cannot hold both {} and {}", to_string(items[0].dtype()),
          to_string(item.dtype()));
  }
  return c.builder.call(kConstruct, {}, items, {{items.empty() ? dtype : items[0].dtype(), {}, Form::Sequence}})[0];
}

std::optional<Values> known_items(const Context& c) {
  const prim::NodeTable& nodes = c.builder.nodes();
  const prim::Node& result = nodes[sequence_input(c).id()];
  if (!result.is<prim::Result>()) return std::nullopt;
  const prim::Node& call = nodes[result.inputs[0]];
  if (call.as<prim::Call>()->name != kConstruct || count_of(call.inputs) > kMostKnownItems) return std::nullopt;
  return mapped(call.inputs, [&](prim::Id id) { return Value(&c.builder, id, nodes[id].type.dtype); });
}

/// The position that an input gives among known items, if it is a constant in range; by default the last. With a
/// `past_end` of 1 the place after the last item counts too.
std::optional<int64_t> known_position(const Context& c, int input, const std::optional<Values>& items,
                                      int64_t past_end) {
  if (!items) return std::nullopt;
  const int64_t count = count_of(*items);
  const auto elements =
      c.has_input(input) ? c.builder.elements(c.input(input)) : std::vector<Expr>{count - 1 + past_end};
  if (!elements || elements->size() != 1 || !elements->front().is_constant()) return std::nullopt;
  const int64_t position = elements->front().constant_term();
  if (position < -count || position >= count + past_end) return std::nullopt;
  return position < 0 ? position + count : position;
}

Values sequence_empty(Context& c) { return {sequence_of(c, {}, type_attribute(c, "dtype", DType::Float32))}; }

Values sequence_construct(Context& c) { return {sequence_of(c, c.inputs, c.input(0).dtype())}; }

Values sequence_length(Context& c) {
  if (const auto items = known_items(c)) return {c.builder.size_scalar(count_of(*items))};
  return c.builder.call("sequence_length", {}, {c.input(0)}, {{DType::Int64, {}}});
}

Values sequence_at(Context& c) {
  const Values operands{c.input(0), c.input(1)};
  const auto items = known_items(c);
  if (const auto position = known_position(c, 1, items, 0)) return {(*items)[*position]};
  return c.builder.call("sequence_at", {}, operands, {{c.input(0).dtype(), {}, Form::Pending}});
}

Values sequence_insert(Context& c) {
  const Value item = c.input(1);
  auto items = known_items(c);
  if (const auto position = known_position(c, 2, items, 1)) {
    items->insert(items->begin() + *position, item);
    return {sequence_of(c, *items, item.dtype())};
  }
  return c.builder.call("sequence_insert", {}, c.inputs, {{item.dtype(), {}, Form::Sequence}});
}

Values sequence_erase(Context& c) {
  auto items = known_items(c);
  if (const auto position = known_position(c, 1, items, 0)) {
    items->erase(items->begin() + *position);
    return {sequence_of(c, *items, c.input(0).dtype())};
  }
  return c.builder.call("sequence_erase", {}, c.inputs, {{c.input(0).dtype(), {}, Form::Sequence}});
}

Values concat_from_sequence(Context& c) {
  const int64_t axis = c.attributes().get<int64_t>("axis");
  const bool stacks = c.flag("new_axis");
  if (const auto items = known_items(c); items && is_numeric(c.input(0).dtype())) {
    const auto part = [&](Value item) { return unsqueeze(item, normalize_axis(axis, item.rank() + 1)); };
    return {stacks ? c.builder.concat(mapped(*items, part), axis) : concat_present(*items, axis)};
  }
  return c.builder.call("sequence_concat", graph::Attributes().set("axis", axis).set("stacks", int64_t{stacks}),
                        {c.input(0)}, {{c.input(0).dtype(), {}, Form::Pending}});
}

/// The lengths of the parts of an axis, if their number is the same in every run and small.
std::optional<std::vector<Expr>> known_lengths(const Context& c, const Expr& size) {
  auto given = c.has_input(1) ? c.builder.elements(c.input(1)) : std::vector<Expr>{1};
  if (!given || count_of(*given) > kMostKnownItems) return std::nullopt;
  if (c.has_input(1) && c.input(1).rank() > 0) return given;
  const int64_t each = given->front().constant().value_or(0);
  const auto total = size.constant();
  if (each <= 0 || !total || *total / each >= kMostKnownItems) return std::nullopt;
  std::vector<Expr> lengths(*total / each, each);
  if (*total % each != 0) lengths.emplace_back(*total % each);
  return lengths;
}

Values split_to_sequence(Context& c) {
  const Value x = c.input(0);
  const int axis = x.axis(c.int_or("axis", 0));
  const bool keeps_axis = c.has_input(1) || c.flag("keepdims", true);
  check(!c.has_input(1) || is_integer(with_rank(c.input(1), 0, 1, "the split").dtype()), "expected an integer split");
  const auto lengths = is_numeric(x.dtype()) ? known_lengths(c, x.size(axis)) : std::nullopt;
  if (!lengths) {
    const Value split = c.has_input(1) ? cast(c.input(1), DType::Int64) : c.builder.size_scalar(1);
    return c.builder.call("sequence_split",
                          graph::Attributes().set("axis", axis).set("keeps_axis", int64_t{keeps_axis}), {x, split},
                          {{x.dtype(), {}, Form::Sequence}});
  }
  Shape without_axis = x.shape();
  without_axis.erase(without_axis.begin() + axis);
  std::vector<Expr> starts{0};
  for (const Expr& length : *lengths) {
    c.env().require(sym::less_equal(0, length), "a length cannot be negative");
    starts.push_back(starts.back() + length);
  }
  c.env().require(sym::equal(starts.back(), x.size(axis)), "the lengths must add up to the size of the axis");
  const auto part = [&](int k) {
    const Value item = slice(x, axis, starts[k], (*lengths)[k]);
    return keeps_axis ? item : reshape(item, without_axis);
  };
  return {sequence_of(c, mapped(iota_range(0, count_of(*lengths)), part), x.dtype())};
}

Values optional(Context& c) { return {c.has_input(0) ? c.input(0) : c.builder.none()}; }

Values optional_has_element(Context& c) {
  return {c.builder.scalar(c.optional_input(0).form() == Form::None ? 0 : 1, DType::Bool)};
}

Values optional_get_element(Context& c) {
  if (c.optional_input(0).form() == Form::None) fail(ErrorCode::InvalidArgument, "the optional is empty");
  return {c.input(0)};
}

}  // namespace

Table sequence_operators() {
  return {
      {"ConcatFromSequence", concat_from_sequence, 1, {"axis", "new_axis"}},
      {"Optional", optional, 1, {"type"}, {}, NeedsWholeGraph},
      {"OptionalGetElement", optional_get_element, 1, {}, {}, NeedsWholeGraph},
      {"OptionalHasElement", optional_has_element, 1, {}, {}, NeedsWholeGraph},
      {"SequenceAt", sequence_at, 2, {}, {}, NeedsWholeGraph},
      {"SequenceConstruct", sequence_construct, kAnyCount, {}, {}, NeedsWholeGraph},
      {"SequenceEmpty", sequence_empty, 0, {"dtype"}, {}, NeedsWholeGraph},
      {"SequenceErase", sequence_erase, 2, {}, {}, NeedsWholeGraph},
      {"SequenceInsert", sequence_insert, 3, {}, {}, NeedsWholeGraph | Appends},
      {"SequenceLength", sequence_length, 1, {}, {}, NeedsWholeGraph},
      {"SplitToSequence", split_to_sequence, 2, {"axis", "keepdims"}, {}, NeedsWholeGraph},
  };
}

}  // namespace symfuse::ops
