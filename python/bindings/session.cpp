#include "symfuse/session.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <utility>

#include "arrays.h"
#include "base/error.h"
#include "graph_info.h"
#include "jit/device.h"
#include "model_source.h"

namespace symfuse::python {
namespace {

bool holds_gil() {
#ifdef Py_LIMITED_API
  return PyThreadState_GetDict() != nullptr;  // Before Python 3.12 this would tell whether any thread does.
#else
  return PyGILState_Check() != 0;
#endif
}

/// A session's destructor waits for callbacks, which need the GIL.
struct SharedSession {
  SharedSession(const nb::dict& entries, const nb::str& device) {
    const Options options = to_options(entries);
    const std::string device_name = from_str(device);
    without_gil([&] {
      session.reset(new Session(options, device_name), [](Session* ended) {
        if (!holds_gil()) return delete ended;
        const ReleasedGil released;
        delete ended;
      });
    });
  }

  std::shared_ptr<Session> session;
};

/// The part of ONNX Runtime's RunOptions that the core reads, also while a run lasts.
struct RunControl {
  std::shared_ptr<std::atomic<bool>> terminate = std::make_shared<std::atomic<bool>>(false);
  bool only_named_outputs = false;
};

struct Feed {
  std::vector<Datum> values;
  Lenders lenders;
  bool has_bare_device_tensor = false;
  bool has_wrapped_device_tensor = false;  // in an OrtValue
};

nb::list to_outputs(const Outputs& outputs) {
  auto list = nb::steal<nb::list>(checked(PyList_New(std::ssize(outputs))).release());
  for (Py_ssize_t k = 0; k < std::ssize(outputs); ++k)
    PyList_SetItem(list.ptr(), k, to_result(outputs[k]).release().ptr());
  return list;
}

nb::object caught_exception(const std::exception_ptr& thrown) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    return to_exception(error);
  } catch (const nb::python_error& error) {
    return nb::borrow(error.value());
  } catch (const std::exception& error) {
    return to_exception(Error(ErrorCode::Internal, error.what()));
  }
}

/// An asynchronous run's Python objects, which go with the GIL held: in its callback, or where it was refused.
class PendingRun {
 public:
  PendingRun(nb::object callback, Lenders lenders) : callback_(std::move(callback)), lenders_(std::move(lenders)) {
    ++count;
  }
  PendingRun(const PendingRun&) = delete;
  PendingRun& operator=(const PendingRun&) = delete;
  ~PendingRun() {
    if (callback_.is_valid()) count_down();
  }

  void finish(const Outputs& outputs, const std::exception_ptr& error) {
    {
      const nb::gil_scoped_acquire acquired;
      const nb::object callback = std::move(callback_);
      try {
        callback(*result(outputs, error));
      } catch (nb::python_error& thrown) {
        thrown.discard_as_unraisable(callback);
      }
      lenders_.clear();
    }
    count_down();
  }

  /// The interpreter must not end while a callback is still to come.
  static void wait_for_all() {
    const ReleasedGil released;
    while (const int left = count) count.wait(left);
  }
  static void forget_all() { count = 0; }

 private:
  static nb::tuple result(const Outputs& outputs, const std::exception_ptr& error) {
    try {
      issue_warnings();
      if (error) std::rethrow_exception(error);
      return nb::make_tuple(to_outputs(outputs), nb::none());
    } catch (...) {
      return nb::make_tuple(nb::none(), caught_exception(std::current_exception()));
    }
  }
  static void count_down() {
    if (--count == 0) count.notify_all();
  }

  static inline std::atomic<int> count = 0;
  nb::object callback_;
  Lenders lenders_;
};

