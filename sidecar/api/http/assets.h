#pragma once

#include <map>
#include <string_view>

namespace varve::api {

// The console's files and openapi.json, by name. tools/embed writes its definition.
const std::map<std::string_view, std::string_view>& assets();

}  // namespace varve::api
