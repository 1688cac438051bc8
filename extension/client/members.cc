#include "extension/client/members.h"

#include "common/address.h"
#include "extension/client/stream.h"
#include "extension/client/varve.pb.h"

namespace varve::client {

MemberChoice* member_choice = nullptr;

namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kProbeTimeout{700};
constexpr std::chrono::milliseconds kLookInterval{200};

class Probe final : public WaitPolicy {
 public:
  void still_waiting(std::string_view) override {
    if (Clock::now() > deadline_) throw Error(Code::kTimedOut, "the member has not answered");
  }

 private:
  Clock::time_point deadline_ = Clock::now() + kProbeTimeout;
};

// Empty if the member does not lead to the primary.
std::optional<bool> is_primary(const std::string& member, const v1::FindPrimaryRequest& request) {
  try {
    Probe probe;
    Stream stream(member, "FindPrimary");
    stream.send(request, probe, true);
    v1::FindPrimaryResponse response;
    stream.expect(response, probe);
    return response.is_here();
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace

std::string chosen_member(const std::string& addresses) {
  const std::vector<std::string> members = split_addresses(addresses);
  return members.at(member_choice != nullptr ? member_choice->index % members.size() : 0);
}

void look_for_primary(const std::string& addresses, const std::string& tenant,
                      const std::string& branch, bool is_held_up) {
  const std::vector<std::string> members = split_addresses(addresses);
  if (members.size() < 2) return;
  // If this process dies meanwhile, another can look once the longest search would have ended.
  auto due = member_choice->may_look_at.load();
  const auto longest = 2 * std::ssize(members) * kProbeTimeout;
  if (Clock::now() < due ||
      !member_choice->may_look_at.compare_exchange_strong(due, Clock::now() + longest))
    return;

  v1::FindPrimaryRequest request;
  request.mutable_branch()->set_tenant(tenant);
  request.mutable_branch()->set_branch(branch);
  const size_t present = member_choice->index % members.size();
  std::optional<size_t> best;
  bool has_failed = false;
  for (size_t step = 0; step < members.size(); ++step) {
    const size_t index = (present + step) % members.size();
    const std::optional<bool> answer = is_primary(members[index], request);
    if (step == 0) has_failed = !answer;
    if (answer && (!best || *answer)) best = index;
    if (answer.value_or(false) || (has_failed && !is_held_up)) break;
  }
  if (best && best != present) {
    member_choice->index = *best;
    ++member_choice->changes;
    if (has_failed) ++member_choice->escapes;
  }
  member_choice->may_look_at = Clock::now() + kLookInterval;
}

}  // namespace varve::client