/// One graph of a session, with what converting its feeds quickly takes.
class SessionGraph {
 public:
  SessionGraph(const SharedSession& shared, uint32_t id, nb::handle model, const nb::dict& entries,
               const nb::dict& given)
      : session_(shared.session), id_(id) {
    const Options options = to_options(entries);
    Lenders lenders;
    const ModelSource source = to_model_source(model, given, lenders);
    without_gil([&] { session_->add_graph_from_source(id, source, options); });
    info_ = without_gil([&] { return session_->graph_info(id); });
    for (const ValueInfo& input : info_.inputs) inputs_.push_back({input, to_str(input.name), !input.optional});
    for (const ValueInfo& input : info_.overridable_initializers) inputs_.push_back({input, to_str(input.name), false});
    output_names_ = to_list(info_.outputs, [](const ValueInfo& output) { return to_str(output.name); });
  }

  const GraphInfo& info() const { return info_; }

  /// Calls a member of the session for this graph.
  template <typename Member, typename... Arguments>
  auto call(Member member, Arguments&&... arguments) const {
    return without_gil([&] { return ((*session_).*member)(id_, std::forward<Arguments>(arguments)...); });
  }

  /// From a dict by name, or a list in order.
  Feed convert(nb::handle values, Feed feed = {}) const {
    feed.values.reserve(inputs_.size());
    feed.lenders.reserve(inputs_.size());
    if (nb::isinstance<nb::dict>(values)) {
      convert_by_name(values, feed);
    } else if (nb::isinstance<nb::list>(values) || nb::isinstance<nb::tuple>(values)) {
      convert_in_order(values, feed);
    } else if (nb::hasattr(values, "keys")) {
      convert_by_name(nb::handle(&PyDict_Type)(values), feed);
    } else {
      fail(ErrorCode::InvalidArgument, "expected the inputs as a dict by name or a list in order, but got a {}",
           nb::inst_name(values).c_str());
    }
    return feed;
  }

  RunOptions select(nb::handle names, const RunControl* control) const {
    RunOptions options;
    if (control != nullptr) {
      options.terminate = control->terminate;
      options.only_named_outputs = control->only_named_outputs;
    }
    if (names.is_none() || (nb::isinstance<nb::list>(names) && output_names_.equal(names))) return options;
    constexpr auto kExpected = "expected the output names as a list of str, or None for all, but got a {}";
    if (nb::isinstance<nb::str>(names) || !nb::isinstance<nb::iterable>(names)) {
      fail(ErrorCode::InvalidArgument, kExpected, nb::inst_name(names).c_str());
    }
    for (const nb::handle name : names) {
      if (!nb::isinstance<nb::str>(name)) fail(ErrorCode::InvalidArgument, kExpected, nb::inst_name(name).c_str());
      options.outputs.push_back(from_str(name));
    }
    return options;
  }

  /// As in ONNX Runtime, a run on OrtValues gives NumPy arrays wherever those values lie.
  RunOptions placed(RunOptions options, const Feed& feed) const {
    if (feed.has_wrapped_device_tensor && !feed.has_bare_device_tensor && options.output_buffers.empty()) {
      const size_t count = options.outputs.empty() ? info_.outputs.size() : options.outputs.size();
      options.output_buffers.resize(count, {.location = Location()});
    }
    return options;
  }

  /// The memory of a writable buffer, which lives as long as this graph, since a run in flight may still use it.
  template <typename Member>
  void lend(Member member, nb::handle buffer) {
    const nb::object view = nb::steal(PyMemoryView_FromObject(buffer.ptr()));
    Py_buffer memory;
    if (!view.is_valid() || PyObject_GetBuffer(view.ptr(), &memory, PyBUF_WRITABLE | PyBUF_ANY_CONTIGUOUS) != 0) {
      PyErr_Clear();
      fail(ErrorCode::InvalidArgument, "expected a writable, contiguous buffer, which this {} is not",
           nb::inst_name(buffer).c_str());
    }
    const std::span bytes(static_cast<std::byte*>(memory.buf), static_cast<size_t>(memory.len));
    PyBuffer_Release(&memory);  // The view still holds it.
    call(member, bytes);
    lent_buffers_.push_back(view);
  }

