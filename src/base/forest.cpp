#include "base/forest.h"

#include <type_traits>
#include <utility>

namespace symfuse {
namespace {

template <typename Visit>
void for_each_member(Forest& forest, Visit visit) {
  visit("features", forest.features);
  visit("tests", forest.tests);
  visit("if_true", forest.if_true);
  visit("if_false", forest.if_false);
  visit("missing_is_true", forest.missing_is_true);
  visit("first_bounds", forest.first_bounds);
  visit("bounds", forest.bounds);
  visit("first_votes", forest.first_votes);
  visit("targets", forest.targets);
  visit("weights", forest.weights);
  visit("roots", forest.roots);
  visit("base_values", forest.base_values);
  visit("aggregate", forest.aggregate);
}

}  // namespace

Attributes Forest::to_attributes() && {
  Attributes attributes;
  for_each_member(*this, [&](const char* name, auto& member) { attributes.set(name, std::move(member)); });
  return attributes;
}

Forest Forest::from_attributes(const Attributes& attributes) {
  Forest forest;
  for_each_member(forest, [&]<typename T>(const char* name, T& member) { member = attributes.get<T>(name); });
  return forest;
}

}  // namespace symfuse
