#pragma once

#include <nanobind/ndarray.h>

#include <string_view>
#include <vector>

#include "dlpack.h"
#include "symfuse/graph_info.h"
#include "symfuse/tensor.h"

namespace symfuse::python {

/// The Python objects whose memory some tensors borrow. Destroy it with the GIL held.
using Lenders = std::vector<nb::object>;

/// What an OrtValue holds; any other value as it is.
nb::object without_wrapper(nb::handle value);

/// A tensor over a NumPy array, a DLPack object or nested lists, which copies only what is not dense and aligned.
/// Lists and Python numbers take the type `expected`, if it is defined; arrays keep their own, for the caller to check.
/// `name` is the input's, for errors.
Tensor borrow_tensor(nb::handle value, DType expected, std::string_view name, Lenders& lenders);

/// The very memory of a writable, contiguous NumPy array of numbers or of a DeviceArray, which the caller keeps alive.
Tensor borrow_buffer(nb::handle value);

/// A list of tensors, each as in `borrow_tensor`.
Sequence borrow_sequence(nb::handle value, DType expected, std::string_view name, Lenders& lenders);

/// A dict, or a list of dicts if the input is a sequence, as a copy.
Datum copy_maps(nb::handle value, const ValueInfo& input);
/// A dict, or a list of dicts, of a value that holds maps.
nb::object to_dicts(const Datum& maps);

nb::object numpy_dtype(DType dtype);
nb::dlpack::dtype dlpack_type(DType dtype);

/// `lender` keeps memory alive that the tensor only borrows.
nb::object to_device_array(const Tensor& tensor, nb::object lender = {}, bool is_writable = true);
/// Null unless the value is a DeviceArray.
const Tensor* device_tensor(nb::handle value);

/// A writable NumPy array, or a DeviceArray, that shares the tensor's elements and keeps them alive.
nb::object to_array(const Tensor& tensor);

/// An array, a list of arrays, a dict, a list of dicts, or None.
nb::object to_python(const Datum& datum);
/// For a value that nothing else refers to. A small one is copied, which is quicker than to lend it.
nb::object to_result(const Datum& datum);

}  // namespace symfuse::python
