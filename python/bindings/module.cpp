#include <unistd.h>

#include <array>
#include <new>
#include <string>

#include "base/error_stage.h"
#include "bindings.h"
#include "operators/registry.h"

namespace symfuse::python {
namespace {

nb::dict& hooks() {
  static auto* const table = new nb::dict;  // Never destroyed, since the interpreter is gone by then.
  return *table;
}

const char* stage_name(const Error& error) {
  constexpr std::array kNames = {"finding", "decoding", "checking", "running"};
  const auto* staged = dynamic_cast<const StagedError*>(&error);
  return staged == nullptr ? "" : kNames.at(static_cast<size_t>(staged->stage()));
}

void set_error(const Error& error) {
  if (PyErr_Occurred() != nullptr) return;  // What a signal's handler raised is why the run failed.
  try {
    issue_warnings();
  } catch (const nb::python_error&) {
    // A warning may explain the failure, but must not replace it.
  }
  const nb::object exception = to_exception(error);
  PyErr_SetObject(exception.type().ptr(), exception.ptr());
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    set_error(error);
  } catch (const std::bad_alloc&) {
    set_error(Error(ErrorCode::OutOfMemory, "out of memory"));
  }
}

/// The domain, name, value inputs and most inputs of each operator, and the first and last opset of its attributes.
nb::list list_operators() {
  nb::list operators;
  for (const ops::Operator& entry : ops::all_operators()) {
    nb::list inputs;
    for (const int input : entry.value_inputs) inputs.append(input);
    nb::dict attributes;
    for (const auto& [name, first, last] : entry.attributes) attributes[to_str(name)] = nb::make_tuple(first, last);
    operators.append(
        nb::make_tuple(to_str(entry.domain()), to_str(entry.op_type()), inputs, entry.most_inputs, attributes));
  }
  return operators;
}

}  // namespace

ReleasedGil::~ReleasedGil() {
  try {
    PyEval_RestoreThread(thread_);
  } catch (...) {
    // Python before 3.14 ends the thread by unwinding it, which would abort the process.
    while (true) pause();
  }
}

nb::object hook(const char* name) { return hooks()[name]; }

nb::str to_str(std::string_view text) {
  return nb::borrow<nb::str>(checked(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "surrogateescape")));
}

std::string from_str(nb::handle text) {
  const auto bytes = nb::borrow<nb::bytes>(checked(PyUnicode_AsEncodedString(text.ptr(), "utf-8", "surrogateescape")));
  return {bytes.c_str(), bytes.size()};
}

std::map<std::string, std::string> to_options(const nb::dict& entries) {
  std::map<std::string, std::string> options;
  for (const auto& [key, value] : entries) options[from_str(key)] = from_str(value);
  return options;
}

nb::object to_exception(const Error& error) {
  const std::string_view text = error.what();
  const nb::object message = checked(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "backslashreplace"));
  return hook("error")(to_string(error.code()), message, stage_name(error));
}

}  // namespace symfuse::python

NB_MODULE(_native, module) {
  using namespace symfuse::python;
  nb::set_leak_warnings(false);  // Sessions that are alive at exit are no fault.
  nb::register_exception_translator(translate);
  module.attr("version") = SYMFUSE_VERSION;
  module.def("set_hooks", [](const nb::kwargs& given) { hooks().update(given); });
  module.def("operators", list_operators);
  bind_arrays(module);
  bind_devices(module);
  bind_graph_info(module);
  bind_log(module);
  bind_loop_graph(module);
  bind_loop_kernel(module);
  bind_process(module);
  bind_session(module);
  bind_tools(module);
}
