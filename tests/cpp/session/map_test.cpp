// Maps as inputs and outputs.
#include <gtest/gtest.h>
#include <symfuse/symfuse.h>

#include <algorithm>
#include <protozero/pbf_writer.hpp>

namespace symfuse {
namespace {

/// From a map of strings to floats, through the vector of its entries "b" and "a", to a sequence of maps with the keys
/// 20 and 10. The numbers are ONNX's field tags and types.
std::string model_bytes() {
  using Writer = protozero::pbf_writer;
  std::string bytes;
  Writer model(bytes);
  Writer graph(model, 7);
  const auto add_node = [&](const char* op_type, const char* input, const char* output, const auto& fill_attribute) {
    Writer node(graph, 1);
    node.add_string(1, input);
    node.add_string(2, output);
    node.add_string(4, op_type);
    node.add_string(7, "ai.onnx.ml");
    Writer attribute(node, 5);
    fill_attribute(attribute);
  };
  add_node("DictVectorizer", "x", "row", [](Writer& attribute) {
    attribute.add_string(1, "string_vocabulary");
    for (const char* key : {"b", "a"}) attribute.add_string(9, key);
  });
  add_node("ZipMap", "row", "y", [](Writer& attribute) {
    attribute.add_string(1, "classlabels_int64s");
    for (const int key : {20, 10}) attribute.add_int64(8, key);
  });
  {
    Writer input(graph, 11);
    input.add_string(1, "x");
    Writer type(input, 2);
    Writer map(type, 5);
    map.add_int64(1, 8);
    Writer value(map, 2);
    Writer(value, 1).add_int64(1, 1);
  }
  Writer(graph, 12).add_string(1, "y");
  graph.commit();
  return bytes;
}

template <typename T>
Tensor vector_of(DType dtype, const std::vector<T>& items) {
  Tensor tensor(dtype, {std::ssize(items)});
  std::ranges::copy(items, tensor.elements<T>().begin());
  return tensor;
}

TEST(Maps, GoInAndComeOut) {
  Session session(Options{{"ge.graph_compiler_cache_dir", ""}});
  session.add_graph_from_bytes(1, model_bytes());
  EXPECT_EQ(session.graph_info(1).inputs[0].map_key, DType::String);
  const Map given{vector_of<std::string>(DType::String, {"a", "c", "b"}), vector_of<float>(DType::Float32, {1, 2, 3})};
  const Outputs outputs = session.run_graph(1, std::vector{from_map(given)});
  ASSERT_TRUE(holds_maps(outputs[0]));
  const std::vector<Map> maps = to_maps(outputs[0]);
  ASSERT_EQ(maps.size(), 1U);
  EXPECT_TRUE(std::ranges::equal(maps[0].keys.elements<int64_t>(), std::vector{10, 20}));
  EXPECT_TRUE(std::ranges::equal(maps[0].values.elements<float>(), std::vector{1.0F, 3.0F}));
  EXPECT_EQ(to_maps(from_maps({given, maps[0]}))[1].values.data(), maps[0].values.data());

  EXPECT_THROW(session.run_graph(1, std::vector{from_map(maps[0])}), Error);
  EXPECT_THROW(session.run_graph(1, {given.values}), Error);
  EXPECT_THROW(to_map(outputs[0]), Error);
  EXPECT_THROW(from_map({given.keys, maps[0].values}), Error);
  EXPECT_FALSE(holds_maps(Sequence{maps[0].keys, maps[0].keys}));
}

}  // namespace
}  // namespace symfuse
