#include "base/attributes.h"

#include <utility>

namespace symfuse {

SYMFUSE_DEFINE_VALUE_MEMBERS(Attribute);

Attributes& Attributes::set(std::string name, Attribute value) {
  entries_.insert_or_assign(std::move(name), std::move(value));
  return *this;
}

}  // namespace symfuse
