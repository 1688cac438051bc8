#pragma once

#include "sidecar/api/http/handlers.h"
#include "sidecar/api/http/sessions.h"

namespace varve::api {

// Answers requests: who may ask, and which handler or file does. Thread-safe.
class Site {
 public:
  // What is known of the connection.
  struct Visitor {
    bool has_tls = false;
    uint16_t port = 0;  // Ours.
    std::string address;
    std::function<bool(const std::string& host)> is_certified;
    Cancelled has_left;
    std::function<void()> on_signed_in;
  };

  // `names` are those that it goes by, as HOST:PORT, besides addresses and its certificate's.
  Site(control::Parts& parts, std::vector<std::string> names, std::vector<std::string> overrides);

  HttpResponse answer(const HttpRequest& request, const Visitor& visitor);
  // See relay.h.
  std::string answer_member(const std::string& bytes);
  static HttpResponse refuse(const Error& error);
  // The path and query of a link that signs in once.
  std::string sign_in_link(Sessions::Grant grant);
  void stop() { jobs_.stop(); }

 private:
  struct Allowance {
    double requests;
    std::chrono::steady_clock::time_point at;
  };

  HttpResponse dispatch(const HttpRequest& request, const Visitor& visitor);
  void check_host_and_origin(const HttpRequest& request, const Visitor& visitor) const;
  std::string proof_of(const std::string& cookie) const;
  std::optional<Sessions::Grant> session_of(const HttpRequest& request, const Visitor& visitor);
  // Sets its cookie, and returns its proof.
  std::string open_session(Sessions::Grant grant, const HttpRequest& request,
                           const Visitor& visitor, HttpResponse& response);
  Sessions::Grant authenticate(const HttpRequest& request, const Visitor& visitor);
  void limit_rate(const std::string& token_id);
  HttpResponse call_api(const HttpRequest& request, const Visitor& visitor);
  HttpResponse manage_session(const std::string& operation, const Call& call,
                              const Visitor& visitor);
  HttpResponse follow_link(const HttpRequest& request, const Visitor& visitor);

  control::Parts& parts_;
  std::vector<std::string> names_;
  std::vector<std::string> overrides_;
  Handlers handlers_;
  Sessions links_{std::chrono::minutes(5)};
  Sessions sessions_{std::chrono::hours(12)};
  std::string proof_key_ = random_id();
  Jobs jobs_;
  std::mutex mutex_;
  std::map<std::string, Allowance> allowances_;  // By token.
};

}  // namespace varve::api
