#include "sidecar/api/http/relay.h"

namespace varve::api {
namespace {

constexpr std::chrono::minutes kRelayTimeout{2};

// CBOR, since the texts need not be UTF-8.
std::string packed(const Json& json) {
  std::string bytes;
  Json::to_cbor(json, bytes);
  return bytes;
}

HttpResponse ask_member(const group::MemberRecord& member, const Call& call) {
  const HttpRequest& own = call.request;
  group::Request request = group::request_to(member.id(), group::Request::HTTP);
  request.set_data(packed(Json::array({call.caller.token_id(), own.method, own.path, own.query,
                                       own.header("content-type"), own.body})));
  const Json reply =
      Json::from_cbor(call.caller.parts().group->peers().call(request, kRelayTimeout).data());
  HttpResponse response{reply.at(0), reply.at(1)};
  reply.at(2).get_to(response.headers);
  return response;
}

std::vector<HttpResponse> ask_other_members(const Call& call) {
  std::vector<HttpResponse> responses;
  for (const group::MemberRecord& member : call.caller.parts().group->others_up()) {
    try {
      responses.push_back(ask_member(member, call));
    } catch (const Error& error) {
      // The status names the members that are down.
      if (error.code() != Code::kUnavailable) throw;
    }
  }
  return responses;
}

HttpResponse merged_status(const Call& call, const HttpResponse& own) {
  Json status = Json::parse(own.body);
  for (const HttpResponse& other : ask_other_members(call)) {
    if (other.status != 200) return other;
    const Json more = Json::parse(other.body);
    for (const char* list : {"branches", "servers"})
      status[list].insert(status[list].end(), more[list].begin(), more[list].end());
  }
  return json_response(status);
}

HttpResponse merged_tenants(const Call& call, const HttpResponse& own) {
  std::vector<HttpResponse> pages = ask_other_members(call);
  pages.push_back(own);
  std::vector<Json> all;
  for (const HttpResponse& page : pages) {
    if (page.status != 200) return page;
    for (const Json& each : Json::parse(page.body)) all.push_back(each);
  }
  // If one member has them all, its page says whether there are more.
  for (const HttpResponse& page : pages) {
    if (Json::parse(page.body).size() == all.size()) return page;
  }
  return sorted_page(call, std::move(all), "tenant");
}

// An operation stays on the member where it began.
HttpResponse find_operation(const Call& call, const std::function<HttpResponse()>& here) {
  try {
    return here();
  } catch (const Error& error) {
    if (error.code() != Code::kNotFound) throw;
    for (const HttpResponse& other : ask_other_members(call)) {
      if (other.status != 404) return other;
    }
    throw;
  }
}

}  // namespace

HttpResponse answer_for_group(const std::string& operation, const Call& call,
                              const std::function<HttpResponse()>& here) {
  if (operation == "getStatus") return merged_status(call, here());
  if (operation == "listTenants") return merged_tenants(call, here());
  if (operation.ends_with("Operation")) return find_operation(call, here);
  if (!call.has("tenant") || !call.caller.may_name(call.tenant())) return here();
  const auto primary =
      call.caller.parts().group->find_primary(call.tenant(), true, call.caller.cancelled());
  return primary ? ask_member(*primary, call) : here();
}

RelayedRequest RelayedRequest::decode(std::string_view bytes) {
  const Json fields = Json::from_cbor(bytes);
  RelayedRequest relayed{fields.at(0), {fields.at(1), fields.at(2)}};
  fields.at(3).get_to(relayed.request.query);
  relayed.request.headers["content-type"] = fields.at(4);
  relayed.request.body = fields.at(5);
  return relayed;
}

std::string encode_response(const HttpResponse& response) {
  return packed(Json::array({response.status, response.body, response.headers}));
}

}  // namespace varve::api
