#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace varve {

enum class Codec : uint8_t { kNone = 0, kLz4 = 1, kZstd = 2 };

// For lz4. The least is for what will soon be written again, and takes about half the time.
enum class Effort : uint8_t { kUsual, kLeast };

// Appends the bytes with a header that says how to get them back. What would not shrink is kept
// as it is.
void compress(Codec codec, std::string_view bytes, std::string& out,
              Effort effort = Effort::kUsual);

// Returns a view of `packed` or of `scratch`. `what` names the data in errors.
std::string_view decompress(std::string_view packed, std::string& scratch, std::string_view what);

}  // namespace varve
