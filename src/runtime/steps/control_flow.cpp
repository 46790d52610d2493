// Steps that call nested graphs. Their operands are the node's inputs, followed by the values that it captures.
#include <algorithm>
#include <cstring>
#include <string>
#include <utility>

#include "base/algorithm.h"
#include "base/scalar.h"
#include "runtime/steps/families.h"
#include "symfuse/map.h"

namespace symfuse::runtime {
namespace {

using Data = std::vector<Datum>;
using Numbers = std::vector<int64_t>;

template <typename... Arguments>
void require(bool holds, std::string_view pattern, const Arguments&... arguments) {
  if (!holds) fail(ErrorCode::InvalidArgument, pattern, arguments...);
}

const Tensor& tensor_in(const Datum& datum, std::string_view what) {
  require(std::holds_alternative<Tensor>(datum), "expected {} to be a tensor", what);
  return std::get<Tensor>(datum);
}

int64_t only_element(const Datum& datum, std::string_view what) {
  const Tensor& tensor = tensor_in(datum, what);
  require(tensor.element_count() == 1 && (is_integer(tensor.dtype()) || tensor.dtype() == DType::Bool),
          "expected {} to be one integer or bool, but got {}{}", what, to_string(tensor.dtype()),
          shape_text(tensor.shape()));
  return load_scalar(tensor.data(), 0, tensor.dtype());
}

int checked_axis(int64_t axis, int rank) {
  require(axis >= -rank && axis < rank, "the scan axis {} is out of range for rank {}", axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Datum owned(Datum datum) {
  if (auto* tensor = std::get_if<Tensor>(&datum)) *tensor = tensor->owned();
  if (auto* sequence = std::get_if<Sequence>(&datum)) {
    for (Tensor& tensor : *sequence) tensor = tensor.owned();
  }
  return datum;
}

/// Copies between a slice and the position `index` along one axis of the whole.
void copy_slice(const Tensor& whole, int axis, int64_t index, const Tensor& slice, bool into_whole) {
  if (slice.element_count() == 0) return;
  const int64_t run = checked_element_count(std::span(whole.shape()).subspan(axis + 1));
  const auto size = static_cast<int64_t>(element_size(whole.dtype()));
  for (int64_t outer = 0; outer * run < slice.element_count(); ++outer) {
    void* from = static_cast<char*>(whole.data()) + (outer * whole.shape()[axis] + index) * run * size;
    void* to = static_cast<char*>(slice.data()) + outer * run * size;
    if (into_whole) std::swap(from, to);
    if (whole.dtype() == DType::String) {
      std::copy_n(static_cast<const std::string*>(from), run, static_cast<std::string*>(to));
    } else {
      std::memcpy(to, from, run * size);
    }
  }
}

Tensor slice_at(const Tensor& whole, int axis, int64_t index, const RunContext& context) {
  Numbers shape = whole.shape();
  shape.erase(shape.begin() + axis);
  Tensor slice = context.allocate(whole.dtype(), std::move(shape));
  copy_slice(whole, axis, index, slice, false);
  return slice;
}

/// Joins slices of one type and shape along a new axis, and pads that with zeros up to `length`.
Tensor stack(const Sequence& slices, DType dtype, const Numbers& slice_shape, int64_t axis, int64_t length,
             const RunContext& context) {
  const int along = checked_axis(axis, count_of(slice_shape) + 1);
  Numbers shape = slice_shape;
  shape.insert(shape.begin() + along, length);
  Tensor whole = context.allocate(dtype, std::move(shape));
  if (length > std::ssize(slices) && dtype != DType::String) std::memset(whole.data(), 0, whole.byte_size());
  for (int64_t k = 0; k < std::ssize(slices); ++k) {
    require(slices[k].dtype() == dtype && slices[k].shape() == slice_shape,
            "a scan output changed from {}{} to {}{} between iterations", to_string(dtype), shape_text(slice_shape),
            to_string(slices[k].dtype()), shape_text(slices[k].shape()));
    copy_slice(whole, along, k, slices[k], true);
  }
  return whole;
}

/// Entry k of a list attribute, which defaults to zeros.
int64_t entry_of(const Numbers& list, size_t k) { return k < list.size() ? list[k] : 0; }

/// The body of a Loop or Scan, and what becomes of its outputs.
class Body {
 public:
  Body(const Attributes& attributes, const NestedGraphs& nested_graphs)
      : graph_(nested_graphs(attributes.get<GraphId>("body"))),
        types_(attributes.get<Numbers>("scan_types")),
        axes_(attributes.get_or<Numbers>("scan_output_axes", {})),
        directions_(attributes.get_or<Numbers>("scan_output_directions", {})) {
    for (size_t k = 0; k < types_.size(); ++k) shapes_.push_back(attributes.get<Numbers>(format("scan_shape_{}", k)));
  }

  std::vector<Sequence> no_slices() const { return std::vector<Sequence>(types_.size()); }

  /// One iteration. Its first results replace the `carried` arguments from `first_carried` on; the others join the
  /// slices. A carried tensor that nothing else holds is offered for its successor, so that an update works in place.
  void iterate(Data& arguments, size_t first_carried, size_t carried, std::vector<Sequence>& slices,
               const RunContext& context) const {
    context.pass_checkpoint();
    constexpr size_t kLeastOffered = 4096;  // a smaller tensor is copied sooner than offered
    std::vector<Destination> destinations;
    for (size_t k = 0; k < carried; ++k) {
      const auto* tensor = std::get_if<Tensor>(&arguments[first_carried + k]);
      if (tensor == nullptr || tensor->byte_size() < kLeastOffered || tensor->owner().use_count() != 1) continue;
      destinations.resize(carried + slices.size());
      destinations[k] = {.tensor = tensor, .is_optional = true};
    }
    Data results = graph_->run(arguments, context, destinations);
    for (size_t k = 0; k < carried; ++k) arguments[first_carried + k] = std::move(results[k]);
    for (size_t k = 0; k < slices.size(); ++k) slices[k].push_back(tensor_in(results[carried + k], "a scan output"));
  }

  Tensor scan_output(size_t k, Sequence slices, int64_t length, const RunContext& context) const {
    if (entry_of(directions_, k) != 0) std::reverse(slices.begin(), slices.end());
    if (!slices.empty())
      return stack(slices, slices[0].dtype(), slices[0].shape(), entry_of(axes_, k), length, context);
    return stack({}, static_cast<DType>(types_[k]), shapes_[k], shapes_[k].empty() ? 0 : entry_of(axes_, k), length,
                 context);
  }

  /// The carried values, followed by the scan outputs.
  Data results(std::span<const Datum> carried, std::vector<Sequence> slices, int64_t length,
               const RunContext& context) const {
    Data results = mapped(carried, owned);
    for (size_t k = 0; k < slices.size(); ++k)
      results.emplace_back(scan_output(k, std::move(slices[k]), length, context));
    return results;
  }

 private:
  std::shared_ptr<NestedGraph> graph_;
  Numbers types_, axes_, directions_;
  std::vector<Numbers> shapes_;
};

LibraryStep make_if(const Attributes& attributes, const NestedGraphs& nested_graphs) {
  const auto branch = [&](std::string_view name) { return nested_graphs(attributes.get<GraphId>(name)); };
  return [yes = branch("then_branch"), no = branch("else_branch")](std::span<const Datum> operands,
                                                                   const RunContext& context) {
    return (only_element(operands[0], "the condition") != 0 ? yes : no)->run(operands.subspan(1), context, {});
  };
}

/// The carried sequences that a body only appends to. It gets them empty, so no iteration copies the earlier items.
class AppendedLists {
 public:
  AppendedLists(const Numbers& positions, std::span<Datum> carried) {
    for (const int64_t k : positions) {
      if (!std::holds_alternative<Sequence>(carried[k]) || holds_maps(carried[k])) continue;
      lists_.emplace_back(&carried[k], std::exchange(std::get<Sequence>(carried[k]), {}));
    }
  }

  void take_new_items() {
    for (auto& [argument, items] : lists_) {
      for (Tensor& item : std::exchange(std::get<Sequence>(*argument), {})) {
        const DType held = items.empty() ? item.dtype() : items.front().dtype();
        require(item.dtype() == held, "a sequence cannot hold both {} and {}", to_string(held),
                to_string(item.dtype()));
        items.push_back(std::move(item));
      }
    }
  }

  void give_back() {
    for (auto& [argument, items] : lists_) *argument = std::move(items);
  }

 private:
  std::vector<std::pair<Datum*, Sequence>> lists_;
};

LibraryStep make_loop(const Attributes& attributes, const NestedGraphs& nested_graphs) {
  return [body = Body(attributes, nested_graphs), carried = attributes.get<int64_t>("input_count") - 2,
          appended = attributes.get_or<Numbers>("appended", {}),
          iteration_shape = Numbers(attributes.get<int64_t>("iteration_rank"), 1),
          condition_shape = Numbers(attributes.get<int64_t>("condition_rank"), 1)](std::span<const Datum> operands,
                                                                                   const RunContext& context) {
    const auto given_or = [&](int k, std::string_view what, int64_t fallback) {
      return std::holds_alternative<std::monostate>(operands[k]) ? fallback : only_element(operands[k], what);
    };
    const int64_t trips = given_or(0, "the trip count", INT64_MAX);
    bool goes_on = given_or(1, "the condition", 1) != 0;
    int64_t iteration = 0;
    Data arguments(operands.begin(), operands.end());
    arguments[0] = Tensor(DType::Int64, iteration_shape, &iteration, nullptr);
    arguments[1] = Tensor(DType::Bool, condition_shape, &goes_on, nullptr);
    auto slices = body.no_slices();
    AppendedLists lists(appended, std::span(arguments).subspan(2));
    for (; goes_on && iteration < trips; ++iteration) {
      body.iterate(arguments, 1, 1 + carried, slices, context);
      lists.take_new_items();
      goes_on = only_element(arguments[1], "the body's condition") != 0;
    }
    lists.give_back();
    return body.results(std::span(arguments).subspan(2, carried), std::move(slices), iteration, context);
  };
}

class Scan {
 public:
  Scan(const Attributes& attributes, const NestedGraphs& nested_graphs, bool batched)
      : body_(attributes, nested_graphs),
        scanned_(attributes.get<int64_t>("num_scan_inputs")),
        states_(attributes.get<int64_t>("input_count") - scanned_ - (batched ? 1 : 0)),
        axes_(attributes.get_or<Numbers>("scan_input_axes", {})),
        directions_(attributes.get_or<Numbers>(batched ? "directions" : "scan_input_directions", {})) {}

  /// Scans the first `used` positions, or else all.
  Data run(std::span<const Datum> operands, const RunContext& context, std::optional<int64_t> used = {}) const {
    std::vector<std::pair<const Tensor*, int>> inputs;
    int64_t length = 0;
    for (size_t k = 0; k < scanned_; ++k) {
      const Tensor& input = tensor_in(operands[states_ + k], "a scan input");
      const int axis = inputs.emplace_back(&input, checked_axis(entry_of(axes_, k), input.rank())).second;
      if (k == 0) length = input.shape()[axis];
      require(input.shape()[axis] == length, "the scan inputs have the lengths {} and {}", length, input.shape()[axis]);
    }
    const int64_t steps = used.value_or(length);
    require(steps >= 0 && steps <= length, "the sequence length {} is not between 0 and {}", steps, length);
    Data arguments(operands.begin(), operands.end());
    auto slices = body_.no_slices();
    for (int64_t step = 0; step < steps; ++step) {
      for (size_t k = 0; k < scanned_; ++k) {
        const int64_t index = entry_of(directions_, k) != 0 ? steps - 1 - step : step;
        arguments[states_ + k] = slice_at(*inputs[k].first, inputs[k].second, index, context);
      }
      body_.iterate(arguments, 0, states_, slices, context);
    }
    return body_.results(std::span(arguments).first(states_), std::move(slices), length, context);
  }

  /// Opset 8: every input has a batch axis, and the first operand may give each sequence a length of its own.
  Data run_batched(std::span<const Datum> operands, const RunContext& context) const {
    const auto* lengths = std::get_if<Tensor>(operands.data());
    operands = operands.subspan(1);
    const auto batch_size = [](const Datum& input) {
      const Tensor& tensor = tensor_in(input, "each input");
      return tensor.shape()[checked_axis(0, tensor.rank())];
    };
    const int64_t batch = batch_size(operands[0]);
    require(lengths == nullptr || (lengths->element_count() == batch && is_integer(lengths->dtype())),
            "expected {} sequence lengths", batch);
    for (const Datum& input : operands.first(states_ + scanned_)) {
      require(batch_size(input) == batch, "the inputs have the batch sizes {} and {}", batch, batch_size(input));
    }
    if (batch == 0) fail(ErrorCode::Unsupported, "an empty batch is not supported before opset 9");
    std::vector<Sequence> entries;
    Data arguments(operands.begin(), operands.end());
    for (int64_t entry = 0; entry < batch; ++entry) {
      for (size_t k = 0; k < states_ + scanned_; ++k) {
        arguments[k] = slice_at(std::get<Tensor>(operands[k]), 0, entry, context);
      }
      const Data results = lengths == nullptr
                               ? run(arguments, context)
                               : run(arguments, context, load_scalar(lengths->data(), entry, lengths->dtype()));
      entries.resize(results.size());
      for (size_t k = 0; k < results.size(); ++k) entries[k].push_back(tensor_in(results[k], "each output"));
    }
    return mapped(entries, [&](const Sequence& slices) {
      return Datum(stack(slices, slices[0].dtype(), slices[0].shape(), 0, batch, context));
    });
  }

 private:
  Body body_;
  size_t scanned_, states_;
  Numbers axes_, directions_;
};

template <bool kBatched>
LibraryStep make_scan(const Attributes& attributes, const NestedGraphs& nested_graphs) {
  return
      [scan = Scan(attributes, nested_graphs, kBatched)](std::span<const Datum> operands, const RunContext& context) {
        return kBatched ? scan.run_batched(operands, context) : scan.run(operands, context);
      };
}

LibraryStep make_sequence_map(const Attributes& attributes, const NestedGraphs& nested_graphs) {
  return [body = nested_graphs(attributes.get<GraphId>("body")), inputs = attributes.get<int64_t>("input_count"),
          result_count = attributes.get<int64_t>("result_count")](std::span<const Datum> operands,
                                                                  const RunContext& context) {
    const size_t length = std::get<Sequence>(operands[0]).size();
    Data arguments(operands.begin(), operands.end());
    Data sequences(result_count, Sequence());
    for (size_t position = 0; position < length; ++position) {
      for (int64_t k = 0; k < inputs; ++k) {
        const auto* sequence = std::get_if<Sequence>(&operands[k]);
        if (sequence == nullptr) continue;
        require(!holds_maps(operands[k]), "expected input {} to be a sequence of tensors, but got maps", k);
        require(sequence->size() == length, "the sequences have the lengths {} and {}", length, sequence->size());
        arguments[k] = (*sequence)[position];
      }
      const Data results = body->run(arguments, context, {});
      for (size_t k = 0; k < results.size(); ++k) {
        std::get<Sequence>(sequences[k]).push_back(tensor_in(results[k], "each output of the body"));
      }
    }
    return sequences;
  };
}

}  // namespace

LibraryTable control_flow_steps() {
  return {{"if", make_if},
          {"loop", make_loop},
          {"scan", make_scan<false>},
          {"batched_scan", make_scan<true>},
          {"sequence_map", make_sequence_map}};
}

}  // namespace symfuse::runtime
