#pragma once

#include <variant>

namespace symfuse {

template <typename... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};
template <typename... Cases>
Overloaded(Cases...) -> Overloaded<Cases...>;

/// Calls the case that fits what the variant holds.
template <typename Variant, typename... Cases>
decltype(auto) match(Variant& variant, Cases... cases) {
  return std::visit(Overloaded{cases...}, variant);
}

}  // namespace symfuse