  /// Calls `start` with the inputs and a callback for the core, which calls `callback(outputs, error)`.
  template <typename Start>
  void start_run(Feed feed, nb::object callback, Start start) const {
    feed.lenders.push_back(nb::find(this));
    const auto pending = std::make_shared<PendingRun>(std::move(callback), std::move(feed.lenders));
    start(Inputs(std::move(feed.values)),
          RunCallback(
              [pending](const Outputs& outputs, const std::exception_ptr& error) { pending->finish(outputs, error); }));
  }

 private:
  struct Input {
    ValueInfo declared;
    nb::str name;
    bool required;
  };

  static void append(const ValueInfo& input, nb::handle given, Feed& feed) {
    const nb::object value = given.is_valid() ? without_wrapper(given) : nb::none();
    if (value.is_none()) {
      feed.values.emplace_back();
    } else if (input.map_key != DType::Undefined) {
      feed.values.push_back(copy_maps(value, input));
    } else if (input.sequence) {
      feed.values.emplace_back(borrow_sequence(value, input.dtype, input.name, feed.lenders));
    } else {
      const Datum& tensor = feed.values.emplace_back(borrow_tensor(value, input.dtype, input.name, feed.lenders));
      if (std::get<Tensor>(tensor).placement() == Placement::Host) return;
      (value.is(given) ? feed.has_bare_device_tensor : feed.has_wrapped_device_tensor) = true;
      feed.lenders.push_back(value);
    }
  }

  void convert_in_order(nb::handle values, Feed& feed) const {
    for (const nb::handle value : values) {
      const size_t index = feed.values.size();
      append(index < inputs_.size() ? inputs_[index].declared : ValueInfo(), value, feed);
    }
  }

  void convert_by_name(nb::handle values, Feed& feed) const {
    Py_ssize_t found = 0;
    for (const Input& input : inputs_) {
      const nb::object value = nb::borrow(PyDict_GetItemWithError(values.ptr(), input.name.ptr()));
      if (value.is_valid()) {
        ++found;
      } else if (PyErr_Occurred() != nullptr) {
        throw nb::python_error();
      } else if (input.required) {
        refuse_names(values);
      }
      append(input.declared, value, feed);
    }
    if (found < PyDict_Size(values.ptr()) && !unknown_names(values).empty()) refuse_names(values);
  }

  /// Libraries pass None for what only some models take, so such an entry does not count.
  std::vector<nb::handle> unknown_names(nb::handle values) const {
    std::vector<nb::handle> unknown;
    for (const auto entry : nb::borrow<nb::dict>(values)) {
      const auto has_name = [&](const Input& input) { return input.name.equal(entry.first); };
      if (!entry.second.is_none() && std::ranges::none_of(inputs_, has_name)) unknown.push_back(entry.first);
    }
    return unknown;
  }

  [[noreturn]] void refuse_names(nb::handle values) const {
    const auto quoted = [](nb::handle name) { return from_str(nb::repr(name)); };
    std::vector<std::string> expected;
    std::vector<std::string> faults;
    for (const Input& input : inputs_) {
      if (expected.size() < info_.inputs.size()) expected.push_back(quoted(input.name));
      if (input.required && PyDict_GetItem(values.ptr(), input.name.ptr()) == nullptr) {
        faults.push_back(format("{} is missing", quoted(input.name)));
      }
    }
    for (const nb::handle key : unknown_names(values)) faults.push_back(format("{} is not one of them", quoted(key)));
    fail(ErrorCode::InvalidArgument, "the model's inputs are [{}], but in the feed {}", join(expected),
         join(faults, " and "));
  }

  Lenders lent_buffers_;  // Before the session, to go after it.
  std::shared_ptr<Session> session_;
  uint32_t id_;
  GraphInfo info_;
  std::vector<Input> inputs_;
  nb::list output_names_;
};

nb::list run(const SessionGraph& graph, nb::handle names, nb::handle values, const RunControl* control) {
  const Feed feed = graph.convert(values);
  return to_outputs(graph.call(&Session::run, feed.values, graph.placed(graph.select(names, control), feed)));
}

