#include "sidecar/api/http/site.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/match.h>
#include <absl/strings/str_split.h>
#include <arpa/inet.h>

#include "common/address.h"
#include "sidecar/api/http/assets.h"
#include "sidecar/api/http/description.h"
#include "sidecar/api/http/relay.h"
#include "sidecar/io/digest.h"
#include "sidecar/io/logging.h"

namespace varve::api {
namespace {

constexpr double kRequestsPerSecond = 100;
constexpr double kBurstOfRequests = 500;
constexpr size_t kMostLoggedBytes = 1000;
constexpr const char* kSignInPath = "/sign-in";
constexpr const char* kContentPolicy =
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'";

int status_of(Code code) {
  static const std::map<Code, int> statuses{
      {Code::kInvalid, 400},     {Code::kOutOfRange, 400}, {Code::kUnauthenticated, 401},
      {Code::kDenied, 403},      {Code::kNotFound, 404},   {Code::kExists, 409},
      {Code::kRefused, 409},     {Code::kSuperseded, 409}, {Code::kCancelled, 409},
      {Code::kUnavailable, 503}, {Code::kTimedOut, 504},   {Code::kExhausted, 507}};
  return statuses.contains(code) ? statuses.at(code) : 500;
}

HttpResponse error_response(const Error& error) {
  const auto* own = dynamic_cast<const HttpError*>(&error);
  if (own == nullptr) control::log_failure(error);
  HttpResponse response =
      json_response(error_json(error), own != nullptr ? own->status : status_of(error.code()));
  if (response.status == 401) response.headers.emplace_back("WWW-Authenticate", "Bearer");
  if (response.status == 429) response.headers.emplace_back("Retry-After", "1");
  return response;
}

HttpResponse with_guards(HttpResponse response) {
  response.headers.insert(response.headers.end(), {{"Content-Security-Policy", kContentPolicy},
                                                   {"X-Content-Type-Options", "nosniff"},
                                                   {"Cross-Origin-Resource-Policy", "same-origin"},
                                                   {"Referrer-Policy", "same-origin"},
                                                   {"Cache-Control", "no-store"}});
  return response;
}

HttpResponse file_response(const std::string& name) {
  static const std::map<std::string, const char*> types{{".css", "text/css"},
                                                        {".html", "text/html"},
                                                        {".js", "text/javascript"},
                                                        {".json", "application/json"},
                                                        {".svg", "image/svg+xml"}};
  if (!assets().contains(name)) throw Error(Code::kNotFound, "there is no such page");
  return {
      200,
      std::string(assets().at(name)),
      {{"Content-Type", fmt::format("{}; charset=utf-8", types.at(fs::path(name).extension()))}}};
}

std::string host_in(const std::string& authority) {
  return HostAndPort::parse(authority)
      .value_or(HostAndPort::parse(authority + ":80").value_or(HostAndPort()))
      .host;
}

bool is_numeric(const std::string& host) {
  in6_addr address{};
  return ::inet_pton(AF_INET, host.c_str(), &address) == 1 ||
         ::inet_pton(AF_INET6, host.c_str(), &address) == 1;
}

bool changes_nothing(const HttpRequest& request) {
  return request.method == "GET" || request.method == "HEAD";
}

// A browser sends a host's cookies to all its ports, which may be several sidecars'.
std::string cookie_prefix(const Site::Visitor& visitor) {
  return fmt::format("varve{}=", visitor.port);
}

std::string cookie_in(const HttpRequest& request, const Site::Visitor& visitor) {
  const std::string prefix = cookie_prefix(visitor);
  const std::vector<std::string> cookies =
      absl::StrSplit(request.header("cookie"), absl::ByAnyChar("; "));
  for (const std::string& each : cookies) {
    if (each.starts_with(prefix)) return each.substr(prefix.size());
  }
  return "";
}

// Only loopback goes without TLS, so under any other name there is a proxy, which should have it.
bool is_secure(const HttpRequest& request, const Site::Visitor& visitor) {
  return visitor.has_tls || (!is_loopback(host_in(absl::AsciiStrToLower(request.header("host")))) &&
                             !request.header("origin").starts_with("http:"));
}

void set_cookie(HttpResponse& response, const HttpRequest& request, const Site::Visitor& visitor,
                const std::string& value, std::chrono::seconds lifetime) {
  response.headers.emplace_back(
      "Set-Cookie", fmt::format("{}{}; Path={}; Max-Age={}; HttpOnly; SameSite=Strict{}",
                                cookie_prefix(visitor), value, kApiPrefix, lifetime.count(),
                                is_secure(request, visitor) ? "; Secure" : ""));
}

}  // namespace

Site::Site(control::Parts& parts, std::vector<std::string> names,
           std::vector<std::string> overrides)
    : parts_(parts), names_(std::move(names)), overrides_(std::move(overrides)), jobs_(parts) {
  for (Handlers more : {sidecar_handlers(), branch_handlers(), history_handlers()})
    handlers_.merge(more);
}

HttpResponse Site::refuse(const Error& error) { return with_guards(error_response(error)); }

HttpResponse Site::answer(const HttpRequest& request, const Visitor& visitor) {
  try {
    return with_guards(dispatch(request, visitor));
  } catch (const Error& error) {
    return refuse(error);
  } catch (const std::exception& error) {
    return refuse(Error(Code::kInternal, "{}", error.what()));
  }
}

HttpResponse Site::dispatch(const HttpRequest& request, const Visitor& visitor) {
  check_host_and_origin(request, visitor);
  if (changes_nothing(request) && request.path == std::string(kApiPrefix) + "/openapi.json")
    return file_response("openapi.json");
  if (request.path.starts_with("/api/")) return call_api(request, visitor);
  if (!changes_nothing(request)) throw HttpError(405, {Code::kInvalid, "a page can only be read"});
  if (request.method == "GET" && request.path == kSignInPath) return follow_link(request, visitor);
  return file_response(request.path.size() <= 1 ? "index.html" : request.path.substr(1));
}

// Another site can have its own name lead here, but cannot choose an address's.
void Site::check_host_and_origin(const HttpRequest& request, const Visitor& visitor) const {
  const std::string authority = absl::AsciiStrToLower(request.header("host"));
  const std::string host = host_in(authority);
  const auto is_that_host = [&](const std::string& name) {
    return absl::EqualsIgnoreCase(host_in(name), host);
  };
  if (host.empty() || !(is_loopback(host) || is_numeric(host) ||
                        std::ranges::any_of(names_, is_that_host) || visitor.is_certified(host))) {
    throw Error(Code::kDenied, "this sidecar does not go by the name in the Host header")
        .with_hint("Set http.advertise to it.");
  }
  // A proxy before it may have TLS.
  const std::string origin = request.header("origin");
  if (origin.empty() || origin == "https://" + authority ||
      (!visitor.has_tls && origin == "http://" + authority))
    return;
  throw Error(Code::kDenied, "the request comes from another site's page");
}

// Other ports of this host are sent the cookie too, but cannot read where the console keeps this.
std::string Site::proof_of(const std::string& cookie) const {
  return absl::BytesToHexString(io::hmac_sha256(proof_key_, cookie));
}

std::optional<Sessions::Grant> Site::session_of(const HttpRequest& request,
                                                const Visitor& visitor) {
  const std::string cookie = cookie_in(request, visitor);
  if (!io::secrets_match(request.header("varve-session"), proof_of(cookie))) return std::nullopt;
  return sessions_.find(cookie);
}

std::string Site::open_session(Sessions::Grant grant, const HttpRequest& request,
                               const Visitor& visitor, HttpResponse& response) {
  const std::string cookie = sessions_.open(std::move(grant));
  set_cookie(response, request, visitor, cookie, sessions_.lifetime());
  return proof_of(cookie);
}

Sessions::Grant Site::authenticate(const HttpRequest& request, const Visitor& visitor) {
  if (const std::string given = request.header("authorization"); !given.empty()) {
    const bool is_bearer = absl::StartsWithIgnoreCase(given, "bearer ");
    if (auto grant =
            is_bearer ? parts_.tokens.find(std::string(absl::StripAsciiWhitespace(given.substr(7))))
                      : nullptr)
      return grant;
    throw Error(Code::kUnauthenticated, "the token is wrong, or has been revoked");
  }
  const auto grant = session_of(request, visitor);
  if (!grant) {
    throw Error(Code::kUnauthenticated, "this sidecar needs a token")
        .with_hint("Send \"Authorization: Bearer TOKEN\", with one from \"varve token create\".");
  }
  if (!changes_nothing(request) && request.header("origin").empty())
    throw Error(Code::kDenied, "a change by a signed-in browser needs an Origin header");
  return *grant;
}

void Site::limit_rate(const std::string& token_id) {
  const auto time = std::chrono::steady_clock::now();
  const std::lock_guard lock(mutex_);
  Allowance& left =
      allowances_.try_emplace(token_id, Allowance{kBurstOfRequests, time}).first->second;
  const std::chrono::duration<double> passed = std::max(time, left.at) - left.at;
  left = {std::min(kBurstOfRequests, left.requests + passed.count() * kRequestsPerSecond), time};
  if (left.requests < 1)
    throw HttpError(
        429, {Code::kExhausted, "a token may make {} requests a second", kRequestsPerSecond});
  --left.requests;
}

HttpResponse Site::call_api(const HttpRequest& request, const Visitor& visitor) {
  // The console asks this before anybody has signed in.
  if (request.path == std::string(kApiPrefix) + "/session" && changes_nothing(request) &&
      request.header("authorization").empty() && !session_of(request, visitor))
    return no_content();
  std::atomic<bool> is_revoked = false;
  const control::Caller caller(
      parts_, authenticate(request, visitor), [&] { return is_revoked || visitor.has_left(); },
      [&] { is_revoked = true; });
  visitor.on_signed_in();
  limit_rate(caller.token_id());
  const Routed routed = route(request);
  const Call call{caller, request, routed.arguments, jobs_, overrides_};
  const std::string token = caller.has_token() ? caller.token_id() : "owner";
  if (!changes_nothing(request)) {
    const std::string arguments = routed.operation == "revokeToken"
                                      ? call.text("id").substr(0, 12)
                                      : dump(routed.arguments, -1).substr(0, kMostLoggedBytes);
    // Before it is done, so that not even a crash hides it. No argument is a secret.
    log::write(log::Level::kInfo, "HTTP",
               {{"token", token},
                {"from", visitor.address},
                {"operation", routed.operation},
                {"arguments", arguments}});
  }
  if (!handlers_.contains(routed.operation)) return manage_session(routed.operation, call, visitor);
  try {
    const auto here = [&] { return handlers_.at(routed.operation)(call); };
    return parts_.group != nullptr ? answer_for_group(routed.operation, call, here) : here();
  } catch (const std::exception&) {
    if (!changes_nothing(request))
      log::write(log::Level::kInfo, "HTTP has failed",
                 {{"token", token}, {"operation", routed.operation}});
    throw;
  }
}

std::string Site::answer_member(const std::string& bytes) {
  const RelayedRequest relayed = RelayedRequest::decode(bytes);
  try {
    const auto grant = parts_.tokens.with_id(relayed.token_id);
    if (!grant && !relayed.token_id.empty())
      throw Error(Code::kUnauthenticated, "the token is wrong, or has been revoked");
    std::atomic<bool> is_revoked = false;
    const control::Caller caller(
        parts_, grant, [&] { return is_revoked || parts_.stopping.stop_requested(); },
        [&] { is_revoked = true; });
    const Routed routed = route(relayed.request);
    const Call call{caller, relayed.request, routed.arguments, jobs_, overrides_};
    if (call.has("tenant")) parts_.group->find_primary(call.tenant(), false, caller.cancelled());
    return encode_response(handlers_.at(routed.operation)(call));
  } catch (const Error& error) {
    return encode_response(error_response(error));
  }
}

HttpResponse Site::manage_session(const std::string& operation, const Call& call,
                                  const Visitor& visitor) {
  HttpResponse response = no_content();
  if (operation == "signIn") {
    // Or a session could be renewed for ever.
    if (call.request.header("authorization").empty())
      throw Error(Code::kUnauthenticated, "to sign in takes a token");
    const std::string proof = open_session(call.caller.grant(), call.request, visitor, response);
    response.headers.emplace_back("Varve-Session", proof);
  } else if (operation == "signOut") {
    sessions_.take(cookie_in(call.request, visitor));
    set_cookie(response, call.request, visitor, "", {});
  } else {
    const TokenRecord token =
        call.caller.has_token() ? call.caller.grant()->record() : TokenRecord();
    response = json_response({{"token", or_null(token.id())},
                              {"admin", call.caller.is_admin()},
                              {"tenant", or_null(token.tenant())},
                              {"branch", or_null(token.branch())},
                              {"has_router", !parts_.router.host_and_port.empty()}});
  }
  return response;
}

std::string Site::sign_in_link(Sessions::Grant grant) {
  return fmt::format("{}?code={}", kSignInPath, links_.open(std::move(grant)));
}

HttpResponse Site::follow_link(const HttpRequest& request, const Visitor& visitor) {
  const auto grant = links_.take(request.query.contains("code") ? request.query.at("code") : "");
  if (!grant) return {303, "", {{"Location", "/#/expired"}}};
  HttpResponse response{303};
  const std::string proof = open_session(*grant, request, visitor, response);
  response.headers.emplace_back("Location", "/#/?session=" + proof);
  log::write(log::Level::kInfo, "HTTP",
             {{"token", *grant ? (*grant)->record().id() : "owner"},
              {"from", visitor.address},
              {"operation", "signIn"}});
  return response;
}

}  // namespace varve::api
