#include <algorithm>
#include <climits>

#include "base/algorithm.h"
#include "base/error.h"
#include "base/protobuf.h"
#include "loop/expression.h"
#include "loop/fields.h"
#include "loop/file_fields.h"
#include "loop/serialize.h"
#include "loop/verify.h"

namespace symfuse::loop {
namespace {

int narrow(int64_t value) {
  if (value < INT_MIN || value > INT_MAX) fail(ErrorCode::InvalidGraph, "{} does not fit 32 bits", value);
  return static_cast<int>(value);
}

/// A message whose fields are looked up by number, so that their order in the file does not matter.
class Message {
 public:
  explicit Message(std::string_view bytes) : bytes_(bytes) {}

  bool has(uint32_t tag) const {
    bool found = false;
    scan(tag, [&](FieldReader&) { found = true; });
    return found;
  }
  int integer(uint32_t tag, int fallback = 0) const {
    scan(tag, [&](FieldReader& field) { fallback = narrow(field.integer()); });
    return fallback;
  }
  int64_t zigzag(uint32_t tag) const {
    int64_t value = 0;
    scan(tag, [&](FieldReader& field) { value = field.zigzag(); });
    return value;
  }
  std::vector<int> integers(uint32_t tag) const {
    std::vector<int> values;
    scan(tag, [&](FieldReader& field) { field.integers([&](int64_t value) { values.push_back(narrow(value)); }); });
    return values;
  }
  std::vector<Message> messages(uint32_t tag) const {
    std::vector<Message> inner;
    scan(tag, [&](FieldReader& field) { inner.emplace_back(field.bytes()); });
    return inner;
  }
  Message message(uint32_t tag) const {
    std::string_view last;
    scan(tag, [&](FieldReader& field) { last = field.bytes(); });
    return Message(last);
  }
  std::string text(uint32_t tag) const { return as_utf8(message(tag).bytes_); }
  template <typename Enum>
  Enum named(uint32_t tag) const {
    return from_name<Enum>(text(tag));
  }
  /// For the enums whose first value is a default.
  template <typename Enum>
  Enum named_or_first(uint32_t tag) const {
    return has(tag) ? named<Enum>(tag) : Enum{};
  }

 private:
  void scan(uint32_t tag, const std::function<void(FieldReader&)>& visit) const {
    for (FieldReader fields(bytes_); fields.next();) {
      if (fields.tag() == tag) visit(fields);
    }
  }

  std::string_view bytes_;
};

Expr read_sum(const Message& message, const std::vector<sym::AtomPtr>& atoms) {
  std::vector<sym::Term> terms;
  for (const Message& encoded : message.messages(field::sum::kTerms)) {
    sym::Term& term = terms.emplace_back(sym::Term{encoded.zigzag(field::term::kCoefficient)});
    for (const int position : encoded.integers(field::term::kFactors)) {
      if (position < 0 || position >= count_of(atoms)) fail(ErrorCode::InvalidGraph, "unknown atom {}", position);
      term.factors.push_back(atoms[position]);
    }
    // The canonical order is that of this release, whichever wrote the file.
    std::sort(term.factors.begin(), term.factors.end(), [](auto& a, auto& b) { return sym::compare(*a, *b) < 0; });
  }
  return {message.zigzag(field::sum::kConstant), std::move(terms)};
}

/// Symbols take their ranges from the graph as read so far, and from the index inputs of the node being read.
class ExpressionReader {
 public:
  explicit ExpressionReader(const Graph& graph, std::span<const Edge> indices = {})
      : graph_(graph), indices_(indices) {}

  Expr operator()(const Message& message) const {
    std::vector<sym::AtomPtr> atoms;
    for (const Message& atom : message.messages(field::expression::kAtoms)) {
      atoms.push_back(read_atom(atom, atoms).terms().front().factors.front());
    }
    Expr expr = read_sum(message.message(field::expression::kSum), atoms);
    check_expression_limits(expr);
    return expr;
  }

 private:
  Expr read_symbol(sym::SymbolKind kind, int id) const {
    if (kind == sym::SymbolKind::Size) return size_symbol(graph_, id);
    if (kind == sym::SymbolKind::Axis) return axis_symbol(graph_, id);
    if (id < 0 || id >= count_of(indices_)) fail(ErrorCode::InvalidGraph, "indirect symbol {} has no input", id);
    return indirect_symbol(graph_, id, indices_[id].node);
  }

  Expr read_atom(const Message& message, const std::vector<sym::AtomPtr>& earlier) const {
    using namespace field::atom;
    if (contains(names_of(sym::SymbolKind{}), message.text(kKind))) {
      return read_symbol(message.named<sym::SymbolKind>(kKind), message.integer(kId));
    }
    const auto kind = message.named<sym::AtomKind>(kKind);
    TypedOp function;
    if (kind == sym::AtomKind::Apply) {
      function = {message.named<ScalarOp>(kFunction), message.named<DType>(kOperandDtype),
                  message.named<DType>(kResultDtype)};
    }
    return exact_atom(kind, function,
                      mapped(message.messages(kOperands), [&](const Message& sum) { return read_sum(sum, earlier); }));
  }

