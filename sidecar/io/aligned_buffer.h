#pragma once

#include <cstdlib>
#include <memory>
#include <new>
#include <span>
#include <string_view>

#include "common/bytes.h"

namespace varve::io {

// Memory that O_DIRECT accepts. It starts out uninitialised.
class AlignedBuffer {
 public:
  AlignedBuffer() = default;
  AlignedBuffer(size_t size, size_t alignment)
      : size_(round_up(size, alignment)),
        data_(static_cast<char*>(std::aligned_alloc(alignment, size_))) {
    if (data_ == nullptr && size_ > 0) throw std::bad_alloc();
  }

  char* data() const { return data_.get(); }
  size_t size() const { return size_; }
  std::span<char> span() const { return {data(), size_}; }
  std::string_view view() const { return {data(), size_}; }

 private:
  struct Free {
    void operator()(char* memory) const { std::free(memory); }
  };

  size_t size_ = 0;
  std::unique_ptr<char, Free> data_;
};

}  // namespace varve::io
