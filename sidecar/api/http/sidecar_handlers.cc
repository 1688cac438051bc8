// The sidecar as a whole, its tenants and its tokens.
#include "sidecar/api/http/handlers.h"
#include "sidecar/control/activity.h"

namespace varve::api {
namespace {

HttpResponse get_status(const Call& call) {
  Json status = to_json(control::get_status(call.caller, {}));
  for (Json& branch : status["branches"]) {
    if (!call.caller.is_admin()) branch["url"] = nullptr;  // It is a path on this host.
  }
  return json_response(status);
}

Json histogram_json(const v1::Histogram& histogram) {
  return {{"counts", std::vector(histogram.counts().begin(), histogram.counts().end())},
          {"sum", histogram.sum()}};
}

HttpResponse get_activity(const Call& call) {
  const auto tenant = call.caller.whole_tenant(call.tenant());
  v1::TenantActivity activity;
  control::describe_activity(*tenant, activity);
  const remote::Tier* tier = call.caller.parts().registry.tier();
  return json_response(
      {{"time", time_json(to_us(now()))},
       {"getpage_us", histogram_json(activity.read_us())},
       {"commit_us", histogram_json(activity.commit_us())},
       {"cache_hits", activity.cache_hits()},
       {"cache_misses", activity.cache_misses()},
       {"wal_bytes", activity.wal_bytes()},
       {"ingest_lag_bytes", activity.ingest_lag_bytes()},
       {"uploaded_bytes", tier != nullptr && call.caller.is_admin()
                              ? Json(tier->traffic.uploaded_bytes.load())
                              : Json()},
       {"upload_lag_seconds",
        tier != nullptr ? Json(static_cast<double>(activity.upload_lag_us()) / 1e6) : Json()}});
}

HttpResponse run_doctor(const Call& call) {
  call.caller.require_admin();
  std::vector<std::string> words{"doctor", "--json"};
  for (const std::string& each : call.overrides) words.push_back("--option=" + each);
  return accepted(call, words, Jobs::Output::kJson);
}

std::vector<Json> tenants_json(const Call& call) {
  std::vector<Json> all;
  const auto response = control::list_tenants(call.caller, {});
  for (const auto& each : response.tenants()) all.push_back(to_json(each));
  return all;
}

HttpResponse get_tenant(const Call& call) {
  call.caller.tenant(call.tenant());
  for (const Json& each : tenants_json(call)) {
    if (each["tenant"] == call.tenant()) return json_response(each);
  }
  throw Error(Code::kNotFound, "tenant \"{}\" has been deleted", call.tenant());
}

HttpResponse create_tenant(const Call& call) {
  call.caller.registry().require_free(call.text("name"));
  return accepted(call, {"init", call.text("name")});
}

HttpResponse update_tenant(const Call& call) {
  auto request = request_for<v1::SetTenantRequest>(call.tenant());
  const auto number = [&](const char* name) {
    return call.arguments[name].is_null() ? 0 : call.arguments[name].get<uint64_t>();
  };
  if (call.has("retention"))
    request.set_retention_seconds(parse_retention(call.text("retention")).count());
  if (call.has("weight")) request.set_weight(number("weight"));
  if (call.has("max_iops")) request.set_max_iops(number("max_iops"));
  if (call.has("max_bandwidth")) request.set_max_bytes_per_second(number("max_bandwidth"));
  if (call.has("quota_bytes")) request.set_quota_bytes(number("quota_bytes"));
  control::set_tenant(call.caller, request);
  return get_tenant(call);
}

HttpResponse delete_tenant(const Call& call) {
  call.caller.registry().find(call.tenant());
  std::vector<std::string> words{"tenant", "delete", call.tenant(), "--yes"};
  if (call.is_set("force")) words.emplace_back("--force");
  return accepted(call, words);
}

HttpResponse list_tokens(const Call& call) {
  std::vector<Json> all;
  const auto response = control::list_tokens(call.caller, {});
  for (const auto& each : response.tokens()) all.push_back(to_json(each));
  return sorted_page(call, all, "id");
}

HttpResponse create_token(const Call& call) {
  auto request = request_for<v1::CreateTokenRequest>(call.text("tenant"));
  request.set_branch(call.text("branch"));
  request.set_admin(call.is_set("admin"));
  request.set_note(call.text("note"));
  const v1::TokenInfo made = control::create_token(call.caller, request);
  Json token = to_json(made);
  token["token"] = made.token();
  return json_response(token, 201);
}

HttpResponse revoke_token(const Call& call) {
  v1::RevokeTokenRequest request;
  request.set_id(call.text("id"));
  control::revoke_token(call.caller, request);
  return no_content();
}

HttpResponse cancel_operation(const Call& call) {
  call.jobs.cancel(call.caller, call.text("id"));
  return no_content();
}

}  // namespace

Handlers sidecar_handlers() {
  return {{"getStatus", get_status},
          {"getActivity", get_activity},
          {"runDoctor", run_doctor},
          {"listTenants",
           [](const Call& call) { return sorted_page(call, tenants_json(call), "tenant"); }},
          {"getTenant", get_tenant},
          {"createTenant", create_tenant},
          {"updateTenant", update_tenant},
          {"deleteTenant", delete_tenant},
          {"listTokens", list_tokens},
          {"createToken", create_token},
          {"revokeToken", revoke_token},
          {"getOperation",
           [](const Call& call) {
             return json_response(call.jobs.describe(call.caller, call.text("id")));
           }},
          {"cancelOperation", cancel_operation}};
}

}  // namespace varve::api
