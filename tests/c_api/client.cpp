// A C++ program that knows only ONNX Runtime. It must print the same on that and on symfuse.
#include <onnxruntime_cxx_api.h>

#include <fstream>
#include <iostream>
#include <iterator>

namespace {

using std::cout;

template <typename Items>
void show_list(const Items& items) {
  cout << "[";
  for (const auto& item : items) cout << " " << item;
  cout << " ]";
}

void show_type(const Ort::TypeInfo& type, bool with_shape = true) {
  if (type.GetONNXType() == ONNX_TYPE_TENSOR) {
    const auto tensor = type.GetTensorTypeAndShapeInfo();
    cout << "tensor " << tensor.GetElementType();
    if (!with_shape) return;
    show_list(tensor.GetShape());
    show_list(tensor.GetSymbolicDimensions());
  } else if (type.GetONNXType() == ONNX_TYPE_SEQUENCE) {
    cout << "sequence of ";
    show_type(type.GetSequenceTypeInfo().GetSequenceElementType(), false);
  } else if (type.GetONNXType() == ONNX_TYPE_MAP) {
    cout << "map from " << type.GetMapTypeInfo().GetMapKeyType() << " to ";
    show_type(type.GetMapTypeInfo().GetMapValueType(), false);
  } else {
    cout << "optional ";
    show_type(type.GetOptionalTypeInfo().GetOptionalElementType());
  }
}

void show(const Ort::Value& value) {
  Ort::AllocatorWithDefaultOptions allocator;
  if (!value.HasValue()) {
    cout << "nothing";
    return;
  }
  show_type(value.GetTypeInfo());
  cout << " {";
  if (!value.IsTensor()) {
    for (size_t k = 0; k < value.GetCount(); ++k) show(value.GetValue(static_cast<int>(k), allocator));
  } else {
    const auto info = value.GetTensorTypeAndShapeInfo();
    for (size_t k = 0; k < info.GetElementCount(); ++k) {
      switch (info.GetElementType()) {
        case ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING: cout << " '" << value.GetStringTensorElement(k) << "'"; break;
        case ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64: cout << " " << value.GetTensorData<int64_t>()[k]; break;
        default: cout << " " << value.GetTensorData<float>()[k];
      }
    }
  }
  cout << " } ";
}

template <typename Number>
Ort::Value numbers(const std::vector<Number>& items, const std::vector<int64_t>& shape) {
  auto value = Ort::Value::CreateTensor<Number>(Ort::AllocatorWithDefaultOptions(), shape.data(), shape.size());
  std::copy(items.begin(), items.end(), value.template GetTensorMutableData<Number>());
  return value;
}

Ort::Value strings(const std::vector<const char*>& items) {
  const auto count = static_cast<int64_t>(items.size());
  auto value =
      Ort::Value::CreateTensor(Ort::AllocatorWithDefaultOptions(), &count, 1, ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING);
  value.FillStringTensor(items.data(), items.size());
  return value;
}

template <typename... Values>
std::vector<Ort::Value> list_of(Values... values) {
  std::vector<Ort::Value> list;
  (list.push_back(std::move(values)), ...);
  return list;
}

/// Feeds the first inputs, and shows every output.
void run(Ort::Session session, const std::vector<Ort::Value>& inputs) {
  const auto input_names = session.GetInputNames();
  const auto output_names = session.GetOutputNames();
  std::vector<const char*> fed;
  std::vector<const char*> fetched;
  for (size_t k = 0; k < input_names.size(); ++k) {
    fed.push_back(input_names[k].c_str());
    cout << input_names[k] << ": ";
    show_type(session.GetInputTypeInfo(k));
    cout << "\n";
  }
  for (const std::string& name : output_names) fetched.push_back(name.c_str());
  const auto outputs =
      session.Run(Ort::RunOptions(), fed.data(), inputs.data(), inputs.size(), fetched.data(), fetched.size());
  for (size_t k = 0; k < outputs.size(); ++k) {
    cout << output_names[k] << ": ";
    show_type(session.GetOutputTypeInfo(k));
    cout << " = ";
    show(outputs[k]);
    cout << "\n";
  }
}

void bind_outputs(Ort::Session session) {
  Ort::IoBinding binding(session);
  const auto memory = Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault);
  binding.BindInput("x", numbers<float>({1, 2, 3}, {1, 3}));
  binding.BindOutput("y", memory);
  binding.BindOutput("total", numbers<float>({0}, {1}));
  session.Run(Ort::RunOptions(), binding);
  binding.SynchronizeOutputs();
  show_list(binding.GetOutputNames());
  for (const Ort::Value& value : binding.GetOutputValues()) show(value);
  cout << "\n";
}

