// Run, RunAsync and I/O binding.
#include <algorithm>

#include "base/algorithm.h"
#include "base/dtype.h"
#include "base/error_context.h"
#include "c_api/memory.h"
#include "c_api/objects.h"
#include "c_api/value.h"
#include "symfuse/device.h"

struct OrtIoBinding {
  struct Output {
    std::string name;
    OrtValue value;              // the caller's, or else that of the last run
    bool is_fixed = false;       // whether it is the caller's
    symfuse::Location location;  // of one that is not
  };

  std::shared_ptr<const symfuse::c_api::Interface> interface;
  symfuse::Location location;  // of the session
  std::map<std::string, OrtValue, std::less<>> inputs;
  mutable std::vector<Output> outputs;  // RunWithBinding takes the binding as const, and fills it all the same
};

namespace symfuse::c_api {
namespace {

size_t input_position(const Interface& interface, std::string_view name) {
  const auto found = interface.input_positions.find(name);
  if (found != interface.input_positions.end()) return found->second;
  fail(ErrorCode::InvalidArgument, "the model has no input named '{}'; its inputs are '{}'", name,
       join(interface.input_positions, "', '", [](const auto& entry) { return entry.first; }));
}

bool is_writable_by_core(const OrtValue& value) {
  return value.kind == ONNX_TYPE_TENSOR && value.tensor.dtype() != DType::String && !is_packed(value.tensor.dtype());
}

/// A run as the core takes it.
struct Request {
  Request(const OrtSession& session, const OrtRunOptions* run_options)
      : interface(session.interface),
        inputs(interface->input_positions.size()),
        is_on_host(session.location == Location()) {
    if (run_options != nullptr) options.terminate = run_options->terminate;
  }

  void feed(std::string_view name, const OrtValue& value) {
    Datum& input = inputs.at(input_position(*interface, name));
    if (!std::holds_alternative<std::monostate>(input)) {
      fail(ErrorCode::InvalidArgument, "input '{}' is given twice", name);
    }
    input = with_context([&] { return format("input '{}'", name); }, [&] { return to_datum(value); });
  }

  /// The run writes into `given`, if there is one. Unless that is fixed, it may be replaced by one at `location`.
  void fetch(std::string_view name, const OrtValue* given, bool is_fixed, Location location = {}) {
    options.outputs.emplace_back(name);
    const bool has_buffer = given != nullptr && is_writable_by_core(*given);
    if (!has_buffer && is_on_host && location == Location()) return;
    options.output_buffers.resize(options.outputs.size() - 1);
    options.output_buffers.push_back({has_buffer ? given->tensor : Tensor(), !is_fixed, location});
  }

  void require_outputs() const {
    if (options.outputs.empty()) fail(ErrorCode::InvalidArgument, "no output is asked for");
  }

  /// Puts the result for an output into `value`. A fixed tensor keeps its memory.
  void deliver(size_t output, Datum result, OrtValue& value, bool is_fixed) const {
    const std::string& name = options.outputs[output];
    if (is_fixed && is_writable_by_core(value)) return;
    with_context([&] { return format("output '{}'", name); },
                 [&] {
                   const auto found = interface->output_positions.find(name);
                   const bool is_declared = found != interface->output_positions.end();
                   OrtValue made =
                       from_datum(std::move(result), is_declared ? &interface->info.outputs[found->second] : nullptr);
                   if (is_fixed && value.kind == ONNX_TYPE_TENSOR) return copy_elements(tensor_of(made), value.tensor);
                   value = std::move(made);
                 });
  }

  /// Makes a value for each null item, once nothing can fail any more.
  void deliver_all(Outputs results, OrtValue** values) const {
    std::vector<std::unique_ptr<OrtValue>> made(results.size());
    for (size_t k = 0; k < results.size(); ++k) {
      if (values[k] == nullptr) made[k] = std::make_unique<OrtValue>();
      deliver(k, std::move(results[k]), made[k] ? *made[k] : *values[k], !made[k]);
    }
    for (size_t k = 0; k < made.size(); ++k) {
      if (made[k]) values[k] = made[k].release();
    }
  }

