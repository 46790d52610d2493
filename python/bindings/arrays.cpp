#include "arrays.h"

#include <nanobind/ndarray.h>
#define NPY_NO_DEPRECATED_API NPY_1_22_API_VERSION
#include <numpy/arrayobject.h>

#include <algorithm>
#include <array>
#include <functional>
#include <string>

#include "base/dtype.h"
#include "base/error.h"
#include "symfuse/map.h"

namespace symfuse::python {
namespace {

static_assert(std::is_same_v<npy_intp, int64_t>);

using DlpackCode = nb::dlpack::dtype_code;
constexpr int kInMlDtypes = -1;

struct ElementType {
  DType dtype;
  int numpy_number;
  DlpackCode dlpack_code;
};

// The most common come first. Types that are not listed are found in ml_dtypes by name.
constexpr std::array<ElementType, 20> kElementTypes = {{
    {DType::Float32, NPY_FLOAT32, DlpackCode::Float},
    {DType::Int64, NPY_INT64, DlpackCode::Int},
    {DType::Int32, NPY_INT32, DlpackCode::Int},
    {DType::Bool, NPY_BOOL, DlpackCode::Bool},
    {DType::Float16, NPY_FLOAT16, DlpackCode::Float},
    {DType::Float64, NPY_FLOAT64, DlpackCode::Float},
    {DType::UInt8, NPY_UINT8, DlpackCode::UInt},
    {DType::Int8, NPY_INT8, DlpackCode::Int},
    {DType::UInt16, NPY_UINT16, DlpackCode::UInt},
    {DType::Int16, NPY_INT16, DlpackCode::Int},
    {DType::UInt32, NPY_UINT32, DlpackCode::UInt},
    {DType::UInt64, NPY_UINT64, DlpackCode::UInt},
    {DType::Complex64, NPY_COMPLEX64, DlpackCode::Complex},
    {DType::Complex128, NPY_COMPLEX128, DlpackCode::Complex},
    {DType::BFloat16, kInMlDtypes, DlpackCode::Bfloat},
    {DType::Float8E4M3FN, kInMlDtypes, DlpackCode::Float8_E4M3FN},
    {DType::Float8E4M3FNUZ, kInMlDtypes, DlpackCode::Float8_E4M3FNUZ},
    {DType::Float8E5M2, kInMlDtypes, DlpackCode::Float8_E5M2},
    {DType::Float8E5M2FNUZ, kInMlDtypes, DlpackCode::Float8_E5M2FNUZ},
    {DType::Float8E8M0, kInMlDtypes, DlpackCode::Float8_E8M0FNU},
}};

PyArrayObject* as_array(nb::handle object) { return reinterpret_cast<PyArrayObject*>(object.ptr()); }

/// An array over `data`, or over new memory where that is null. Null `strides` mean row-major.
nb::object make_array(DType dtype, std::span<const int64_t> shape, const int64_t* strides, void* data) {
  if (shape.size() > NPY_MAXDIMS) fail(ErrorCode::Unsupported, "NumPy has no arrays of rank {}", shape.size());
  auto* description = reinterpret_cast<PyArray_Descr*>(numpy_dtype(dtype).release().ptr());
  return checked(PyArray_NewFromDescr(&PyArray_Type, description, static_cast<int>(shape.size()), shape.data(), strides,
                                      data, data != nullptr ? NPY_ARRAY_WRITEABLE : 0, nullptr));
}

DType element_type(nb::handle array, std::string_view name) {
  const int number = PyArray_TYPE(as_array(array));
  const auto* known = std::ranges::find(kElementTypes, number, &ElementType::numpy_number);
  if (known != kElementTypes.end()) return known->dtype;
  if (number == NPY_OBJECT || number == NPY_STRING || number == NPY_UNICODE || number == NPY_VSTRING) {
    return DType::String;
  }
  const std::string type_name = from_str(array.attr("dtype").attr("name"));
  if (const auto dtype = dtype_from_name(type_name)) return *dtype;
  fail(ErrorCode::InvalidArgument, "input '{}' has the element type {}, which ONNX lacks", name, type_name);
}

Tensor copy_strings(nb::handle array, std::vector<int64_t> shape) {
  Tensor tensor(DType::String, std::move(shape));
  const nb::object items = hook("flat_items")(array);
  std::string* element = tensor.elements<std::string>().data();
  for (const nb::handle item : items) {
    if (nb::isinstance<nb::bytes>(item)) {
      element++->assign(PyBytes_AsString(item.ptr()), PyBytes_Size(item.ptr()));
    } else {
      // As in ONNX Runtime, any object becomes its text: pandas marks a missing string with NaN.
      *element++ = from_str(nb::isinstance<nb::str>(item) ? nb::borrow(item) : checked(PyObject_Str(item.ptr())));
    }
  }
  return tensor;
}

Tensor borrow_array(nb::object array, std::string_view name, Lenders& lenders) {
  const DType dtype = element_type(array, name);
  const npy_intp* sizes = PyArray_DIMS(as_array(array));
  std::vector<int64_t> shape(sizes, sizes + PyArray_NDIM(as_array(array)));
  if (dtype == DType::String) return copy_strings(array, std::move(shape));
  if (!PyArray_ISCARRAY_RO(as_array(array))) {
    auto* native = reinterpret_cast<PyArray_Descr*>(numpy_dtype(dtype).release().ptr());
    array = checked(PyArray_FromArray(as_array(array), native, NPY_ARRAY_CARRAY_RO));
  }
  void* data = PyArray_DATA(as_array(array));
  lenders.push_back(std::move(array));
  return {dtype, std::move(shape), data, nullptr};
}

DType element_type(const DlpackArray& array, std::string_view name) {
  const nb::dlpack::dtype type = array.dtype();
  for (const ElementType& known : kElementTypes) {
    if (type.lanes == 1 && type.code == static_cast<uint8_t>(known.dlpack_code) &&
        type.bits == info(known.dtype).bits) {
      return known.dtype;
    }
  }
  fail(ErrorCode::InvalidArgument, "input '{}' has the DLPack type code {} with {} bits, which ONNX lacks", name,
       int{type.code}, int{type.bits});
}

nb::capsule lender_of(DlpackArray array) {
  return {new DlpackArray(std::move(array)), [](void* held) noexcept { delete static_cast<DlpackArray*>(held); }};
}

Tensor borrow_from_device(DlpackArray array, std::string_view name, Lenders& lenders) {
  const bool is_cuda = array.device_type() == kDlpackCuda;
  bool is_dense = is_cuda || array.byte_offset() == 0;
  int64_t stride = 1;
  for (size_t k = array.ndim(); k-- > 0 && array.size() > 0; stride *= array.shape_ptr()[k]) {
    is_dense = is_dense && (array.shape(k) == 1 || array.stride(k) == stride);
  }
  if (!is_dense) fail(ErrorCode::InvalidArgument, "input '{}' is on a device, so it must be contiguous", name);
  Tensor tensor(element_type(array, name), {array.shape_ptr(), array.shape_ptr() + array.ndim()},
                const_cast<void*>(array.data()), nullptr,
                {is_cuda ? Placement::Cuda : Placement::OpenCL, array.device_id()});
  lenders.push_back(lender_of(std::move(array)));
  return tensor;
}

/// `array` is what `value` gave.
Tensor borrow_dlpack(DlpackArray array, nb::handle value, std::string_view name, Lenders& lenders) {
  if (!array.is_valid()) {
    fail(ErrorCode::InvalidArgument, "input '{}' is a {} that could not be read through DLPack", name,
         nb::inst_name(value).c_str());
  }
  if (array.device_type() == kDlpackCuda || array.device_type() == kDlpackOpenCl) {
    return borrow_from_device(std::move(array), name, lenders);
  }
  if (array.device_type() != nb::device::cpu::value && array.device_type() != nb::device::cuda_host::value) {
    fail(ErrorCode::InvalidArgument, "input '{}' is on DLPack device type {}; copy it to the CPU first", name,
         array.device_type());
  }
  const DType dtype = element_type(array, name);
  std::vector<int64_t> strides(array.stride_ptr(), array.stride_ptr() + array.ndim());
  for (int64_t& stride : strides) stride *= static_cast<int64_t>(element_size(dtype));
  nb::object view = make_array(dtype, {array.shape_ptr(), array.ndim()}, array.size() > 0 ? strides.data() : nullptr,
                               const_cast<void*>(array.data()));
  lenders.push_back(lender_of(std::move(array)));
  return borrow_array(std::move(view), name, lenders);
}

nb::object to_string_array(const Tensor& tensor) {
  nb::object array = make_array(DType::String, tensor.shape(), nullptr, nullptr);
  auto** slot = static_cast<PyObject**>(PyArray_DATA(as_array(array)));
  for (const std::string& element : tensor.elements<std::string>()) {
    Py_XDECREF(std::exchange(*slot++, to_str(element).release().ptr()));
  }
  return array;
}

}  // namespace

nb::object numpy_dtype(DType dtype) {
  const auto* known = std::ranges::find(kElementTypes, dtype, &ElementType::dtype);
  if (known == kElementTypes.end() || known->numpy_number == kInMlDtypes) {
    return hook("numpy_dtype")(to_str(to_string(dtype)));
  }
  return checked(reinterpret_cast<PyObject*>(PyArray_DescrFromType(known->numpy_number)));
}

nb::object without_wrapper(nb::handle value) {
  static const nb::handle wrapper = hook("OrtValue");
  const bool is_wrapped = !PyArray_Check(value.ptr()) && nb::isinstance(value, wrapper);
  return is_wrapped ? nb::getattr(value, "_value") : nb::borrow(value);
}

Tensor borrow_tensor(nb::handle value, DType expected, std::string_view name, Lenders& lenders) {
  if (PyArray_Check(value.ptr())) return borrow_array(nb::borrow(value), name, lenders);
  if (const Tensor* tensor = device_tensor(value)) return *tensor;
  if (nb::hasattr(value, "__dlpack__")) return borrow_dlpack(import_dlpack(value), value, name, lenders);
  return borrow_array(hook("coerce")(value, to_str(to_string(expected)), to_str(name)), name, lenders);
}

Tensor borrow_buffer(nb::handle value) {
  if (const Tensor* tensor = device_tensor(value)) return *tensor;
  PyArrayObject* array = PyArray_Check(value.ptr()) ? as_array(value) : nullptr;
  if (array == nullptr || !PyArray_IS_C_CONTIGUOUS(array) || !PyArray_ISWRITEABLE(array) ||
      !PyArray_ISNOTSWAPPED(array) || element_type(value, "buffer") == DType::String) {
    fail(ErrorCode::InvalidArgument, "an output's buffer must be a contiguous array of numbers that is not read-only");
  }
  const npy_intp* sizes = PyArray_DIMS(array);
  return {element_type(value, "buffer"), {sizes, sizes + PyArray_NDIM(array)}, PyArray_DATA(array), nullptr};
}

Sequence borrow_sequence(nb::handle value, DType expected, std::string_view name, Lenders& lenders) {
  if (!nb::isinstance<nb::list>(value) && !nb::isinstance<nb::tuple>(value)) {
    fail(ErrorCode::InvalidArgument, "input '{}' is a sequence, so expected a list of arrays, but got a {}", name,
         nb::inst_name(value).c_str());
  }
  Sequence sequence;
  for (const nb::handle item : value) sequence.push_back(borrow_tensor(without_wrapper(item), expected, name, lenders));
  return sequence;
}

nb::dlpack::dtype dlpack_type(DType dtype) {
  const auto* known = std::ranges::find(kElementTypes, dtype, &ElementType::dtype);
  if (known == kElementTypes.end())
    fail(ErrorCode::Unsupported, "{} cannot be passed through DLPack", to_string(dtype));
  return {static_cast<uint8_t>(known->dlpack_code), static_cast<uint8_t>(info(dtype).bits), 1};
}

nb::object to_array(const Tensor& tensor) {
  if (tensor.placement() != Placement::Host) return to_device_array(tensor);
  if (tensor.dtype() == DType::String) return to_string_array(tensor);
  if (tensor.element_count() == 0) return make_array(tensor.dtype(), tensor.shape(), nullptr, nullptr);
  if (!tensor.owner()) return to_array(tensor.owned());
  using Owner = std::shared_ptr<const void>;
  nb::object array = make_array(tensor.dtype(), tensor.shape(), nullptr, tensor.data());
  nb::capsule base(new Owner(tensor.owner()), [](void* owner) noexcept { delete static_cast<Owner*>(owner); });
  if (PyArray_SetBaseObject(as_array(array), base.release().ptr()) != 0) throw nb::python_error();
  return array;
}

nb::object to_python(const Datum& datum) {
  if (const auto* tensor = std::get_if<Tensor>(&datum)) return to_array(*tensor);
  const auto* sequence = std::get_if<Sequence>(&datum);
  if (sequence == nullptr) return nb::none();
  return holds_maps(datum) ? to_dicts(datum) : to_list(*sequence, to_array);
}

nb::object to_result(const Datum& datum) {
  constexpr size_t kMostCopied = 1024;
  const auto* tensor = std::get_if<Tensor>(&datum);
  if (tensor == nullptr || tensor->placement() != Placement::Host || tensor->dtype() == DType::String)
    return to_python(datum);
  const size_t bytes = tensor->byte_size();
  if (bytes == 0 || bytes > kMostCopied) return to_array(*tensor);
  nb::object array = make_array(tensor->dtype(), tensor->shape(), nullptr, nullptr);
  std::memcpy(PyArray_DATA(as_array(array)), tensor->data(), bytes);
  return array;
}

void bind_arrays(nb::module_& module) {
  if (PyArray_ImportNumPyAPI() != 0) throw nb::python_error();

  nb::list types;
  for (int number = 1; const auto dtype = dtype_from_onnx(number); ++number) {
    types.append(nb::make_tuple(number, to_str(info(*dtype).name), to_str(info(*dtype).onnx_name)));
  }
  module.attr("element_types") = types;

  module.def("lend_dlpack", [](nb::handle value) {
    const Tensor tensor = borrow_buffer(value);
    const std::vector<size_t> shape(tensor.shape().begin(), tensor.shape().end());
    return nb::ndarray<nb::array_api>(tensor.data(), shape.size(), shape.data(), value, nullptr,
                                      dlpack_type(tensor.dtype()), nb::device::cpu::value)
        .cast();
  });

  module.def("view_dlpack", [](nb::handle value) {
    Lenders lenders;
    nb::ndarray<> writable;
    const bool is_writable = nb::try_cast(value, writable, false);
    // On CUDA only the longer way waits for the producer's stream, which a bare capsule does not have.
    const bool has_stream = is_writable && writable.device_type() == kDlpackCuda && nb::hasattr(value, "__dlpack__");
    DlpackArray imported = is_writable && !has_stream ? DlpackArray(writable) : import_dlpack(value);
    const void* original = imported.is_valid() ? imported.data() : nullptr;
    const Tensor tensor = borrow_dlpack(std::move(imported), value, "value", lenders);
    if (tensor.placement() != Placement::Host) return to_device_array(tensor, lenders.back(), is_writable);
    nb::object array = make_array(tensor.dtype(), tensor.shape(), nullptr, tensor.data());
    // What is written to a copy would be lost.
    const bool is_copy = tensor.element_count() > 0 && tensor.data() != original;
    if (!is_writable || is_copy) PyArray_CLEARFLAGS(as_array(array), NPY_ARRAY_WRITEABLE);
    nb::list base = to_list(lenders, std::identity());
    if (PyArray_SetBaseObject(as_array(array), base.release().ptr()) != 0) throw nb::python_error();
    return array;
  });
}

}  // namespace symfuse::python
