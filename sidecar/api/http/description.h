// openapi.yaml is the API's one table: requests are routed and checked by it.
#pragma once

#include "sidecar/api/http/message.h"
#include "sidecar/api/json/json.h"

namespace varve::api {

inline constexpr std::string_view kApiPrefix = "/api/v1";

struct Routed {
  std::string operation;  // Its operationId.
  // Those of its path, its query and its body together, with the defaults of those that have any.
  Json arguments;
};

// Throws unless the description has such a call.
Routed route(const HttpRequest& request);

}  // namespace varve::api
