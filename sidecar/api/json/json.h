// Output for programs.
#pragma once

#include <nlohmann/json.hpp>

#include "common/point.h"

namespace varve {

using Json = nlohmann::ordered_json;

inline std::string lsn_text(uint64_t lsn) { return fmt::format("{}", Lsn{lsn}); }
inline Json or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

inline Json limit_json(uint64_t limit) { return limit == 0 ? Json() : Json(limit); }

// RFC 3339, or null for 0.
inline Json time_json(int64_t us) {
  return us == 0 ? Json() : Json(format_time(time_from_us(us)).replace(10, 1, "T") + ":00");
}

// Names come from databases of any encoding.
inline std::string dump(const Json& json, int indent = 2) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

}  // namespace varve
