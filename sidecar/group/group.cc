#include "sidecar/group/group.h"

#include "sidecar/io/logging.h"
#include "sidecar/io/reserve.h"
#include "sidecar/io/threads.h"

namespace varve::group {
namespace {

using namespace std::chrono_literals;

constexpr Document<Membership> kMembershipFile{"member", {"VARVEMEM", 1, "membership file"}};
constexpr auto kEtcdInterval = 250ms;
constexpr auto kUpkeepInterval = 50ms;
constexpr auto kLongestStop = 30s;

Membership load_membership(tenant::Registry& registry) {
  io::Disk& disk = registry.disk();
  disk.make_directory_durably(registry.home() / kStandbysFolder);
  if (disk.has(registry.home() / kMembershipFile.name))
    return kMembershipFile.read(disk, registry.home());
  Membership made;
  made.set_disk(random_id().substr(0, 16));
  kMembershipFile.write(disk, registry.home(), made);
  return made;
}

}  // namespace

Group::Group(tenant::Registry& registry, importing::Followers& followers,
             placement::Ownership& ownership, Options options)
    : registry_(registry),
      ownership_(ownership),
      options_(std::move(options)),
      membership_(load_membership(registry)),
      etcd_(options_.etcd_urls, options_.etcd_tls),
      coordinator_(etcd_, [this](const View& view) { note_view(view); }),
      peers_(options_.name + '/' + membership_.disk(), coordinator_, options_.identity),
      disk_probe_(registry.home()),
      context_{registry, followers, coordinator_, peers_, disk_probe_, [this] { note_change(); }},
      tokens_group_(membership_.group()) {}

Group::~Group() {
  stop();
  for (const auto& [name, steward] : std::exchange(stewards_, {})) steward->join();
}

void Group::start() {
  try {
    coordinator_.refresh();
    join();
  } catch (const Error& error) {
    // It joins when etcd is back, but a new member is more likely to have been set up wrongly.
    if (error.code() != Code::kUnavailable || membership_.group().empty()) throw;
  }
  for (const std::string& name : registry_.disk().list(registry_.home() / kStandbysFolder))
    unloadable_[name];
  reader_ = std::jthread([this](const std::stop_token& stop) { keep_reading_etcd(stop); });
  thread_ = std::jthread([this](const std::stop_token& stop) { run(stop); });
}

void Group::stop() {
  etcd_.stop();
  std::unique_lock lock(mutex_);
  is_stopping_ = true;
  changed_.notify_all();
  for (const Watch& each : watches_) each.cancel();
  const auto stewards = stewards_;
  lock.unlock();
  for (const auto& [name, steward] : stewards) steward->request_stop();
  reader_ = {};
  thread_ = {};
}

void Group::try_to_refresh() {
  try {
    if (coordinator_.reading().problem.empty()) coordinator_.refresh();
  } catch (const Error&) {
    return;
  }
}

bool Group::has_plain_etcd() const {
  return std::ranges::any_of(options_.etcd_urls,
                             [](const std::string& url) { return url.starts_with("http:"); });
}

void Group::join() {
  const std::string& bucket = registry_.require_tier().bucket.url();
  if (coordinator_.view()->group.id().empty()) {
    GroupRecord group;
    group.set_id(random_id());
    group.set_bucket(bucket);
    group.set_secret(random_id() + random_id());
    coordinator_.found(group);
  }
  const auto view = coordinator_.view();
  if (view->group.bucket() != bucket) {
    throw Error(Code::kRefused, "the group in this etcd uses {}, and not {}", view->group.bucket(),
                bucket)
        .with_hint("Give every member the same remote.url.");
  }
  if (membership_.group() != view->group.id()) {
    for (const TokenRecord& token : options_.own_tokens())
      coordinator_.set_token(token.id(), &token);
    Membership next = membership_;
    next.set_group(view->group.id());
    kMembershipFile.write(registry_.disk(), registry_.home(), next);
    membership_ = next;
    const std::lock_guard lock(mutex_);
    tokens_group_ = next.group();
  }

  MemberRecord record = options_.describe_self();
  record.set_id(self());
  const auto stored = view->members.find(options_.name);
  // A start ends a drain, and undoes a removal.
  if (joined_group_ == view->group.id() &&
      (view->member(self()) == nullptr ||
       stored->second.record.certificate() == record.certificate()))
    return;
  if (joined_group_ == view->group.id())
    record.set_is_draining(stored->second.record.is_draining());
  const int64_t revision = stored == view->members.end() ? 0 : stored->second.revision;
  if (coordinator_.swap_member(options_.name, revision, &record)) joined_group_ = view->group.id();
}

void Group::keep_reading_etcd(const std::stop_token& stop) {
  io::name_thread("varve etcd");
  for (bool was_failing = false; !stop.stop_requested();) {
    try {
      coordinator_.refresh();
      join();
      options_.share_revocations();
      if (std::exchange(was_failing, false)) log::info("etcd answers again");
    } catch (const std::exception& error) {
      if (!std::exchange(was_failing, true) && !stop.stop_requested())
        log::warn("{}", error.what());
    }
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, stop, kEtcdInterval, [] { return false; });
  }
}

