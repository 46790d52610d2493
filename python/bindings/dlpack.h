#pragma once

#include <nanobind/ndarray.h>

#include "bindings.h"

namespace symfuse::python {

using DlpackArray = nb::ndarray<nb::ro>;
constexpr int kDlpackCuda = 2;
constexpr int kDlpackOpenCl = 4;
constexpr intptr_t kLegacyStream = 1;

/// Invalid if the value cannot be read. On CUDA, the work that makes the tensor comes before anything that is later
/// given to the legacy default stream.
DlpackArray import_dlpack(nb::handle value);

}  // namespace symfuse::python
