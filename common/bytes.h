// Bounds-checked reading and writing of little-endian binary data.
#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <type_traits>

#include "common/error.h"

namespace varve {

static_assert(std::endian::native == std::endian::little);

// A type that can be stored as it lies in memory, because it has no padding.
template <typename T>
concept Packed = std::has_unique_object_representations_v<T>;

constexpr uint64_t round_up(uint64_t size, uint64_t unit) {
  return (size + unit - 1) / unit * unit;
}

template <Packed T>
std::string_view bytes_of(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

template <Packed T>
void append(std::string& out, const T& value) {
  out.append(bytes_of(value));
}

inline void append_varint(std::string& out, uint64_t value) {
  for (; value >= 0x80; value >>= 7) out.push_back(static_cast<char>(value | 0x80));
  out.push_back(static_cast<char>(value));
}

inline bool all_zero(std::string_view bytes) {
  return bytes.empty() ||
         (bytes[0] == 0 && std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0);
}

class ByteReader {
 public:
  // `what` names the data in errors, and must outlive the reader.
  ByteReader(std::string_view bytes, std::string_view what) : rest_(bytes), what_(what) {}

  std::string_view take(uint64_t size) {
    if (size > rest_.size()) ends_too_early(what_);
    const std::string_view taken(rest_.data(), size);
    rest_.remove_prefix(size);
    return taken;
  }

  template <Packed T>
  T read() {
    T value;
    std::memcpy(static_cast<void*>(&value), take(sizeof value).data(), sizeof value);
    return value;
  }

  uint64_t read_varint() {
    uint64_t value = 0;
    for (int shift = 0; shift < 64; shift += 7) {
      const auto byte = read<uint8_t>();
      value |= uint64_t{byte & 0x7FU} << shift;
      if (byte < 0x80) return value;
    }
    throw Error(Code::kDamaged, "{} holds an overlong number", what_);
  }

  std::string_view rest() const { return rest_; }
  bool done() const { return rest_.empty(); }
  std::string_view what() const { return what_; }

 private:
  // Apart, so that take() is small enough to inline.
  [[noreturn, gnu::cold, gnu::noinline]] static void ends_too_early(std::string_view what) {
    throw Error(Code::kDamaged, "{} ends too early", what);
  }

  std::string_view rest_;
  std::string_view what_;
};

template <Packed T>
T read_at(std::string_view bytes, size_t offset, std::string_view what) {
  ByteReader reader(bytes, what);
  reader.take(offset);
  return reader.read<T>();
}

}  // namespace varve