void Group::note_view(const View& view) {
  // Any member's router may have to check a URL's password.
  for (const io::Reserve room; const auto& [tenant, secrets] : view.secrets)
    write_secrets(registry_.home(), secrets, kKeysFolder);
  // Until a group has been given this sidecar's tokens, its list must not replace them.
  std::unique_lock lock(mutex_);
  const bool has_ours = !tokens_group_.empty() && view.group.id() == tokens_group_;
  lock.unlock();
  if (has_ours) options_.set_tokens(view.tokens);
}

void Group::note_change() {
  const std::lock_guard lock(mutex_);
  changed_.notify_all();
}

void Group::run(const std::stop_token& stop) {
  io::name_thread("varve group");
  for (std::shared_ptr<const View> last; !stop.stop_requested();) {
    const auto view = coordinator_.view();
    peers_.update(*view);
    cancel_lost_calls(*view);
    tend_stewards(*view, view != last);
    last = view;
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, stop, kUpkeepInterval, [&] { return coordinator_.view() != last; });
  }
}

void Group::tend_stewards(const View& view, bool has_news) {
  if (!has_news && Clock::now() < stewards_due_at_) return;
  stewards_due_at_ = Clock::now() + kSilence;
  std::vector<std::string> wanted = registry_.folder_names();
  for (const auto& [name, tenant] : view.tenants) {
    if (std::ranges::count(tenant.record.in_sync(), self()) > 0) wanted.push_back(name);
  }
  std::unique_lock lock(mutex_);
  for (const auto& [name, why] : unloadable_) wanted.push_back(name);
  std::vector<std::shared_ptr<Steward>> all;
  all.reserve(stewards_.size());
  for (const auto& [name, steward] : stewards_) all.push_back(steward);
  std::erase_if(stewards_, [](const auto& each) { return each.second->is_done(); });
  lock.unlock();
  for (const auto& steward : all) steward->wake();
  for (const std::string& name : wanted) {
    try {
      steward_of(name);
    } catch (const std::exception&) {
      // problems_of() has it.
    }
  }
}

std::shared_ptr<Steward> Group::find_steward(const std::string& tenant) const {
  const std::lock_guard lock(mutex_);
  const auto found = stewards_.find(tenant);
  return found == stewards_.end() ? nullptr : found->second;
}

std::shared_ptr<Steward> Group::steward_of(const std::string& tenant) {
  auto known = find_steward(tenant);  // If it is done, it ends after the lock is let go.
  if (known && !known->is_done()) return known;
  check_name("tenant", tenant);
  const std::lock_guard lock(mutex_);
  if (is_stopping_) throw Error(Code::kUnavailable, "the sidecar is stopping");
  if (stewards_.contains(tenant) && !stewards_.at(tenant)->is_done()) return stewards_.at(tenant);
  try {
    const auto made = std::make_shared<Steward>(tenant, context_);
    made->start();
    unloadable_.erase(tenant);
    return stewards_[tenant] = made;
  } catch (const std::exception& error) {
    unloadable_[tenant] = error.what();
    throw;
  }
}

std::map<std::string, std::string> Group::problems_of(const std::string& id) const {
  if (id != self()) {
    const Reply reply = peers_.last_reply(id);
    return {reply.problems().begin(), reply.problems().end()};
  }
  std::unique_lock lock(mutex_);
  auto problems = unloadable_;
  const auto stewards = stewards_;
  lock.unlock();
  for (const auto& [name, steward] : stewards) problems[name] = steward->problem();
  std::erase_if(problems, [](const auto& each) { return each.second.empty(); });
  return problems;
}

bool Group::trusts(std::string_view certificate) const {
  const auto view = coordinator_.view();
  return !certificate.empty() && std::ranges::any_of(view->members, [&](const auto& each) {
    return each.second.record.certificate() == certificate;
  });
}

Reply Group::answer(const Request& request) {
  if (request.to() != self())
    throw Error(Code::kUnavailable, "it is now {}, with another disk or name", options_.name);
  Reply reply;
  switch (request.kind()) {
    case Request::OFFER:
      *reply.mutable_receipt() = steward_of(request.tenant())->answer(request.offer());
      break;
    case Request::PING:
      for (const std::string& ref : options_.awake_branches()) reply.add_awake(ref);
      for (const auto& [name, why] : problems_of(self())) (*reply.mutable_problems())[name] = why;
      break;
    case Request::REFRESH:
      coordinator_.refresh();
      peers_.hurry();
      break;
    case Request::FLUSH:
      ownership_.sync(*registry_.find(request.tenant()), false, [] { return false; });
      break;
    case Request::PROMOTE:
      coordinator_.refresh();
      steward_of(request.tenant())->take_over();
      break;
    case Request::DESCRIBE_BRANCH:
      find_primary(request.tenant(), false, [] { return true; });
      reply.set_data(
          registry_.find(request.tenant())->record_named(request.data()).SerializeAsString());
      break;
    case Request::CANCEL:
      options_.cancel_query(request.data());
      break;
    case Request::REMOVE_SERVERS:
      options_.remove_servers(BranchRef::parse(request.tenant() + '/' + request.data()));
      break;
    case Request::HTTP:
      reply.set_data(options_.answer_http(request.data()));
      break;
    case Request::STOP_SERVERS:
    case Request::STOP_IDLE_SERVERS:
      options_.stop_servers({request.tenant(), request.data()},
                            request.kind() == Request::STOP_SERVERS);
      break;
    case Request::FIND_SERVER:
      if (const auto ref = BranchRef::parse(request.tenant() + '/' + request.data());
          has_server(ref))
        reply.add_awake(ref.text());
      break;
    case Request::FORECAST:
      reply.set_data(
          registry_.find(request.tenant())->mirror()->folder().forecast().SerializeAsString());
      break;
    case Request::PREFETCH:
      steward_of(request.tenant())->prefetch(Clock::now() + 1min);
      break;
    default:
      throw Error(Code::kInvalid, "member {} is too old for that request", options_.name);
  }
  return reply;
}

