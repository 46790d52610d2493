// Runs a model of float32 inputs at several sizes, and shows that it was compiled once.
// Usage: run_model MODEL.onnx

#include <symfuse/symfuse.h>

#include <algorithm>
#include <iostream>
#include <numeric>

namespace {

// Ones, with `size` for every dynamic dimension.
symfuse::Tensor make_input(const symfuse::ValueInfo& input, int64_t size) {
  std::vector<int64_t> shape;
  if (input.shape) {
    for (const auto& dimension : *input.shape) shape.push_back(dimension.size < 0 ? size : dimension.size);
  }
  symfuse::Tensor tensor(symfuse::DType::Float32, shape);
  std::ranges::fill(tensor.elements<float>(), 1.0F);
  return tensor;
}

void run(const char* path) {
  constexpr uint32_t kGraph = 1;
  symfuse::Session session;
  session.add_graph(kGraph, path);
  const symfuse::GraphInfo info = session.graph_info(kGraph);

  for (const int64_t size : {2, 5, 64}) {
    std::vector<symfuse::Tensor> inputs;
    for (const symfuse::ValueInfo& input : info.inputs) inputs.push_back(make_input(input, size));
    const symfuse::Outputs outputs = session.run_graph(kGraph, inputs);
    for (size_t index = 0; index < outputs.size(); ++index) {
      const auto* tensor = std::get_if<symfuse::Tensor>(&outputs[index]);
      if (tensor == nullptr || tensor->dtype() != symfuse::DType::Float32) continue;
      const auto elements = tensor->elements<const float>();
      std::cout << "size " << size << ": " << info.outputs[index].name << " sums to "
                << std::accumulate(elements.begin(), elements.end(), 0.0) << "\n";
    }
  }
  std::cout << "compilations: " << session.summary(kGraph).compilations << "\n";
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: run_model MODEL.onnx\n";
    return 2;
  }
  try {
    run(argv[1]);
  } catch (const symfuse::Error& error) {
    std::cerr << symfuse::to_string(error.code()) << ": " << error.what() << "\n";
    return 1;
  }
}