  const Graph& graph_;
  std::span<const Edge> indices_;
};

void read_operation(const Graph& graph, const Message& message, Node& node) {
  using namespace field::node;
  const auto present =
      filtered(iota_range(0, count_of(kOperations)), [&](int k) { return message.has(kFirstOperation + k); });
  if (present.size() != 1) fail(ErrorCode::InvalidGraph, "it has {} known operations, not 1", present.size());
  node.operation = operation_named(kOperations[present.front()]);
  const Message fields = message.message(kFirstOperation + present.front());
  const ExpressionReader read_expression(graph, index_inputs(node));
  uint32_t tag = 0;
  for_each_field(node.operation, [&]<typename T>(const char* /*name*/, T& value) {
    ++tag;
    if constexpr (std::is_same_v<T, Expr>) {
      value = read_expression(fields.message(tag));
    } else if constexpr (std::is_same_v<T, std::vector<Expr>>) {
      value = mapped(fields.messages(tag), read_expression);
    } else if constexpr (std::is_same_v<T, std::vector<int>>) {
      value = fields.integers(tag);
    } else if constexpr (std::is_same_v<T, std::optional<int>>) {
      if (fields.has(tag)) value = fields.integer(tag);
    } else if constexpr (OptionalEnum<T>) {
      if (fields.has(tag)) value = fields.named<typename T::value_type>(tag);
    } else if constexpr (std::is_enum_v<T>) {
      value = fields.named<T>(tag);
    } else {
      value = static_cast<T>(fields.integer(tag));
    }
  });
}

Node read_node(const Graph& graph, const Message& message) {
  using namespace field::node;
  if (message.integer(kId) != graph.size()) {
    fail(ErrorCode::InvalidGraph, "its id is {}, and must be its position", message.integer(kId));
  }
  const Message sched = message.message(kSched);
  Node node{.dtype = message.named<DType>(kDtype),
            .inputs = mapped(message.messages(kInputs),
                             [](const Message& edge) {
                               return Edge{edge.integer(field::edge::kNode), edge.integer(field::edge::kOutput)};
                             }),
            .control_inputs = message.integers(kControlInputs),
            .name = message.text(kName),
            .sched = {sched.integers(field::sched::kAxis), sched.integer(field::sched::kLoopAxis, kNoAxis),
                      sched.named_or_first<ExecCondition>(field::sched::kExecCondition)}};
  read_operation(graph, message, node);
  return node;
}

Axis read_axis(const Graph& graph, const Message& message) {
  using namespace field::axis;
  return {message.integer(kId), message.text(kName), ExpressionReader(graph)(message.message(kSize)),
          message.named_or_first<Axis::Kind>(kKind), message.integers(kSource)};
}

SizeVariable read_size(const Graph& /*graph*/, const Message& message) {
  using namespace field::size;
  const sym::Range range{message.zigzag(kLow), message.zigzag(kHigh)};
  if (range.low > range.high) fail(ErrorCode::InvalidGraph, "its range is empty");
  return {message.text(kName), range};
}

/// One repeated field of the graph.
struct Section {
  uint32_t tag;
  std::string_view noun;
  uint32_t name_tag;
  int limit;
};

template <typename Item, typename Read>
void read_section(const Message& message, const Section& section, Graph& graph, std::vector<Item>& items, Read read) {
  for (const Message& item : message.messages(section.tag)) {
    try {
      if (count_of(items) == section.limit) fail(ErrorCode::Unsupported, "it is past the limit of {}", section.limit);
      items.push_back(read(graph, item));
    } catch (const Error& error) {
      fail(error.code() == ErrorCode::Unsupported ? error.code() : ErrorCode::InvalidGraph, "{} {} '{}': {}",
           section.noun, items.size(), item.text(section.name_tag), error.what());
    }
  }
}

/// Format 2 added fields to Store and Output. Their absence means what format 1 meant, so one reader serves both.
Graph read_file(const Message& file) {
  const int version = file.integer(field::file::kFormatVersion);
  if (version > kFormatVersion) {
    fail(ErrorCode::Unsupported, "the loop graph has the newer format version {}; this symfuse reads up to version {}",
         version, kFormatVersion);
  }
  if (version < 1 || !file.has(field::file::kGraph)) {
    fail(ErrorCode::InvalidGraph, "the bytes are no loop graph, or are truncated: the version or the graph is missing");
  }
  using namespace field::graph;
  const Message message = file.message(field::file::kGraph);
  const Message sched = message.message(kSched);
  Graph graph{.name = message.text(kName),
              .sched = {sched.integers(field::sched::kAxis), sched.integer(field::sched::kLoopAxis, kNoAxis)}};
  read_section(message, {kSizes, "size variable", field::size::kName, kMostAxes}, graph, graph.sizes, read_size);
  read_section(message, {kAxes, "axis", field::axis::kName, kMostAxes}, graph, graph.axes, read_axis);
  read_section(message, {kNodes, "node", field::node::kName, kMostNodes}, graph, graph.nodes, read_node);
  return graph;
}

}  // namespace

Graph deserialize(std::string_view bytes) {
  try {
    Graph graph = read_file(Message(bytes));
    verify_nodes(graph);
    return graph;
  } catch (const protozero::exception& fault) {
    fail(ErrorCode::InvalidGraph, "cannot read the loop graph: {}", describe_encoding_fault(fault));
  }
}

}  // namespace symfuse::loop
