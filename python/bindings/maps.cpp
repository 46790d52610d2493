// Maps as dicts.
#include "arrays.h"
#include "base/dtype.h"
#include "base/error.h"
#include "base/map.h"
#include "base/scalar.h"

namespace symfuse::python {
namespace {

/// False if the object is not of a kind that the tensor holds.
bool store(nb::handle object, const Tensor& tensor, int64_t k) {
  const DType dtype = tensor.dtype();
  if (dtype == DType::String) {
    // As in ONNX Runtime, any object becomes its text.
    tensor.elements<std::string>()[k] = from_str(checked(PyObject_Str(object.ptr())));
    return true;
  }
  const Scalar value = is_float(dtype) ? scalar_from_double(PyFloat_AsDouble(object.ptr()), dtype)
                                       : convert(PyLong_AsLongLong(object.ptr()), DType::Int64, dtype);
  store_scalar(tensor.data(), k, dtype, value);
  const bool has_failed = PyErr_Occurred() != nullptr;
  PyErr_Clear();
  return !has_failed;
}

Map copy_map(nb::handle value, const ValueInfo& input) {
  if (!nb::isinstance<nb::dict>(value)) {
    fail(ErrorCode::InvalidArgument, "input '{}' needs a dict for each map, but got a {}", input.name,
         nb::inst_name(value).c_str());
  }
  if ((input.map_key != DType::Int64 && input.map_key != DType::String) || input.dtype == input.map_key ||
      (input.dtype != DType::String && !is_numeric(input.dtype))) {
    fail(ErrorCode::Unsupported, "input '{}' is a map from {} to {}, which no operator takes", input.name,
         to_string(input.map_key), to_string(input.dtype));
  }
  // A copy, since converting an object runs its code.
  const auto entries = nb::borrow<nb::list>(checked(PyDict_Items(value.ptr())));
  const auto count = static_cast<int64_t>(entries.size());
  Map map{Tensor(input.map_key, {count}), Tensor(input.dtype, {count})};
  int64_t k = 0;
  for (const nb::handle entry : entries) {
    if (!store(entry[0], map.keys, k) || !store(entry[1], map.values, k++)) {
      fail(ErrorCode::InvalidArgument, "input '{}' is a map from {} to {}, but has the entry {}", input.name,
           to_string(input.map_key), to_string(input.dtype), from_str(nb::repr(entry)));
    }
  }
  return map;
}

nb::object object_at(const Tensor& tensor, int64_t k) {
  const DType dtype = tensor.dtype();
  if (dtype == DType::String) return to_str(tensor.elements<std::string>()[k]);
  if (dtype == DType::Float32) return checked(PyFloat_FromDouble(tensor.elements<float>()[k]));
  const Scalar value = load_scalar(tensor.data(), k, dtype);
  return checked(is_float(dtype) ? PyFloat_FromDouble(float_value(value)) : PyLong_FromLongLong(value));
}

void append_dicts(const Tensor& values, const Tensor& keys, nb::list& dicts) {
  std::vector<nb::object> names;
  for (int64_t k = 0; k < keys.element_count(); ++k) names.push_back(object_at(keys, k));
  const int64_t rows = values.rank() == 1 ? 1 : values.shape()[0];
  for (int64_t row = 0, k = 0; row < rows; ++row) {
    const nb::dict dict;
    for (const nb::object& name : names) {
      if (PyDict_SetItem(dict.ptr(), name.ptr(), object_at(values, k++).ptr()) != 0) throw nb::python_error();
    }
    dicts.append(dict);
  }
}

}  // namespace

Datum copy_maps(nb::handle value, const ValueInfo& input) {
  if (!input.sequence) return from_map(copy_map(value, input));
  if (!nb::isinstance<nb::list>(value) && !nb::isinstance<nb::tuple>(value)) {
    fail(ErrorCode::InvalidArgument, "input '{}' is a sequence of maps, so expected a list of dicts, but got a {}",
         input.name, nb::inst_name(value).c_str());
  }
  std::vector<Map> maps;
  for (const nb::handle item : value) maps.push_back(copy_map(item, input));
  return from_maps(maps);
}

nb::object to_dicts(const Datum& maps) {
  const auto& parts = std::get<Sequence>(maps);
  nb::list dicts;
  for (size_t k = 0; k < parts.size(); k += 2) append_dicts(parts[k], parts[k + 1], dicts);
  return is_map(maps) ? nb::object(dicts[0]) : nb::object(dicts);
}

}  // namespace symfuse::python