/// The usual call, which is quicker to dispatch without the arguments that may be None.
nb::list run_for_all(const SessionGraph& graph, nb::handle values) {
  static Feed spare;  // Empty lists that keep their memory from call to call. The GIL guards them.
  Feed feed = graph.convert(values, std::exchange(spare, {}));
  nb::list outputs = to_outputs(graph.call(&Session::run, feed.values, graph.placed({}, feed)));
  feed.values.clear();
  feed.lenders.clear();
  spare = {std::move(feed.values), std::move(feed.lenders)};
  return outputs;
}

/// `buffers` has (array, device) for the first outputs. With a device's name, an output that has no array or does not
/// fit it gets new memory there. An output that is in its array is that object.
nb::list run_with_buffers(const SessionGraph& graph, nb::handle values, RunOptions options, const nb::tuple& buffers) {
  for (const nb::handle entry : buffers) {
    OutputBuffer& buffer = options.output_buffers.emplace_back();
    const nb::object array = entry[0];
    const nb::object device = entry[1];
    if (!array.is_none()) buffer.tensor = borrow_buffer(array);
    if (!device.is_none()) buffer.location = jit::parse_device(from_str(device));
    buffer.is_optional = !device.is_none();
  }
  const Feed feed = graph.convert(values);
  options = graph.placed(std::move(options), feed);
  const Outputs outputs = graph.call(&Session::run, feed.values, options);
  nb::list results;
  for (size_t k = 0; k < outputs.size(); ++k) {
    const auto* made = std::get_if<Tensor>(&outputs[k]);
    const Tensor* buffer = k < buffers.size() ? &options.output_buffers[k].tensor : nullptr;
    const bool is_buffer = made != nullptr && buffer != nullptr && made->data() == buffer->data() &&
                           made->dtype() == buffer->dtype() && made->shape() == buffer->shape();
    results.append(is_buffer ? nb::object(buffers[k][0]) : to_python(outputs[k]));
  }
  return results;
}

nb::list run_into(const SessionGraph& graph, nb::handle names, nb::handle values, const RunControl* control,
                  const nb::tuple& buffers) {
  return run_with_buffers(graph, values, graph.select(names, control), buffers);
}

nb::tuple profile(const SessionGraph& graph, nb::handle names, nb::handle values, const RunControl* control,
                  const nb::tuple& buffers) {
  std::vector<StepProfile> steps;
  RunOptions options = graph.select(names, control);
  options.profile = &steps;
  const nb::list outputs = run_with_buffers(graph, values, std::move(options), buffers);
  return nb::make_tuple(outputs,
                        to_list(steps, [](const StepProfile& step) { return nb::cast(step, nb::rv_policy::copy); }));
}

nb::list run_reference(const SessionGraph& graph, nb::handle values) {
  return to_outputs(graph.call(&Session::internal_run_reference, graph.convert(values).values));
}

nb::list run_graph(const SessionGraph& graph, nb::handle values) {
  Feed feed = graph.convert(values);
  return to_outputs(graph.call(&Session::run_graph, Inputs(std::move(feed.values))));
}

void run_async(const SessionGraph& graph, nb::handle names, nb::handle values, const RunControl* control,
               nb::object callback) {
  Feed feed = graph.convert(values);
  RunOptions options = graph.placed(graph.select(names, control), feed);
  graph.start_run(std::move(feed), std::move(callback), [&](Inputs inputs, RunCallback finish) {
    graph.call(&Session::run_async, std::move(inputs), std::move(finish), std::move(options));
  });
}

void run_graph_async(const SessionGraph& graph, nb::handle values, nb::object callback) {
  graph.start_run(graph.convert(values), std::move(callback), [&](Inputs inputs, RunCallback finish) {
    graph.call(&Session::run_graph_async, std::move(inputs), std::move(finish));
  });
}

