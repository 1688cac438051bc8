// Moves that an administrator asks for. Each is a failover that does not wait for a failure.
#include <absl/strings/str_join.h>

#include "sidecar/group/group.h"
#include "sidecar/io/logging.h"

namespace varve::group {
namespace {

constexpr Clock::duration kLongestMove = std::chrono::minutes(10);
// For the standbys of a tenant that has just moved, or that a drain is waiting for.
constexpr Clock::duration kLongestCatchUp = std::chrono::seconds(30);

bool is_in_sync(const Assignment& assignment, const std::string& id) {
  return std::ranges::count(assignment.in_sync(), id) > 0;
}

// Says whether it came true in time.
bool await_view(Coordinator& coordinator, const Cancelled& cancelled,
                const std::function<bool(const View&)>& condition) {
  const Instant deadline = Clock::now() + kLongestCatchUp;
  for (coordinator.refresh(); !condition(*coordinator.view()); coordinator.refresh()) {
    if (Clock::now() > deadline || cancelled()) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
  return true;
}

}  // namespace

const View::Stored<MemberRecord>& Group::require_member(const View& view,
                                                        const std::string& name) const {
  if (view.members.contains(name)) return view.members.at(name);
  throw Error(Code::kNotFound, "the group has no member \"{:.100}\"", name)
      .with_hint("\"varve group status\" shows the members.");
}

std::string Group::switch_over(const std::string& tenant, const std::string& to) {
  coordinator_.refresh();
  auto view = coordinator_.view();
  if (view->assignment(tenant) == nullptr)
    throw Error(Code::kNotFound, "the group has no tenant \"{:.100}\"", tenant);
  const std::string from = view->assignment(tenant)->primary();
  std::vector<std::string> heirs = peers_.candidates(*view);
  std::erase(heirs, from);
  if (!to.empty()) {
    const MemberRecord& named = require_member(*view, to).record;
    if (named.id() == from) return to;
    if (std::ranges::count(heirs, named.id()) == 0)
      throw Error(Code::kRefused, "{} is {}", to, named.is_draining() ? "drained" : "down");
    heirs = {named.id()};
  }
  if (heirs.empty()) throw Error(Code::kRefused, "no other member can take \"{}\"", tenant);
  const auto lacks_it = [&](const std::string& id) {
    return view->assignment(tenant) == nullptr || !is_in_sync(*view->assignment(tenant), id);
  };
  await_view(
      coordinator_, [] { return false; },
      [&](const View&) {
        view = coordinator_.view();
        return !std::ranges::all_of(heirs, lacks_it) || view->assignment(tenant) == nullptr ||
               static_cast<size_t>(view->assignment(tenant)->in_sync_size()) >= Leader::kCopies;
      });
  std::erase_if(heirs, lacks_it);
  if (heirs.empty()) {
    throw Error(Code::kRefused, "{} in sync with \"{}\"",
                to.empty() ? "no other member is" : to + " is not", tenant)
        .with_hint("\"varve group status\" shows the members that are.");
  }
  const std::string heir = least_loaded(*view, heirs);
  if (peers_.is_up(from)) {
    // It also shows that the bucket, which the heir needs, is there.
    ask(request_to(from, Request::FLUSH, tenant), kLongestMove);
    ask(request_to(heir, Request::PREFETCH, tenant), kLongestMove);
    ask(request_to(from, Request::FLUSH, tenant), kLongestMove);
  }
  ask(request_to(heir, Request::PROMOTE, tenant), kLongestMove);
  coordinator_.refresh();
  spread();
  return name_in(heir);
}

// Returns the tenants of which it still has a copy that counts.
std::vector<std::string> Group::hand_over_all(const std::string& id, const Cancelled& cancelled) {
  for (const auto view = coordinator_.view(); const auto& [name, tenant] : view->tenants) {
    if (cancelled()) throw caller_gone();
    const auto latest = coordinator_.view();
    if (const Assignment* now = latest->assignment(name); now != nullptr && now->primary() == id)
      switch_over(name, "");
  }
  std::vector<std::string> kept;
  await_view(coordinator_, cancelled, [&](const View& view) {
    kept.clear();
    for (const auto& [name, tenant] : view.tenants) {
      if (is_in_sync(tenant.record, id)) kept.push_back(name);
    }
    return kept.empty() || peers_.candidates(view).size() < 2;
  });
  return kept;
}

std::string Group::drain(const std::string& name, const Cancelled& cancelled) {
  MemberRecord member;
  int64_t revision = 0;
  do {
    coordinator_.refresh();
    const auto view = coordinator_.view();
    member = require_member(*view, name).record;
    revision = view->members.at(name).revision;
    std::vector<std::string> others = peers_.candidates(*view);
    std::erase(others, member.id());
    if (others.empty() && !view->tenants.empty())
      throw Error(Code::kRefused, "no other member can take the tenants of {}", name);
    member.set_is_draining(true);
  } while (!coordinator_.swap_member(name, revision, &member));
  spread();
  const std::vector<std::string> kept = hand_over_all(member.id(), cancelled);
  if (cancelled()) throw caller_gone();
  std::vector<std::string> warnings;
  if (!kept.empty()) {
    warnings.push_back(
        fmt::format("Without {}, these have one copy, and their commits wait for a second: {}",
                    name, absl::StrJoin(kept, ", ")));
  }
  if (!peers_.is_answering(member.id())) return absl::StrJoin(warnings, "\n");
  ask(request_to(member.id(), Request::STOP_IDLE_SERVERS), kLongestMove);
  if (const Reply reply = ask(request_to(member.id(), Request::PING), kSilence);
      !reply.awake().empty()) {
    warnings.push_back(fmt::format(
        "These have servers with clients on {}, who must connect again when it stops: {}", name,
        absl::StrJoin(reply.awake(), ", ")));
  }
  return absl::StrJoin(warnings, "\n");
}

std::string Group::remove(const std::string& name, const Cancelled& cancelled) {
  std::string warning = drain(name, cancelled);
  const auto view = coordinator_.view();
  const auto& [member, revision] = require_member(*view, name);
  // Nothing would lead them to their tenants any more.
  if (peers_.is_answering(member.id()))
    ask(request_to(member.id(), Request::STOP_SERVERS), kLongestMove);
  if (!member.is_draining() || !coordinator_.swap_member(name, revision, nullptr))
    throw Error(Code::kRefused, "{} has just started again", name);
  spread();
  return warning;
}

}  // namespace varve::group
