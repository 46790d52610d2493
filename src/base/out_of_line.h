#pragma once

/// Declares a type's copies, moves and destructor, and defines them as the defaults in one file. Inline, those of the
/// types that hold variants and shared pointers are a large part of the time that every other file takes to compile.
// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a type
#define SYMFUSE_DECLARE_VALUE_MEMBERS(Type) \
  Type(const Type&);                        \
  Type(Type&&) noexcept;                    \
  Type& operator=(const Type&);             \
  Type& operator=(Type&&) noexcept;         \
  ~Type()

#define SYMFUSE_DEFINE_VALUE_MEMBERS(Type)          \
  Type::Type(const Type&) = default;                \
  Type::Type(Type&&) noexcept = default;            \
  Type& Type::operator=(const Type&) = default;     \
  Type& Type::operator=(Type&&) noexcept = default; \
  Type::~Type() = default
// NOLINTEND(bugprone-macro-parentheses)
