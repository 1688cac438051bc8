#pragma once

#include <fmt/core.h>

#include <compare>
#include <cstdint>

namespace varve {

// A byte position in the write-ahead log. A change is filed under the end of its record.
struct Lsn {
  uint64_t value = 0;

  static constexpr Lsn max() { return {UINT64_MAX}; }

  constexpr auto operator<=>(const Lsn&) const = default;
  constexpr Lsn operator+(uint64_t bytes) const { return {value + bytes}; }
  constexpr Lsn operator-(uint64_t bytes) const { return {value - bytes}; }
  constexpr uint64_t operator-(Lsn earlier) const { return value - earlier.value; }

  constexpr uint64_t offset_in(uint64_t unit) const { return value % unit; }
  constexpr Lsn round_down(uint64_t unit) const { return {value - value % unit}; }
  constexpr Lsn round_up(uint64_t unit) const { return (*this + (unit - 1)).round_down(unit); }
};

// Counts the times that a primary has started on a branch. Only the newest may write.
enum class Epoch : uint64_t {};

}  // namespace varve

// Prints as Postgres does: 0/16B3748.
template <>
struct fmt::formatter<varve::Lsn> {
  static constexpr auto parse(format_parse_context& context) { return context.begin(); }
  static auto format(varve::Lsn lsn, format_context& context) {
    return fmt::format_to(context.out(), "{:X}/{:X}", lsn.value >> 32, lsn.value & UINT32_MAX);
  }
};
