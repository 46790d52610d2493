#include "model_source.h"

namespace symfuse::python {
namespace {

template <typename Value, typename Convert>
void fill(std::map<std::string, Value>& entries, const nb::dict& given, const char* member, const Convert& convert) {
  if (!given.contains(member)) return;
  for (const auto& [key, value] : nb::cast<nb::dict>(given[member])) {
    const std::string name = from_str(key);
    entries.emplace(name, convert(name, value));
  }
}

}  // namespace

ModelSource to_model_source(nb::handle model, const nb::dict& given, Lenders& lenders) {
  ModelSource source;
  if (nb::isinstance<nb::bytes>(model)) {
    source.bytes.emplace(PyBytes_AsString(model.ptr()), PyBytes_Size(model.ptr()));
  } else {
    source.path = from_str(model);
  }
  const auto tensor = [&](const std::string& name, nb::handle array) {
    return borrow_tensor(array, DType::Undefined, name, lenders);
  };
  const auto bytes = [&](const std::string& name, nb::handle array) {
    const Tensor contents = tensor(name, array);
    return std::string_view(static_cast<const char*>(contents.data()), contents.byte_size());
  };
  const auto size = [](const std::string& /*name*/, nb::handle number) { return nb::cast<int64_t>(number); };
  fill(source.initializers, given, "initializers", tensor);
  fill(source.external_initializers, given, "external_initializers", tensor);
  fill(source.external_files, given, "external_files", bytes);
  fill(source.sizes_by_name, given, "sizes_by_name", size);
  fill(source.sizes_by_denotation, given, "sizes_by_denotation", size);
  return source;
}

}  // namespace symfuse::python