  std::shared_ptr<const Interface> interface;
  std::vector<Datum> inputs;
  bool is_on_host;
  RunOptions options;
};

using Names = const char* const*;

Request request_from_arrays(const OrtSession& session, const OrtRunOptions* options, Names input_names,
                            const OrtValue* const* inputs, size_t input_count, Names output_names, size_t output_count,
                            OrtValue** outputs) {
  filled_array_of(input_names, input_count, "input names");
  filled_array_of(inputs, input_count, "inputs");
  filled_array_of(output_names, output_count, "output names");
  array_of(outputs, output_count, "outputs");
  Request request(session, options);
  for (size_t k = 0; k < input_count; ++k) request.feed(input_names[k], *inputs[k]);
  request.options.outputs.reserve(output_count);
  for (size_t k = 0; k < output_count; ++k) request.fetch(output_names[k], outputs[k], true);
  request.require_outputs();
  return request;
}

void run_later(OrtSession& session, Request request, OrtValue** outputs, RunAsyncCallbackFn callback, void* state) {
  if (callback == nullptr) fail(ErrorCode::InvalidArgument, "the callback is null");
  Inputs inputs(std::move(request.inputs));
  const auto finish = [request, outputs, callback, state](Outputs results, const std::exception_ptr& error) {
    OrtStatus* status = nullptr;
    try {
      if (error) std::rethrow_exception(error);
      request.deliver_all(std::move(results), outputs);
    } catch (...) {
      status = current_status(offsetof(OrtApi, RunAsync) / sizeof(void*));
    }
    callback(state, outputs, status == nullptr ? request.options.outputs.size() : 0, status);
  };
  session.session->run_async(session.graph_id, std::move(inputs), finish, request.options);
}

void run_bound(OrtSession& session, const OrtRunOptions* options, const OrtIoBinding& binding) {
  Request request(session, options);
  for (const auto& [name, value] : binding.inputs) request.feed(name, value);
  for (const auto& output : binding.outputs)
    request.fetch(output.name, &output.value, output.is_fixed, output.location);
  request.require_outputs();
  Outputs results = session.session->run(session.graph_id, request.inputs, request.options);
  for (size_t k = 0; k < results.size(); ++k) {
    request.deliver(k, std::move(results[k]), binding.outputs[k].value, binding.outputs[k].is_fixed);
  }
}

void bind_output(OrtIoBinding& binding, OrtIoBinding::Output output) {
  const auto found = std::ranges::find(binding.outputs, output.name, &OrtIoBinding::Output::name);
  (found != binding.outputs.end() ? *found : binding.outputs.emplace_back()) = std::move(output);
}

/// The names follow each other with nothing between them.
void list_bound_names(const OrtIoBinding& binding, OrtAllocator& allocator, char*& text, size_t*& lengths) {
  const std::string names = join(binding.outputs, "", [](const auto& output) { return output.name; });
  auto sizes = allocate_array<size_t>(allocator, binding.outputs.size());
  for (size_t k = 0; k < binding.outputs.size(); ++k) sizes[k] = binding.outputs[k].name.size();
  text = binding.outputs.empty() ? nullptr : allocate_text(allocator, names).release();
  lengths = sizes.release();
}

void define_bindings(Table& api) {
  using Binding = OrtIoBinding;
  api.define(&OrtApi::CreateIoBinding,
             [](OrtSession& session, Binding*& out) { out = new Binding{session.interface, session.location}; });
  api.release(&OrtApi::ReleaseIoBinding);
  api.define(&OrtApi::BindInput, [](Binding& binding, std::string_view name, const OrtValue& value) {
    input_position(*binding.interface, name);
    binding.inputs.insert_or_assign(std::string(name), value);
  });
  api.define(&OrtApi::BindOutput, [](Binding& binding, std::string_view name, const OrtValue& value) {
    bind_output(binding, {std::string(name), value, true});
  });
  api.define(&OrtApi::BindOutputToDevice, [](Binding& binding, std::string_view name, const OrtMemoryInfo& memory) {
    bind_output(binding, {.name = std::string(name), .location = location_of(memory)});
  });
  api.define(&OrtApi::ClearBoundInputs, [](Binding& binding) { binding.inputs.clear(); });
  api.define(&OrtApi::ClearBoundOutputs, [](Binding& binding) { binding.outputs.clear(); });
  api.define(&OrtApi::GetBoundOutputNames,
             [](const Binding& binding, OrtAllocator& allocator, char*& text, size_t*& lengths, size_t& count) {
               list_bound_names(binding, allocator, text, lengths);
               count = binding.outputs.size();
             });
  api.define(&OrtApi::GetBoundOutputValues,
             [](const Binding& binding, OrtAllocator& allocator, OrtValue**& out, size_t& count) {
               const auto copy = [](const Binding::Output& output) { return std::make_unique<OrtValue>(output.value); };
               out = release_all(allocator, mapped(binding.outputs, copy));
               count = binding.outputs.size();
             });
  api.define(&OrtApi::RunWithBinding, [](OrtSession& session, const OrtRunOptions* options, const Binding& binding) {
    run_bound(session, options, binding);
  });
  api.define(&OrtApi::SynchronizeBoundInputs, [](Binding& binding) { synchronize_device(binding.location); });
  api.accept<&OrtApi::SynchronizeBoundOutputs>();
}

}  // namespace

void define_runs(Table& api) {
  api.define(&OrtApi::Run, [](OrtSession& session, const OrtRunOptions* options, Names input_names,
                              const OrtValue* const* inputs, size_t input_count, Names output_names,
                              size_t output_count, OrtValue** outputs) {
    const Request request =
        request_from_arrays(session, options, input_names, inputs, input_count, output_names, output_count, outputs);
    request.deliver_all(session.session->run(session.graph_id, request.inputs, request.options), outputs);
  });
  api.define(&OrtApi::RunAsync, [](OrtSession& session, const OrtRunOptions* options, Names input_names,
                                   const OrtValue* const* inputs, size_t input_count, Names output_names,
                                   size_t output_count, OrtValue** outputs, RunAsyncCallbackFn callback, void* state) {
    run_later(
        session,
        request_from_arrays(session, options, input_names, inputs, input_count, output_names, output_count, outputs),
        outputs, callback, state);
  });
  define_bindings(api);
}

}  // namespace symfuse::c_api
