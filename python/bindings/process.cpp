// What belongs to the whole process: signals, forks and the random seed.
#include "bindings.h"
#include "session/fork_gate.h"
#include "session/run_checkpoint.h"
#include "symfuse/session.h"

namespace symfuse::python {
namespace {

/// Leaves what a handler raised, such as KeyboardInterrupt, as the thread's error.
bool handle_signals() {
  const nb::gil_scoped_acquire acquired;
  return PyErr_CheckSignals() != 0;
}

void wait_before_fork() {
  const ReleasedGil released;
  prepare_for_fork();
}

}  // namespace

void bind_process(nb::module_& module) {
  set_interrupt_check(handle_signals);
  nb::module_::import_("os").attr("register_at_fork")(nb::arg("before") = nb::cpp_function(wait_before_fork));
  module.def("set_random_seed", set_random_seed);
}

}  // namespace symfuse::python
