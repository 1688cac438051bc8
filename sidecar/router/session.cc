#include "sidecar/router/session.h"

#include <absl/cleanup/cleanup.h>

#include <thread>

#include "common/address.h"
#include "common/text.h"
#include "sidecar/control/logins.h"
#include "sidecar/io/logging.h"
#include "sidecar/router/referral.h"

namespace varve::router {
namespace {

using namespace std::chrono_literals;
using Visitor = compute::Supervisor::Visitor;

constexpr auto kOpeningTimeout = 5s;
constexpr auto kLoginTimeout = 10s;
constexpr auto kServerTimeout = 60s;  // For one that is starting, stopping or recovering.
constexpr auto kSuspectsDelay = 50ms;
constexpr char kTlsHandshake = 0x16;

enum AuthenticationCode { kSasl = 10, kSaslContinue, kSaslFinal };

const char* sqlstate_for(Code code) {
  if (code == Code::kInvalid || code == Code::kDamaged) return "08P01";  // protocol_violation
  if (code == Code::kDenied) return "28000";     // invalid_authorization_specification
  if (code == Code::kExhausted) return "53300";  // too_many_connections
  return "57P03";                                // cannot_connect_now
}

Refusal wrong_password(const std::string& role) {
  return {
      Message::fatal("28P01", fmt::format("password authentication failed for user \"{}\"", role))};
}

// Null if there are enough of them.
std::shared_ptr<void> take_place(std::atomic<int>& count) {
  constexpr int kMostStrangersBackends = 12;
  const std::shared_ptr<void> place(&count, [](std::atomic<int>* taken) { --*taken; });
  return ++count <= kMostStrangersBackends ? place : nullptr;
}

// Until `attempt` says that it has worked.
void keep_trying(const std::function<bool()>& attempt) {
  const auto deadline = std::chrono::steady_clock::now() + kServerTimeout;
  for (auto pause = 1ms; !attempt(); pause = std::min(2 * pause, 100ms)) {
    if (std::chrono::steady_clock::now() > deadline)
      throw Error(Code::kTimedOut, "the branch's server takes no connections");
    std::this_thread::sleep_for(pause);
  }
}

}  // namespace

Session::Session(Context context, UniqueFd socket, const Client& client)
    : context_(std::move(context)), wire_(std::move(socket)), client_(client) {}

Session::~Session() { context_.on_stage(Stage::kReleased); }

void Session::run() {
  try {
    if (!read_opening()) return;
    context_.on_stage(Stage::kLoggingIn);
    find_route();
    if (refer()) return;
    authenticate();
    context_.on_stage(Stage::kKnown);
    hand_over();
  } catch (const Refusal& refusal) {
    say(refusal.error);
  } catch (const Error& error) {
    if (error.code() != Code::kCancelled)
      say(Message::fatal(sqlstate_for(error.code()), error.what(), error.hint()));
  } catch (const std::exception& error) {
    say(Message::fatal("XX000", error.what()));
  }
}

void Session::say(const Message& error) noexcept {
  try {
    wire_.allow(1s);
    wire_.write(error.bytes());
  } catch (const std::exception&) {
    // It has gone.
  }
}

bool Session::read_opening() {
  wire_.allow(kOpeningTimeout);
  if (wire_.peek() == kTlsHandshake) {
    if (!context_.tls) return false;
    wire_.start_tls(context_.tls, true);
  }
  for (std::set<Opening::Kind> seen;;) {
    const std::string length = wire_.read(4);
    const std::string body = wire_.read(Opening::body_size(length));
    opening_ = Opening::parse(body);
    if (opening_.kind == Opening::Kind::kStartup) break;
    if (opening_.kind == Opening::Kind::kCancel) {
      forward_cancel(length + body, static_cast<pid_t>(opening_.backend_pid));
      if (context_.parts.group != nullptr) refer_cancel(*context_.parts.group, length + body);
      return false;
    }
    if (wire_.has_tls() || !seen.insert(opening_.kind).second)
      throw Error(Code::kInvalid, "encryption was asked for twice");
    const bool agrees = opening_.kind == Opening::Kind::kTlsRequest && context_.tls;
    wire_.write(agrees ? "S" : "N");
    if (agrees) wire_.start_tls(context_.tls, false);
  }
  if (wire_.has_tls() || is_loopback(client_.host())) return true;
  throw Error(Code::kDenied, "connections from other hosts need TLS")
      .with_hint("Add sslmode=require.");
}

void Session::find_route() {
  auto& parameters = opening_.parameters;
  auto route = Route::take_prefix(parameters["database"]);
  // Tools for physical replication send no database.
  if (!route) route = Route::take_prefix(parameters["user"]);
  if (!route) route = Route::of_host(wire_.server_name());
  if (!route) {
    throw Refusal{Message::fatal(
        "3D000", fmt::format("database \"{}\" names no branch", parameters["database"]),
        "Here a database is TENANT~BRANCH~NAME, as in the URL from \"varve url\".")};
  }
  route_ = *route;
  role_ = parameters["user"];
}

group::Group::Route Session::find_member(bool was_referred) const {
  group::Group& group = *context_.parts.group;
  if (!route_.past && (!was_referred || group.has_server(route_.ref)))
    return group.find_server(route_.ref);
  // The member that has sent it here may know of a later primary.
  if (was_referred && !context_.parts.registry.serves(route_.ref.tenant)) group.try_to_refresh();
  return group.find_primary(route_.ref.tenant, true, [] { return false; });
}

bool Session::refer() {
  group::Group* const group = context_.parts.group;
  const auto referral = Referral::take(group, opening_);
  if (referral) {
    client_ = referral->client;
    referred_binding_ = referral->binding;
  }
  if (group == nullptr) return false;
  Opening passed = opening_;
  passed.parameters["database"].insert(0, route_.prefix());
  const Referral own{client_, referred_binding_.value_or(wire_.certificate_hash())};
  group::Group::Route member;
  Wire there((UniqueFd()));
  // Pings take a while to show that a member has gone.
  for (const auto deadline = group::Clock::now() + group::kLongestSearch; !there.socket();) {
    if (member = find_member(referral.has_value()); !member) return false;
    try {
      there = own.send(*group, *member, passed);
    } catch (const Error&) {
      if (group::Clock::now() > deadline) throw;
      std::this_thread::sleep_for(100ms);
    }
  }
  wire_.allow(kLoginTimeout);
  if (opening_.wants_more) wire_.write(opening_.negotiation());
  // That router bounds the time of the login, and the number of strangers.
  context_.on_stage(Stage::kKnown);
  const auto watch =
      group->watch(member->id(), "", [&] { ::shutdown(there.socket().get(), SHUT_RDWR); });
  relay(wire_, there);
  return true;
}

std::string Session::url_password(const BranchRecord& branch) const {
  const BranchRecord::Login* login = control::find_login(branch, role_);
  if (login == nullptr || !(route_.past || login->opens_head()) ||
      control::is_revoked(context_.parts.tokens, *login))
    return "";
  return control::password_of(context_.parts.key, route_, branch, *login);
}

// Whatever is missing or fails here must look like a wrong password.
void Session::find_verifier() {
  verifier_ = context_.credentials.decoy(route_, role_);
  try {
    const BranchRecord branch = control::find_branch(context_.parts, route_.ref);
    branch_id_ = branch.id();
    url_password_ = url_password(branch);
    if (!url_password_.empty()) {
      verifier_ = context_.credentials.of_url(route_, role_, url_password_);
    } else if (!route_.past &&
               std::ranges::any_of(branch.logins(), &BranchRecord::Login::opens_head)) {
      find_roles_own_verifier();
    }
  } catch (const Refusal& refusal) {
    // To hide this one would mislead the users of a busy server, and a stranger cannot bring it on.
    if (refusal.error.field('C') == sqlstate_for(Code::kExhausted)) throw;
  } catch (const std::exception& error) {
    const auto* ours = dynamic_cast<const Error*>(&error);
    // After a wrong password, a client would not try the group's other members.
    if (ours != nullptr && ours->code() == Code::kUnavailable && context_.parts.group != nullptr)
      throw;
    if (ours == nullptr || ours->code() != Code::kNotFound)
      log::warn("could not look up a role of {}: {}", route_.ref.text(), error.what());
  }
}

void Session::find_roles_own_verifier() {
  compute::Supervisor& supervisor = context_.parts.supervisor;
  StrangersBackends& room = context_.strangers_backends;
  keep_trying([&] {
    if (const auto stored = supervisor.verifier_while_asleep(route_.ref, role_)) {
      verifier_ = Verifier::parse(*stored).value_or(verifier_);
      return true;
    }
    const auto server = supervisor.wake(route_.ref, Visitor::kStranger);
    const auto place = take_place(room.opening);
    if (!place) return false;
    auto backend = Backend::open(*server, client_, opening_, false);
    if (!backend) return false;
    const auto own = Verifier::parse(backend->stored_password());
    verifier_ = own.value_or(verifier_);
    // Otherwise it is opened again after the proof.
    if (own) counted_backend_ = take_place(room.awaiting_proof);
    if (counted_backend_) backend_ = std::move(backend);
    return true;
  });
}

void Session::authenticate() {
  const bool is_suspect = context_.credentials.is_suspect(client_.host());
  bool has_succeeded = false;
  const absl::Cleanup note = [&] {
    context_.credentials.note_login(client_.host(), has_succeeded);
  };
  const auto next = [&] {
    Message message = wire_.read_message();
    if (message.type != 'p') throw Error(Code::kInvalid, "expected a SASL response");
    return message.body;
  };
  const std::string binding = referred_binding_.value_or(wire_.certificate_hash());
  wire_.allow(kLoginTimeout);
  wire_.write((opening_.wants_more ? opening_.negotiation() : "") +
              Message::authentication(kSasl, Scram::mechanisms(!binding.empty())).bytes());
  const std::string first = next();

  const auto earliest = std::chrono::steady_clock::now() + kSuspectsDelay;
  find_verifier();
  if (is_suspect) std::this_thread::sleep_until(earliest);
  Scram scram(verifier_, binding, random_id());
  wire_.allow(kLoginTimeout);
  wire_.write(Message::authentication(kSaslContinue, scram.challenge(first)).bytes());
  const auto last = scram.check(next());
  if (!last) {
    log::info("a login as \"{}\" to {} from {} has failed", printable(role_.substr(0, 63)),
              route_.ref.text(), client_.host());
    throw wrong_password(role_);
  }
  wire_.write(Message::authentication(kSaslFinal, *last).bytes());
  counted_backend_.reset();
  has_succeeded = true;
}

compute::Supervisor::Hold Session::wake() {
  if (!route_.past) return control::wake_with_roles(context_.parts, route_.ref);
  auto server = context_.parts.supervisor.wake({route_.ref, branch_id_, *route_.past, true});
  control::make_role(*server, role_);
  return server;
}

void Session::hand_over() {
  keep_trying([&] {
    auto server = wake();
    if (!backend_ || backend_->server_pid() != server->pid)
      backend_ = Backend::open(*server, client_, opening_, route_.past.has_value());
    if (!backend_) return false;
    // The password may have changed since the challenge.
    if (url_password_.empty()
            ? Verifier::parse(backend_->stored_password()) != verifier_
            : url_password_ != url_password(control::find_branch(context_.parts, route_.ref)))
      throw wrong_password(role_);
    if (give_socket(server)) return true;
    backend_.reset();
    return false;
  });
}

bool Session::give_socket(compute::Supervisor::Hold& server) {
  if (!wire_.has_tls()) {
    context_.on_stage(Stage::kReleased);
    if (!backend_->take(wire_.socket())) return false;
    wire_ = Wire(UniqueFd());
    backend_->await_session();
    return true;
  }
  // The key stays here, out of reach of the server's superusers.
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends.data()) != 0)
    throw Error::system("could not make a pair of sockets");
  Wire plain((UniqueFd(ends[0])));
  if (!backend_->take(UniqueFd(ends[1]))) return false;
  backend_->await_session();
  backend_.reset();
  server.reset();
  relay(wire_, plain);
  return true;
}

}  // namespace varve::router
