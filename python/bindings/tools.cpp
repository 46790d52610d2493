#include "arrays.h"
#include "base/mapped_file.h"
#include "base/options.h"
#include "codegen/disk_cache.h"
#include "graph/tensor_reader.h"

namespace symfuse::python {

void bind_tools(nb::module_& module) {
  module.def("cache_directory", [](const nb::dict& options) {
    const OptionMap given = to_options(options);
    return to_str(without_gil([&] { return resolve_options(given, {}); }).compile.cache_directory);
  });

  module.def("cache_contents", [](const nb::str& directory, bool clear) {
    const codegen::DiskCache cache(from_str(directory));
    const auto usage = without_gil([&] { return clear ? cache.clear() : cache.usage(); });
    return nb::make_tuple(usage.entries, usage.bytes);
  });

  module.def("read_tensor", [](const nb::str& path) {
    const SharedBytes file = map_file(from_str(path));
    const auto [name, tensor] = graph::TensorReader(file.owner, from_str(path)).read(file.bytes);
    return nb::make_tuple(to_str(name), to_array(Tensor::copy_of(tensor.view())));
  });
}

}  // namespace symfuse::python
