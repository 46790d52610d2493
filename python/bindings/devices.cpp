// Tensors on a GPU, and what Python needs to know of the devices.
#include <nanobind/ndarray.h>

#include "arrays.h"
#include "base/algorithm.h"
#include "base/dtype.h"
#include "base/error.h"
#include "base/provider_options.h"
#include "codegen/gpu/dialect.h"
#include "codegen/gpu/kernel_source.h"
#include "jit/device.h"
#include "loop/verify.h"
#include "runtime/gpu/device.h"
#include "runtime/gpu/nvrtc.h"
#include "symfuse/device.h"

namespace symfuse::python {
namespace {

namespace gpu = runtime::gpu;

struct DeviceArray {
  Tensor tensor;
  nb::object lender;  // of memory that is not symfuse's
  bool is_writable = true;
};

int dlpack_device(const Tensor& tensor) { return tensor.placement() == Placement::Cuda ? kDlpackCuda : kDlpackOpenCl; }

Location open_gpu(const nb::str& device) {
  hook("prepare_device")(device);
  const Location location = without_gil([name = from_str(device)] { return jit::find_device(name); });
  if (location.placement == Placement::Host) fail(ErrorCode::InvalidArgument, "a DeviceArray is on 'cuda' or 'opencl'");
  return location;
}

void create(DeviceArray* self, nb::handle array, const nb::str& device) {
  Lenders lenders;
  const Tensor original = borrow_tensor(array, DType::Undefined, "array", lenders);
  const Location location = open_gpu(device);
  new (self) DeviceArray{without_gil([&] { return gpu::copy_to(location, original); })};
}

DeviceArray device_array_at(uintptr_t address, const nb::str& type, const nb::tuple& sizes, const nb::str& device) {
  std::vector<int64_t> shape;
  for (const nb::handle size : sizes) shape.push_back(nb::cast<int64_t>(size));
  // NOLINTNEXTLINE(performance-no-int-to-ptr): ONNX Runtime's interface takes addresses as numbers
  return {{dtype_from_name(from_str(type)).value(), std::move(shape), reinterpret_cast<void*>(address), nullptr,
           open_gpu(device)}};
}

/// Whether the consumer may work on a stream that is not ordered with ours, as CUDA's legacy default stream is.
bool uses_another_stream(const Tensor& tensor, nb::handle stream) {
  return tensor.placement() == Placement::Cuda && !stream.is_none() && !stream.equal(nb::int_(kLegacyStream)) &&
         !stream.equal(nb::int_(0));
}

struct Loan {
  DeviceArray array;
  gpu::Device* must_be_idle = nullptr;  // before the memory serves again
};

void end_loan(void* held) noexcept {
  const std::unique_ptr<Loan> loan(static_cast<Loan*>(held));
  if (loan->must_be_idle != nullptr) loan->must_be_idle->keep_until_idle(loan->array.tensor.owner());
}

/// A run has finished by the time that its outputs are seen, so the consumer's stream has nothing of ours to wait for.
/// But it may still be reading when the consumer lets go.
nb::object export_dlpack(const DeviceArray& self, nb::kwargs arguments) {
  const Tensor& tensor = self.tensor;
  auto loan = std::make_unique<Loan>(Loan{self});
  if (uses_another_stream(tensor, arguments.attr("pop")("stream", nb::none()))) {
    without_gil([&] {
      if (!tensor.owner()) return synchronize_device(tensor.location());
      loan->must_be_idle = &gpu::device_for(tensor.location());
    });
  }
  const std::vector<size_t> shape(tensor.shape().begin(), tensor.shape().end());
  const nb::capsule owner(loan.release(), end_loan);
  const auto as = [&]<typename... Access>() -> nb::object {
    return nb::ndarray<nb::array_api, Access...>(tensor.data(), shape.size(), shape.data(), owner, nullptr,
                                                 dlpack_type(tensor.dtype()), dlpack_device(tensor),
                                                 tensor.location().device_id)
        .cast();
  };
  return (self.is_writable ? as.operator()<>() : as.operator()<nb::ro>()).attr("__dlpack__")(**arguments);
}

nb::tuple provider_settings(const nb::str& provider, const nb::dict& given) {
  const auto settings = without_gil(
      [name = from_str(provider), entries = to_options(given)] { return parse_provider_options(name, entries); });
  nb::dict options;
  for (const auto& [key, value] : settings.options) options[to_str(key)] = to_str(value);
  return nb::make_tuple(settings.device_id, options);
}

/// All the kernels that the largest card of this architecture would get.
std::string compile_for(const loop::Graph& graph, int architecture) {
  const schedule::gpu::Capabilities card{true, architecture >= 90 ? runtime::gpu::kMostClusterBlocks : 1};
  std::vector<std::string> kernels;
  for (const auto& source : codegen::gpu::sources_of(make_schedule(graph, card))) add_unique(kernels, source.text);
  return gpu::Nvrtc(architecture).compile(codegen::gpu::in_dialect(Placement::Cuda, join(kernels, "")));
}

}  // namespace

nb::object to_device_array(const Tensor& tensor, nb::object lender, bool is_writable) {
  return nb::cast(DeviceArray{tensor, std::move(lender), is_writable});
}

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
      .def_prop_ro("device_id", [](const DeviceArray& self) { return self.tensor.location().device_id; })
      .def_ro("writeable", &DeviceArray::is_writable)
      .def("data_ptr", [](const DeviceArray& self) { return reinterpret_cast<uintptr_t>(self.tensor.data()); })
      .def("numpy",
           [](const DeviceArray& self) { return to_array(without_gil([&] { return gpu::copy_to({}, self.tensor); })); })
      .def("__dlpack__", export_dlpack)
      .def("__dlpack_device__", [](const DeviceArray& self) {
        return nb::make_tuple(dlpack_device(self.tensor), self.tensor.location().device_id);
      });

  module.def("device_array_at", device_array_at);
  module.def("copy_tensor", [](nb::handle source, nb::handle target) {
    Lenders lenders;
    without_gil([from = borrow_tensor(source, DType::Undefined, "source", lenders), to = borrow_buffer(target)] {
      copy_tensor(from, to);
    });
  });
  module.def("synchronize_device", [](const nb::str& device) {
    without_gil([name = from_str(device)] { synchronize_device(jit::parse_device(name)); });
  });
  module.def("provider_settings", provider_settings);
  module.def("check_device",
             [](const nb::str& device) { without_gil([name = from_str(device)] { jit::find_device(name); }); });
  module.def("compile_cuda", [](const loop::Graph& graph, int architecture) {
    loop::verify(graph);
    const std::string binary = without_gil([&] { return compile_for(graph, architecture); });
    return nb::bytes(binary.data(), binary.size());
  });
}

}  // namespace symfuse::python