void bind_strings(Ort::Session session) {
  Ort::IoBinding binding(session);
  const Ort::Value output = strings({"", ""});
  binding.BindInput("x", strings({"bound", "twice"}));
  binding.BindOutput("y", output);
  session.Run(Ort::RunOptions(), binding);
  std::string content(output.GetStringTensorDataLength(), ' ');
  std::vector<size_t> offsets(2);
  output.GetStringTensorContent(content.data(), content.size(), offsets.data(), offsets.size());
  show_list(offsets);
  cout << content << "\n";
}

}  // namespace

int main() {
  Ort::ThreadingOptions threads;
  threads.SetGlobalIntraOpNumThreads(2);
  Ort::Env env(threads, ORT_LOGGING_LEVEL_FATAL, "client");
  env.DisableTelemetryEvents();
  Ort::SessionOptions options;
  options.DisablePerSessionThreads().AddConfigEntry("session.intra_op.allow_spinning", "0");
  cout << options.GetConfigEntry("session.intra_op.allow_spinning") << options.HasConfigEntry("absent") << "\n";
  const auto open = [&](const char* path) { return Ort::Session(env, path, options); };

  run(open("scale.onnx"), list_of(numbers<float>({}, {0, 3})));
  run(open("strings.onnx"), list_of(strings({"stra\xc3\x9f", "", "a text too long for a small string"})));
  run(open("sequence.onnx"),
      list_of(Ort::Value::CreateSequence(list_of(numbers<float>({1, 2}, {2}), numbers<float>({3}, {1})))));
  run(open("zip_map.onnx"), list_of(numbers<float>({1, 2, 3, 4, 5, 6}, {2, 3})));
  const Ort::Value map = Ort::Value::CreateMap(strings({"c", "a"}), numbers<float>({7, 8}, {2}));
  show(map);
  run(open("from_map.onnx"), list_of(Ort::Value::CreateMap(strings({"c", "a"}), numbers<float>({7, 8}, {2}))));
  run(open("optional.onnx"), {});
  run(open("optional.onnx"), list_of(numbers<float>({4, 5}, {2})));
  bind_outputs(open("scale.onnx"));
  bind_strings(open("strings.onnx"));

  float bias[] = {10, 20, 30};
  const int64_t size = std::size(bias);
  const auto weights =
      Ort::Value::CreateTensor(Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault), bias, size, &size, 1);
  Ort::SessionOptions changed = options.Clone();
  changed.AddInitializer("bias", weights).AddFreeDimensionOverrideByName("batch", 1);
  std::ifstream file("scale.onnx", std::ios::binary);
  const std::string bytes(std::istreambuf_iterator<char>(file), {});
  try {
    run(Ort::Session(env, bytes.data(), bytes.size(), changed), list_of(numbers<float>({1, 2, 3}, {1, 3})));
    run(Ort::Session(env, bytes.data(), bytes.size(), changed), list_of(numbers<float>({}, {0, 3})));
  } catch (const Ort::Exception& error) {
    cout << "refused with the code " << error.GetOrtErrorCode() << "\n";
  }
}
