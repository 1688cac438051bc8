// A branch's past: its log and chart, diff and undo.
#include <absl/strings/str_split.h>

#include "sidecar/api/http/handlers.h"

namespace varve::api {
namespace {

Lsn parse_cursor(const std::string& text) {
  const Point point = read_point(text);
  if (const Lsn* lsn = std::get_if<Lsn>(&point); lsn != nullptr && *lsn != Lsn{}) return *lsn;
  throw Error(Code::kInvalid, "\"after\" is the LSN of a commit");
}

HttpResponse list_commits(const Call& call) {
  auto request = request_for<v1::ListCommitsRequest>(call.ref());
  request.set_newest_first(call.text("order") == "newest");
  if (call.has("since")) proto::set_point(*request.mutable_since(), read_point(call.text("since")));
  if (call.has("until")) proto::set_point(*request.mutable_until(), read_point(call.text("until")));
  if (call.has("after")) {
    const Lsn last = parse_cursor(call.text("after"));
    if (request.newest_first()) request.mutable_until()->set_lsn(last.value - 1);
    if (!request.newest_first()) request.mutable_since()->set_lsn(last.value);
  }
  request.set_database(call.text("database"));
  request.set_table(call.text("table"));
  const std::vector<std::string> kinds = absl::StrSplit(call.text("kind"), ',', absl::SkipEmpty());
  *request.mutable_kinds() = {kinds.begin(), kinds.end()};
  request.set_min_rows(call.arguments["min_rows"]);
  request.set_skip_empty(!call.is_set("all"));
  request.set_limit(call.arguments["limit"].get<uint64_t>() + 1);
  Json commits = Json::array();
  control::list_commits(call.caller, request, [&](const v1::ListCommitsResponse& response) {
    for (const v1::Commit& each : response.commits()) commits.push_back(to_json(each));
  });
  return page_response(call, std::move(commits), "lsn");
}

Time time_in(const Call& call, const char* name, Time otherwise) {
  const Point point = call.has(name) ? read_point(call.text(name)) : otherwise;
  if (const Time* time = std::get_if<Time>(&point)) return *time;
  if (std::holds_alternative<HeadPoint>(point)) return now();
  throw Error(Code::kInvalid, "\"{}\" must be a time", name);
}

HttpResponse get_chart(const Call& call) {
  const control::Target branch(call.caller, request_for<v1::GetStatusRequest>(call.ref()).branch());
  const Time first = branch->horizon().time;
  const Time last = std::max(first, now());
  const history::Chart chart = call.caller.parts().timelines.of(*branch)->chart(
      branch::History(*branch, call.caller.cancelled()),
      std::clamp(time_in(call, "since", first), first, last),
      std::clamp(time_in(call, "until", last), first, last), call.arguments["bars"],
      call.text("table"));
  Json bars = Json::array();
  for (const auto& [inserted, updated, deleted, ddl] : chart.bars)
    bars.push_back(
        {{"inserted", inserted}, {"updated", updated}, {"deleted", deleted}, {"ddl", ddl}});
  return json_response({{"window_start", time_json(to_us(first))},
                        {"start", time_json(to_us(chart.start))},
                        {"step_seconds", chart.step.count()},
                        {"progress", chart.progress},
                        {"tables", chart.tables},
                        {"bars", bars}});
}

// With a sign, so that no value is taken for an option.
void add_option(const Call& call, const char* name, const char* option,
                std::vector<std::string>& words) {
  if (!call.text(name).empty()) words.push_back(fmt::format("{}={}", option, call.text(name)));
}

// Resolving it checks the caller's permission too.
std::string pinned(const Call& call, const char* name) {
  const Moment moment = call.moment(call.text(name));
  auto request = request_for<v1::ResolvePointRequest>(moment.ref);
  proto::set_point(*request.mutable_point(), moment.point.value_or(HeadPoint{}));
  const uint64_t lsn = control::resolve_point(call.caller, request).lsn();
  return moment.ref.text() + (moment.point ? '@' + lsn_text(lsn) : "");
}

HttpResponse diff(const Call& call) {
  std::vector<std::string> words{"diff", pinned(call, "from"), pinned(call, "to")};
  add_option(call, "database", "--database", words);
  add_option(call, "table", "--table", words);
  if (call.is_set("schema")) words.emplace_back("--schema");
  if (call.is_set("sql")) {
    words.emplace_back("--sql");
    return accepted(call, words, Jobs::Output::kScript);
  }
  words.insert(words.end(), {"--rows=" + call.arguments["rows"].dump(), "--json"});
  return accepted(call, words, Jobs::Output::kJson);
}

HttpResponse undo(const Call& call) {
  const control::Target permitted(call.caller,
                                  request_for<v1::GetStatusRequest>(call.ref()).branch());
  std::vector<std::string> words{"undo", call.ref().text()};
  for (const Json& xid : call.arguments["xids"]) words.push_back("--xid=" + xid.dump());
  add_option(call, "table", "--table", words);
  add_option(call, "on_conflict", "--on-conflict", words);
  if (!call.is_set("apply")) return accepted(call, words, Jobs::Output::kScript);
  // It would start a server on this host, and leave it running.
  if (call.caller.parts().router.host_and_port.empty()) call.caller.require_admin();
  words.emplace_back("--apply");
  return accepted(call, words);
}

}  // namespace

Handlers history_handlers() {
  return {{"listCommits", list_commits}, {"getChart", get_chart}, {"diff", diff}, {"undo", undo}};
}

}  // namespace varve::api