void run_graph_on_stream(const SessionGraph& graph, const Stream& stream, nb::handle values, nb::object callback) {
  graph.start_run(graph.convert(values), std::move(callback), [&](Inputs inputs, RunCallback finish) {
    graph.call(&Session::run_graph_with_stream_async, stream, std::move(inputs), std::move(finish));
  });
}

void compile(const SessionGraph& graph, nb::handle values) {
  using FromHints = void (Session::*)(uint32_t);
  using FromInputs = void (Session::*)(uint32_t, const Inputs&);
  if (values.is_none()) return graph.call(FromHints{&Session::compile_graph});
  Feed feed = graph.convert(values);
  graph.call(FromInputs{&Session::compile_graph}, Inputs(std::move(feed.values)));
}

nb::list nodes(const SessionGraph& graph) {
  return to_list(graph.call(&Session::graph_nodes), [](const NodeInfo& node) { return to_dict(node); });
}

}  // namespace

void bind_session(nb::module_& module) {
  const auto any = nb::arg().none();

  module.def("available_devices", [] { return to_list(without_gil(Session::available_devices), to_str); });
  nb::module_::import_("atexit").attr("register")(nb::cpp_function(PendingRun::wait_for_all));
  pthread_atfork(nullptr, nullptr, PendingRun::forget_all);

  nb::class_<Stream>(module, "Stream", "A queue of runs, which finish in the order that they were added.")
      .def(
          "synchronize", [](const Stream& stream) { without_gil([&] { stream.synchronize(); }); },
          "Waits for the runs added so far. Their errors go to their futures.");

  nb::class_<RunControl>(module, "RunControl")
      .def(nb::init<>())
      .def_prop_rw(
          "terminate", [](const RunControl& control) { return control.terminate->load(); },
          [](RunControl& control, bool is_set) { *control.terminate = is_set; })
      .def_rw("only_execute_path_to_fetches", &RunControl::only_named_outputs);

  nb::class_<SharedSession>(module, "Session")
      .def(nb::init<const nb::dict&, const nb::str&>())
      .def("create_stream",
           [](const SharedSession& shared) { return without_gil([&] { return shared.session->create_stream(); }); });

  nb::class_<SessionGraph>(module, "Graph")
      .def(nb::init<const SharedSession&, uint32_t, nb::handle, const nb::dict&, const nb::dict&>())
      .def("run", run, any, any, any)
      .def("run_for_all", run_for_all)
      .def("run_into", run_into, any, any, any, nb::arg())
      .def("profile", profile, any, any, any, nb::arg() = nb::tuple())
      .def("run_reference", run_reference, any)
      .def("run_async", run_async, any, any, any, nb::arg())
      .def("run_graph", run_graph, any)
      .def("run_graph_async", run_graph_async, any, nb::arg())
      .def("run_graph_on_stream", run_graph_on_stream, nb::arg(), any, nb::arg())
      .def("compile", compile, any)
      .def("load", [](const SessionGraph& graph) { graph.call(&Session::load_graph); })
      .def("remove", [](const SessionGraph& graph) { graph.call(&Session::remove_graph); })
      .def("get_mode",
           [](const SessionGraph& graph) { return static_cast<int>(graph.call(&Session::get_run_graph_mode)); })
      .def("set_mode", [](const SessionGraph& graph,
                          uint8_t mode) { graph.call(&Session::set_run_graph_mode, RunGraphMode{mode}); })
      .def(
          "set_const_memory",
          [](SessionGraph& graph, nb::handle buffer) { graph.lend(&Session::set_graph_const_memory_base, buffer); },
          any)
      .def(
          "set_feature_memory",
          [](SessionGraph& graph, nb::handle buffer) {
            graph.lend(&Session::update_graph_feature_memory_base, buffer);
          },
          any)
      .def("info", [](const SessionGraph& graph) { return to_dict(graph.info()); })
      .def("nodes", nodes)
      .def("summary", [](const SessionGraph& graph) { return to_dict(graph.call(&Session::summary)); });
}

}  // namespace symfuse::python
