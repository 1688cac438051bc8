// Branches, with their servers and URLs.
#include <absl/strings/ascii.h>

#include "sidecar/api/http/handlers.h"

namespace varve::api {
namespace {

constexpr std::chrono::minutes kRetryTime{10};

std::vector<v1::BranchInfo> branches_of(const Call& call) {
  std::vector<v1::BranchInfo> all;
  control::list_branches(call.caller, request_for<v1::ListBranchesRequest>(call.tenant()),
                         [&](const v1::BranchInfo& each) { all.push_back(each); });
  return all;
}

// Empty also if the caller may not use it.
std::optional<v1::BranchInfo> find_branch(const Call& call, const std::string& name) {
  const auto all = branches_of(call);
  const auto found = std::ranges::find(all, name, &v1::BranchInfo::name);
  return found == all.end() ? std::nullopt : std::optional(*found);
}

v1::BranchInfo require_branch(const Call& call) {
  const BranchRef ref = call.ref();
  call.caller.tenant_of(request_for<v1::GetStatusRequest>(ref).branch())->record_named(ref.branch);
  if (const auto found = find_branch(call, ref.branch)) return *found;
  throw Error(Code::kNotFound, "there is no branch {}", ref.text());
}

int64_t expiry_us(const Call& call) {
  return call.arguments.value("expires", Json()).is_null()
             ? 0
             : to_us(now() + parse_duration(call.text("expires")));
}

v1::BranchInfo renew_expiry(const Call& call, const BranchRef& ref) {
  auto request = request_for<v1::SetExpiryRequest>(ref);
  request.set_expires_us(expiry_us(call));
  return control::set_expiry(call.caller, request);
}

Lsn resolve(const Call& call, const BranchRef& ref, const Point& point) {
  auto request = request_for<v1::ResolvePointRequest>(ref);
  proto::set_point(*request.mutable_point(), point);
  return {control::resolve_point(call.caller, request).lsn()};
}

std::string url_for(const Call& call, const Moment& moment) {
  auto request = request_for<v1::GetUrlRequest>(moment.ref);
  if (moment.point) proto::set_point(*request.mutable_point(), *moment.point);
  request.set_role(call.text("role"));
  request.set_database(call.text("database"));
  request.set_new_password(call.is_set("new_password"));
  return control::get_url(call.caller, request).url();
}

bool is_from_a_retry(const Call& call, const v1::BranchInfo& branch, const Moment& from) {
  // Or a namesake that was meant to last would be given an end.
  const bool is_as_lasting = (branch.expires_us() == 0) == (expiry_us(call) == 0);
  if (branch.parent() != from.ref.branch || !is_as_lasting) return false;
  if (!from.point) return true;
  // A point such as "10 minutes ago" has moved on since the first try.
  const std::string text = absl::AsciiStrToLower(absl::StripAsciiWhitespace(call.text("from")));
  if (text.ends_with("ago") || text.ends_with("now"))
    return now() - time_from_us(branch.created_us()) < kRetryTime;
  return resolve(call, from.ref, *from.point).value == branch.fork_lsn();
}

HttpResponse create_branch(const Call& call) {
  const Moment from = call.moment(call.text("from"));
  const BranchRef ref{call.tenant(), call.text("name")};
  v1::CreateBranchRequest request;
  proto::set_branch(*request.mutable_from(), from.ref);
  proto::set_point(*request.mutable_point(), from.point.value_or(HeadPoint{}));
  request.set_name(ref.branch);
  request.set_expires_us(expiry_us(call));
  Json made;
  int status = 201;
  try {
    made = to_json(control::create_branch(call.caller, request));
  } catch (const Error& error) {
    const auto there = error.code() == Code::kExists ? find_branch(call, ref.branch) : std::nullopt;
    if (!there || !call.is_set("if_not_exists") || !is_from_a_retry(call, *there, from)) throw;
    made = to_json(request.expires_us() != 0 ? renew_expiry(call, ref) : *there);
    status = 200;
  }
  const bool has_url = call.has("role") || !call.caller.parts().router.host_and_port.empty();
  try {
    made["url"] = has_url ? Json(url_for(call, {ref})) : Json();
  } catch (const Error&) {
    if (status == 201)
      control::delete_branch(call.caller, request_for<v1::DeleteBranchRequest>(ref));
    throw;
  }
  return json_response(made, status);
}

HttpResponse list_branches(const Call& call) {
  std::vector<Json> all;
  for (const v1::BranchInfo& each : branches_of(call)) all.push_back(to_json(each));
  return sorted_page(call, std::move(all), "branch");
}

HttpResponse update_branch(const Call& call) {
  expiry_us(call);  // So that a mistake in it changes nothing.
  if (call.has("protected")) {
    auto request = request_for<v1::ProtectBranchRequest>(call.ref());
    request.set_is_protected(call.is_set("protected"));
    control::protect_branch(call.caller, request);
  }
  if (call.has("expires")) renew_expiry(call, call.ref());
  return json_response(to_json(require_branch(call)));
}

HttpResponse delete_branch(const Call& call) {
  auto request = request_for<v1::DeleteBranchRequest>(call.ref());
  request.set_force(call.is_set("force"));
  if (!call.is_set("if_exists") || find_branch(call, call.ref().branch))
    control::delete_branch(call.caller, request);
  return no_content();
}

HttpResponse reset_branch(const Call& call) {
  auto request = request_for<v1::ResetBranchRequest>(call.ref());
  request.set_dry_run(true);
  control::reset_branch(call.caller, request);
  std::vector<std::string> words{"branch", "reset", call.ref().text()};
  if (call.is_set("accept_new")) words.emplace_back("--accept-new");
  return accepted(call, words);
}

HttpResponse restore_branch(const Call& call) {
  const Lsn lsn = resolve(call, call.ref(), read_point(call.text("to")));
  auto request = request_for<v1::RestoreBranchRequest>(call.ref());
  proto::set_point(*request.mutable_point(), lsn);
  request.set_dry_run(true);
  control::restore_branch(call.caller, request);
  return accepted(call,
                  {"branch", "restore", call.ref().text(), "--to", lsn_text(lsn.value), "--yes"});
}

HttpResponse get_url(const Call& call) {
  Moment moment{call.ref()};
  if (call.has("at")) moment.point = read_point(call.text("at"));
  return json_response({{"url", url_for(call, moment)}});
}

HttpResponse list_servers(const Call& call) {
  Json all = Json::array();
  const auto status =
      control::get_status(call.caller, request_for<v1::GetStatusRequest>(call.ref()));
  for (const auto& each : status.servers()) all.push_back(to_json(each));
  return json_response(all);
}

HttpResponse start_server(const Call& call) {
  call.caller.require_admin();
  require_branch(call);
  if (call.caller.parts().router.host_and_port.empty())
    return accepted(call, {"start", call.ref().text(), "--json"}, Jobs::Output::kJson);
  control::wake_server(call.caller, request_for<v1::WakeServerRequest>(call.ref()));
  return no_content();
}

HttpResponse stop_server(const Call& call) {
  call.caller.require_admin();
  require_branch(call);
  return accepted(call, {"stop", call.ref().text()});
}

}  // namespace

Handlers branch_handlers() {
  return {
      {"listBranches", list_branches},
      {"createBranch", create_branch},
      {"getBranch", [](const Call& call) { return json_response(to_json(require_branch(call))); }},
      {"updateBranch", update_branch},
      {"deleteBranch", delete_branch},
      {"resetBranch", reset_branch},
      {"restoreBranch", restore_branch},
      {"getUrl", get_url},
      {"listServers", list_servers},
      {"startServer", start_server},
      {"stopServer", stop_server}};
}

}  // namespace varve::api
