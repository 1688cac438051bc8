// What each operation of openapi.yaml does.
#pragma once

#include "sidecar/api/http/jobs.h"
#include "sidecar/api/http/message.h"
#include "sidecar/api/json/messages.h"
#include "sidecar/client/client.h"
#include "sidecar/control/operations.h"

namespace varve::api {

struct Call {
  const control::Caller& caller;
  const HttpRequest& request;
  const Json& arguments;  // They have the types that the description gives them.
  Jobs& jobs;
  const std::vector<std::string>& overrides;  // The sidecar's own -o.

  bool has(const char* name) const { return arguments.contains(name); }
  // Empty if it is missing or null.
  std::string text(const char* name) const {
    return has(name) && arguments[name].is_string() ? arguments[name].get<std::string>() : "";
  }
  bool is_set(const char* name) const { return arguments.value(name, false); }
  // From its path.
  std::string tenant() const;
  BranchRef ref() const;
  // Of BRANCH[@POINT] in that tenant. TENANT/ may come first.
  Moment moment(const std::string& text) const;
};

using Handlers = std::map<std::string, HttpResponse (*)(const Call&)>;
Handlers sidecar_handlers();
Handlers branch_handlers();
Handlers history_handlers();

HttpResponse json_response(const Json& body, int status = 200);
inline HttpResponse no_content() { return {204}; }
// Starts a job, and answers with where to poll it.
HttpResponse accepted(const Call& call, std::vector<std::string> arguments,
                      Jobs::Output output = Jobs::Output::kNone);
// The first `limit` of the items, with a link to the rest if there are more.
HttpResponse page_response(const Call& call, Json items, const char* key);
// The same, of those whose key sorts after `after`.
HttpResponse sorted_page(const Call& call, std::vector<Json> items, const char* key);

Point read_point(const std::string& text);

}  // namespace varve::api
