#pragma once

#include <nanobind/nanobind.h>

#include <map>
#include <string>
#include <string_view>
#include <type_traits>

#include "symfuse/error.h"

namespace symfuse::python {

namespace nb = nanobind;

/// Each adds one part of `symfuse._native`.
void bind_arrays(nb::module_& module);
void bind_devices(nb::module_& module);
void bind_graph_info(nb::module_& module);
void bind_log(nb::module_& module);
void bind_loop_graph(nb::module_& module);
void bind_loop_kernel(nb::module_& module);
void bind_process(nb::module_& module);
void bind_session(nb::module_& module);
void bind_tools(nb::module_& module);

/// One of the functions and classes that the package hands to `set_hooks` when it is imported.
nb::object hook(const char* name);

/// Takes the result of a call to Python's C API, or throws the error that it set.
inline nb::object checked(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

/// Names in a model need not be valid UTF-8; stray bytes survive the way to Python and back.
nb::str to_str(std::string_view text);
std::string from_str(nb::handle text);

std::map<std::string, std::string> to_options(const nb::dict& entries);

/// The `symfuse.Error` for a C++ one. Throwing an `Error` from a bound function raises this.
nb::object to_exception(const Error& error);

/// Passes what the core has warned of since the last call on to Python's `warnings`.
void issue_warnings();

/// Releases the GIL for its lifetime. A daemon thread that wants it back after the interpreter has ended stays here.
class ReleasedGil {
 public:
  ReleasedGil() : thread_(PyEval_SaveThread()) {}
  ~ReleasedGil();
  ReleasedGil(const ReleasedGil&) = delete;
  ReleasedGil& operator=(const ReleasedGil&) = delete;

 private:
  PyThreadState* thread_;
};

/// Calls into the core, which may wait for threads that need the GIL.
template <typename Function>
auto without_gil(Function function) {
  const auto call = [&] {
    const ReleasedGil released;
    return function();
  };
  if constexpr (std::is_void_v<std::invoke_result_t<Function>>) {
    call();
    issue_warnings();
  } else {
    auto result = call();
    issue_warnings();
    return result;
  }
}

template <typename Items, typename Convert>
nb::list to_list(const Items& items, Convert convert) {
  nb::list list;
  for (const auto& item : items) list.append(convert(item));
  return list;
}

}  // namespace symfuse::python