Reply Group::ask(const Request& request, Clock::duration timeout) {
  return request.to() == self() ? answer(request) : peers_.call(request, timeout);
}

size_t Group::spread() {
  std::vector<std::future<Reply>> replies;
  for (const auto view = coordinator_.view(); const auto& each : view->members) {
    const std::string& id = each.second.record.id();
    if (id == self()) continue;
    replies.push_back(std::async(std::launch::async, [this, id] {
      return peers_.call(request_to(id, Request::REFRESH),
                         peers_.is_up(id) ? kSilence : kHeartbeat);
    }));
  }
  size_t count = 0;
  for (auto& reply : replies) {
    try {
      reply.get();
      ++count;
    } catch (const Error&) {
      // It reads etcd by itself too.
    }
  }
  return count;
}

void Group::enrol(const std::string& tenant) {
  // It has the bucket's root, so whatever the group had of that name is no more.
  coordinator_.refresh();
  if (const auto view = coordinator_.view();
      view->assignment(tenant) != nullptr && view->assignment(tenant)->primary() != self())
    coordinator_.swap_tenant(tenant, view->tenants.at(tenant).revision, nullptr);
  steward_of(tenant)->note_problem("");
  for (auto steward = steward_of(tenant); !steward->is_serving(); steward = steward_of(tenant)) {
    steward->wake();
    const Coordinator::Reading now = coordinator_.reading();
    std::string problem = steward->problem() + now.problem;
    if (now.view->member(self()) == nullptr) problem = options_.name + " is not a member";
    if (!problem.empty()) {
      throw Error(Code::kRefused, "tenant \"{}\" is here, but the group does not serve it yet: {}",
                  tenant, problem);
    }
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, kUpkeepInterval);
  }
  spread();
  note_change();
}

std::function<void()> Group::prepare_to_retire(const std::string& tenant) {
  const auto view = coordinator_.view();
  const Assignment* assignment = view->assignment(tenant);
  return [this, tenant, enrolment = assignment != nullptr ? assignment->enrolment() : ""] {
    retire(tenant, enrolment);
  };
}

void Group::retire(const std::string& tenant, const std::string& enrolment) {
  try {
    for (;;) {
      const auto view = coordinator_.view();
      const Assignment* assignment = view->assignment(tenant);
      if (assignment == nullptr || assignment->enrolment() != enrolment) break;
      coordinator_.swap_tenant(tenant, view->tenants.at(tenant).revision, nullptr);
    }
    if (!coordinator_.view()->assignment(tenant)) coordinator_.set_secrets(tenant, nullptr);
    spread();
  } catch (const Error& error) {
    // The next member to take it over finds that it has gone.
    log::warn("{}", error.what());
  }
}

void Group::remove_servers_elsewhere(const BranchRef& ref) const {
  for (const MemberRecord& member : others_up()) {
    Request request = request_to(member.id(), Request::REMOVE_SERVERS, ref.tenant);
    request.set_data(ref.branch);
    try {
      peers_.call(request, kStall);
    } catch (const Error& error) {
      log::warn("a directory of {} may be left: {}", ref.text(), error.what());
    }
  }
}

void Group::stop_servers_elsewhere(const BranchRef& ref, bool interrupts) const {
  for (const MemberRecord& member : others_up()) {
    Request request = request_to(
        member.id(), interrupts ? Request::STOP_SERVERS : Request::STOP_IDLE_SERVERS, ref.tenant);
    request.set_data(ref.branch);
    try {
      peers_.call(request, kLongestStop);
    } catch (const Error&) {
      // Whoever needs the branch to itself will find that it still has a server.
    }
  }
}

void Group::share_secrets(const std::string& tenant) { steward_of(tenant)->share_secrets(); }

void Group::set_token(const std::string& id, const TokenRecord* token) {
  coordinator_.set_token(id, token);
  if (spread() > 0 || token == nullptr) return;
  coordinator_.set_token(id, nullptr);
  throw Error(Code::kUnavailable, "no second member could store the token")
      .with_hint("\"varve group status\" shows the members.");
}

}  // namespace varve::group
