// In a group, passes an API call on to the members that it concerns.
#pragma once

#include "sidecar/api/http/handlers.h"

namespace varve::api {

// `here` answers for this member alone.
HttpResponse answer_for_group(const std::string& operation, const Call& call,
                              const std::function<HttpResponse()>& here);

// The other end. The first member has checked who calls, and names the token.
struct RelayedRequest {
  std::string token_id;  // Empty for the sidecar's own user.
  HttpRequest request;

  static RelayedRequest decode(std::string_view bytes);
};
std::string encode_response(const HttpResponse& response);

}  // namespace varve::api
