// One version of a page, as the store has it. See docs/internals/formats/values.md.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "common/lsn.h"

namespace varve {

struct ExtentName;

// A value begins with one of these.
enum class ValueKind : uint8_t { kImage = 1, kRecord = 2, kRecordWithLoggedHints = 3 };

// A run of zeros that an image leaves out.
struct Hole {
  uint16_t offset = 0;
  uint16_t size = 0;
};

// Each of these replaces the contents of `value`. After the first comes the page without its hole.
void begin_image(Hole hole, std::string& value);
void encode_page(std::string_view page, std::string& value);
void encode_record(std::string_view record, bool hints_logged, std::string& value);

ValueKind kind_of(std::string_view value);
void restore_image(std::string_view value, char* page);
// From a page's extent in a layer. Returns false if that is damaged, or does not end in an image
// from `least` on. For one thread.
bool restore_stored_image(const ExtentName& name, std::string_view extent, char* page,
                          Lsn least = {});
inline std::string_view record_in(std::string_view value) { return value.substr(1); }

}  // namespace varve
