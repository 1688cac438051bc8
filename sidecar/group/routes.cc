// Which member a call, or a PostgreSQL client, should go to.
#include "sidecar/group/group.h"

namespace varve::group {
namespace {

constexpr Clock::duration kSearchInterval = std::chrono::milliseconds(20);

}  // namespace

Group::Route Group::primary_now(const std::string& tenant) const {
  if (const auto steward = find_steward(tenant); steward && steward->is_serving()) return {};
  const Coordinator::Reading reading = coordinator_.reading();
  const View& view = *reading.view;
  const Assignment* assignment = view.assignment(tenant);
  std::string why;
  if (view.member(self()) == nullptr) {
    why = reading.problem.empty() ? options_.name + " is not a member" : reading.problem;
  } else if (assignment == nullptr && !registry_.has_folder(tenant)) {
    return {};
  } else if (assignment == nullptr || assignment->primary() == self()) {
    why = options_.name + " does not serve it yet";
  } else if (const MemberRecord* primary = view.member(assignment->primary());
             primary != nullptr && peers_.is_answering(primary->id())) {
    return *primary;
  } else {
    why = name_in(assignment->primary()) + " does not answer";
  }
  throw Error(Code::kUnavailable, "tenant \"{}\" has no primary just now: {}", tenant, why)
      .with_hint("\"varve group status\" shows the members.");
}

Group::Route Group::find_primary(const std::string& tenant, bool may_forward,
                                 const Cancelled& cancelled) {
  for (const Instant deadline = Clock::now() + kLongestSearch;;) {
    try {
      Route route = primary_now(tenant);
      if (!route || may_forward) return route;
      // The member that sent it here may have read etcd later than we.
      coordinator_.refresh();
      if (!primary_now(tenant)) return {};
    } catch (const Error&) {
      std::unique_lock lock(mutex_);
      if (is_stopping_ || Clock::now() > deadline || cancelled()) throw;
      changed_.wait_for(lock, kSearchInterval);
      continue;
    }
    throw branch::not_served(tenant);
  }
}

std::string Group::least_loaded(const View& view, const std::vector<std::string>& ids) const {
  std::map<std::string, size_t> tenants;
  for (const auto& [name, tenant] : view.tenants) ++tenants[tenant.record.primary()];
  return *std::ranges::min_element(
      ids, {}, [&](const std::string& id) { return std::pair(tenants[id], id != self()); });
}

Group::Route Group::place(const std::string& tenant, const Cancelled& cancelled) {
  coordinator_.refresh();
  const auto view = coordinator_.view();
  const std::vector<std::string> candidates = peers_.candidates(*view);
  if (view->assignment(tenant) != nullptr || candidates.empty())
    return find_primary(tenant, true, cancelled);
  const std::string id = least_loaded(*view, candidates);
  return id == self() ? Route() : *view->member(id);
}

bool Group::is_abandoned(const std::string& tenant) const {
  const auto view = coordinator_.view();
  const Assignment* assignment = view->assignment(tenant);
  return assignment != nullptr &&
         std::ranges::none_of(assignment->in_sync(),
                              [this](const auto& id) { return peers_.is_up(id); });
}

// A server stays where it is when its tenant moves, for as long as it has clients.
Group::Route Group::find_server(const BranchRef& ref) {
  if (has_server(ref)) return {};
  for (const MemberRecord& member : others_up()) {
    const Reply reply = peers_.last_reply(member.id());
    if (std::ranges::count(reply.awake(), ref.text()) > 0) return member;
  }
  // Pings lag, and leave out servers that were started by hand.
  if (Route member = ask_for_server(ref)) return member;
  return find_primary(ref.tenant, true, [] { return false; });
}

Group::Route Group::ask_for_server(const BranchRef& ref) const {
  for (const MemberRecord& member : others_up()) {
    Request request = request_to(member.id(), Request::FIND_SERVER, ref.tenant);
    request.set_data(ref.branch);
    try {
      if (!peers_.call(request, kSilence).awake().empty()) return member;
    } catch (const Error&) {
      // Its server, if it has one, is of no use.
    }
  }
  return {};
}

BranchRecord Group::describe_branch(const BranchRef& ref) {
  for (const Instant deadline = Clock::now() + kLongestSearch;;) {
    try {
      const Route primary = find_primary(ref.tenant, true, [] { return false; });
      if (!primary) return registry_.find(ref.tenant)->record_named(ref.branch);
      Request request = request_to(primary->id(), Request::DESCRIBE_BRANCH, ref.tenant);
      request.set_data(ref.branch);
      BranchRecord record;
      record.ParseFromString(peers_.call(request, kSilence).data());
      return record;
    } catch (const Error& error) {
      if (error.code() != Code::kUnavailable || Clock::now() > deadline) throw;
      std::this_thread::sleep_for(kSearchInterval);
    }
  }
}

std::vector<MemberRecord> Group::others_up() const {
  std::vector<MemberRecord> others;
  for (const auto view = coordinator_.view(); const auto& [name, member] : view->members) {
    if (member.record.id() != self() && peers_.is_answering(member.record.id()))
      others.push_back(member.record);
  }
  return others;
}

std::shared_ptr<void> Group::watch(const std::string& id, const std::string& tenant,
                                   std::function<void()> cancel) {
  const std::lock_guard lock(mutex_);
  if (is_stopping_) throw Error(Code::kUnavailable, "the sidecar is stopping");
  watches_.push_front({id, tenant, std::move(cancel)});
  return {nullptr, [this, place = watches_.begin()](void*) {
            const std::lock_guard ending(mutex_);
            watches_.erase(place);
          }};
}

void Group::cancel_lost_calls(const View& view) {
  const std::lock_guard lock(mutex_);
  for (const Watch& each : watches_) {
    const Assignment* assignment = view.assignment(each.tenant);
    if (!peers_.is_up(each.id) || (assignment != nullptr && assignment->primary() != each.id))
      each.cancel();
  }
}

}  // namespace varve::group
