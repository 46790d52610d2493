// Tensors on a GPU, and what Python needs to know of the devices.
#include <nanobind/ndarray.h>

#include "arrays.h"
#include "base/algorithm.h"
#include "base/error.h"
#include "codegen/gpu/dialect.h"
#include "codegen/gpu/kernel_source.h"
#include "jit/device.h"
#include "loop/verify.h"
#include "runtime/gpu/device.h"
#include "runtime/gpu/nvrtc.h"

namespace symfuse::python {
namespace {

namespace gpu = runtime::gpu;

struct DeviceArray {
  Tensor tensor;
};

int dlpack_device(const Tensor& tensor) { return tensor.placement() == Placement::Cuda ? kDlpackCuda : kDlpackOpenCl; }

void create(DeviceArray* self, nb::handle array, const nb::str& device) {
  Lenders lenders;
  const Tensor host = borrow_tensor(array, DType::Undefined, "array", lenders);
  const std::string name = from_str(device);
  hook("prepare_device")(device);
  new (self) DeviceArray{without_gil([&] {
    const Location location = jit::find_device(name);
    if (location.placement == Placement::Host || host.placement() != Placement::Host) {
      fail(ErrorCode::InvalidArgument, "a DeviceArray is a copy of a host array on 'cuda' or 'opencl'");
    }
    return gpu::copy_to_device(host, location);
  })};
}

/// A run has finished by the time that its outputs are seen, so the consumer's stream has nothing to wait for.
nb::object export_dlpack(const DeviceArray& self, nb::kwargs arguments) {
  const Tensor& tensor = self.tensor;
  const std::vector<size_t> shape(tensor.shape().begin(), tensor.shape().end());
  const nb::capsule owner(new Tensor(tensor), [](void* held) noexcept { delete static_cast<Tensor*>(held); });
  nb::ndarray<nb::array_api> array(tensor.data(), shape.size(), shape.data(), owner, nullptr,
                                   dlpack_type(tensor.dtype()), dlpack_device(tensor), 0);
  if (arguments.contains("stream")) nb::del(arguments["stream"]);
  return array.cast().attr("__dlpack__")(**arguments);
}

/// All the kernels that the largest card of this architecture would get.
std::string compile_for(const loop::Graph& graph, int architecture) {
  const schedule::gpu::Capabilities card{true, architecture >= 90 ? runtime::gpu::kMostClusterBlocks : 1};
  std::vector<std::string> kernels;
  for (const auto& source : codegen::gpu::sources_of(make_schedule(graph, card))) add_unique(kernels, source.text);
  return gpu::compile_cuda(codegen::gpu::in_dialect(Placement::Cuda, join(kernels, "")), architecture);
}

}  // namespace

nb::object to_device_array(const Tensor& tensor) { return nb::cast(DeviceArray{tensor}); }

const Tensor* device_tensor(nb::handle value) {
  return nb::isinstance<DeviceArray>(value) ? &nb::cast<const DeviceArray&>(value).tensor : nullptr;
}

void bind_devices(nb::module_& module) {
  nb::class_<DeviceArray>(module, "DeviceArray", "A tensor in a GPU's memory. Runs that are fed one return them.")
      .def("__init__", create, nb::arg("array"), nb::arg("device"))
      .def_prop_ro("shape",
                   [](const DeviceArray& self) { return nb::tuple(to_list(self.tensor.shape(), std::identity())); })
      .def_prop_ro("dtype", [](const DeviceArray& self) { return numpy_dtype(self.tensor.dtype()); })
      .def_prop_ro("device", [](const DeviceArray& self) { return to_str(gpu::name_of(self.tensor.placement())); })
      .def(
          "numpy",
          [](const DeviceArray& self) { return to_array(without_gil([&] { return gpu::copy_to_host(self.tensor); })); })
      .def("__dlpack__", export_dlpack)
      .def("__dlpack_device__", [](const DeviceArray& self) { return nb::make_tuple(dlpack_device(self.tensor), 0); });

  module.def("check_device",
             [](const nb::str& device) { without_gil([name = from_str(device)] { jit::find_device(name); }); });
  module.def("compile_cuda", [](const loop::Graph& graph, int architecture) {
    loop::verify(graph);
    const std::string binary = without_gil([&] { return compile_for(graph, architecture); });
    return nb::bytes(binary.data(), binary.size());
  });
}

}  // namespace symfuse::python
