#include "sidecar/api/http/handlers.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>

#include "sidecar/api/http/description.h"
#include "sidecar/client/time_zones.h"
#include "sidecar/remote/http.h"

namespace varve::api {

std::string Call::tenant() const {
  check_name("tenant", text("tenant"));
  return text("tenant");
}

BranchRef Call::ref() const {
  check_name("branch", text("branch"));
  return {tenant(), text("branch")};
}

Moment Call::moment(const std::string& text) const {
  const size_t at = text.find('@');
  std::string branch = text.substr(0, at);
  if (branch.starts_with(tenant() + '/')) branch.erase(0, tenant().size() + 1);
  check_name("branch", branch);
  Moment found{{tenant(), branch}};
  if (at != std::string::npos) found.point = read_point(text.substr(at + 1));
  return found;
}

// The caller's zone need not be ours.
Point read_point(const std::string& text) {
  const ParsedPoint parsed = parse_point(text, find_system_zone);
  const bool is_relative = absl::EndsWithIgnoreCase(absl::StripAsciiWhitespace(text), "ago");
  if (parsed.assumption.empty() || is_relative) return parsed.point;
  throw Error(Code::kInvalid, "the time \"{}\" has no zone", text)
      .with_hint("Write 2026-03-04T15:30:00Z. In a URL, write a plus as %2B.");
}

HttpResponse json_response(const Json& body, int status) {
  return {status, dump(body, -1) + '\n', {{"Content-Type", "application/json"}}};
}

HttpResponse accepted(const Call& call, std::vector<std::string> arguments, Jobs::Output output) {
  const Json job = call.jobs.start(call.caller, std::move(arguments), output);
  HttpResponse response = json_response(job, 202);
  response.headers.emplace_back(
      "Location", fmt::format("{}/operations/{}", kApiPrefix, job["id"].get<std::string>()));
  return response;
}

HttpResponse page_response(const Call& call, Json items, const char* key) {
  const size_t limit = call.arguments["limit"];
  if (items.size() <= limit) return json_response(items);
  items.erase(items.begin() + static_cast<ptrdiff_t>(limit), items.end());
  auto query = call.request.query;
  query["after"] = items.back()[key];
  std::string link;
  for (const auto& [name, value] : query)
    link += fmt::format("{}{}={}", link.empty() ? '?' : '&', name, remote::url_encoded(value));
  HttpResponse response = json_response(items);
  response.headers.emplace_back("Link",
                                fmt::format("<{}{}>; rel=\"next\"", call.request.path, link));
  return response;
}

HttpResponse sorted_page(const Call& call, std::vector<Json> items, const char* key) {
  const Json after = call.text("after");
  std::erase_if(items, [&](const Json& each) { return each[key] <= after; });
  std::ranges::sort(items, [&](const Json& a, const Json& b) { return a[key] < b[key]; });
  return page_response(call, std::move(items), key);
}

}  // namespace varve::api
