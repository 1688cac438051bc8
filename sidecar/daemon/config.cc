#include "sidecar/daemon/config.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <toml++/toml.h>

#include <charconv>
#include <functional>
#include <sstream>

#include "common/address.h"
#include "common/branch_ref.h"
#include "common/error.h"
#include "common/home.h"
#include "common/posix.h"
#include "common/spelling.h"
#include "common/times.h"
#include "sidecar/group/etcd.h"

namespace varve::daemon {
namespace {

using Setter = std::function<void(Config&, const std::string&)>;

bool parse_switch(const std::string& text) {
  const std::string word = absl::AsciiStrToLower(text);
  bool value = word == "on";
  if (word == "on" || word == "off" || absl::SimpleAtob(word, &value)) return value;
  throw Error(Code::kInvalid, "\"{}\" is neither true nor false", text)
      .with_hint(spelling_hint(text, {"true", "false"}));
}

uint64_t parse_count(const std::string& text, uint64_t most) {
  uint64_t value = 0;
  if (absl::SimpleAtoi(text, &value) && value >= 1 && value <= most) return value;
  throw Error(Code::kInvalid, "\"{}\" is not a number from 1 to {}", text, most);
}

uint64_t parse_layer_size(const std::string& text) {
  const uint64_t size = parse_size(text);
  if (size >= (64 << 10) && size <= (512 << 20)) return size;
  throw Error(Code::kInvalid, "\"{}\" is not between 64kB and 512MB", text);
}

uint64_t parse_disk_limit(const std::string& text) {
  const uint64_t size = parse_size(text);
  if (size == 0 || size >= (16 << 20)) return size;
  throw Error(Code::kInvalid, "\"{}\" is less than 16MB", text).with_hint("0 means no limit.");
}

std::chrono::milliseconds parse_wait(const std::string& text) {
  const auto wait = std::chrono::ceil<std::chrono::milliseconds>(parse_duration(text));
  if (wait >= std::chrono::milliseconds(100) && wait <= std::chrono::days(1)) return wait;
  throw Error(Code::kInvalid, "\"{}\" is not between 100ms and 1d", text);
}

uint64_t parse_memory_limit(const std::string& text) {
  const uint64_t size = parse_size(text);
  if (size >= (1 << 20)) return size;
  throw Error(Code::kInvalid, "\"{}\" is less than 1MB", text);
}

std::string parse_listen(const std::string& text) {
  if (text.empty() || HostAndPort::parse(text)) return text;
  throw Error(Code::kInvalid, "\"{}\" is not HOST:PORT", text)
      .with_hint("Write 127.0.0.1:7433, 0.0.0.0:7433 or [::]:7433.");
}

std::string parse_bucket_url(const std::string& text) {
  if (!text.empty()) remote::check_bucket_url(text);
  return text;
}

std::string parse_member_name(const std::string& text) {
  if (!text.empty()) check_name("member", text);
  return text;
}

void check_group(const Config& config) {
  if (config.etcd_urls.empty()) return;
  if (config.member_name.empty()) throw Error(Code::kInvalid, "group.etcd needs group.name");
  if (config.bucket.url.empty()) {
    throw Error(Code::kInvalid, "a group needs a bucket")
        .with_hint("Give every member the same remote.url.");
  }
  if (config.tcp_address.empty()) {
    throw Error(Code::kInvalid, "a group needs listen, on which the other members reach this one");
  }
  const std::string& address =
      config.member_advertised.empty() ? config.tcp_address : config.member_advertised;
  const HostAndPort own = HostAndPort::parse(address).value();
  if (own.is_every_address()) {
    throw Error(Code::kInvalid, "other members cannot reach this one at {}", address)
        .with_hint("Set group.advertise to a HOST:PORT at which they can.");
  }
  if (const auto router = HostAndPort::parse(config.router_address);
      router && is_loopback(router->host) && !is_loopback(own.host)) {
    throw Error(Code::kInvalid, "other members cannot pass clients on to a router on loopback")
        .with_hint(fmt::format("Set router.listen to 0.0.0.0:{}.", router->port));
  }
}

bool parse_log_format(const std::string& text) {
  if (text == "json" || text == "text") return text == "json";
  throw Error(Code::kInvalid, "\"{}\" is neither text nor json", text)
      .with_hint(spelling_hint(text, {"text", "json"}));
}

Codec parse_codec(const std::string& text) {
  const std::string word = absl::AsciiStrToLower(text);
  if (word == "lz4") return Codec::kLz4;
  if (word == "zstd") return Codec::kZstd;
  if (word == "none") return Codec::kNone;
  throw Error(Code::kInvalid, "\"{}\" is not lz4, zstd or none", text)
      .with_hint(spelling_hint(text, {"lz4", "zstd", "none"}));
}

const std::map<std::string, Setter>& setters() {
  static const std::map<std::string, Setter> all{
      {"disk_limit",
       [](auto& config, auto& text) { config.disk_limit_bytes = parse_disk_limit(text); }},
      {"follow.max_retained_wal",
       [](auto& config, auto& text) { config.max_retained_wal_bytes = parse_size(text); }},
      {"follow.skeleton_distance",
       [](auto& config, auto& text) {
         config.skeleton_distance_bytes = std::max<uint64_t>(parse_size(text), 1);
       }},
      {"gc.interval", [](auto& config, auto& text) { config.gc_interval = parse_duration(text); }},
      {"group.advertise",
       [](auto& config, auto& text) { config.member_advertised = parse_listen(text); }},
      {"group.etcd",
       [](auto& config, auto& text) { config.etcd_urls = group::Etcd::parse_urls(text); }},
      {"group.etcd_ca", [](auto& config, auto& text) { config.etcd_ca = text; }},
      {"group.name",
       [](auto& config, auto& text) { config.member_name = parse_member_name(text); }},
      {"http.advertise",
       [](auto& config, auto& text) { config.http_advertised = parse_listen(text); }},
      {"http.listen", [](auto& config, auto& text) { config.http_address = parse_listen(text); }},
      {"idle_after", [](auto& config, auto& text) { config.idle_after = parse_wait(text); }},
      {"io.direct", [](auto& config, auto& text) { config.io_direct = parse_switch(text); }},
      {"io.loops", [](auto& config, auto& text) { config.io_loops = parse_count(text, 256); }},
      {"io.scheduler", [](auto& config, auto& text) { config.io_scheduler = parse_switch(text); }},
      {"io.sqpoll", [](auto& config, auto& text) { config.io_sqpoll = parse_switch(text); }},
      {"io.uring", [](auto& config, auto& text) { config.io_uring = parse_switch(text); }},
      {"listen", [](auto& config, auto& text) { config.tcp_address = parse_listen(text); }},
      {"log.format", [](auto& config, auto& text) { config.logs_json = parse_log_format(text); }},
      {"log.slow_read", [](auto& config, auto& text) { config.slow_read = parse_duration(text); }},
      {"max_open_layers",
       [](auto& config, auto& text) { config.max_open_layers = parse_count(text, 10'000'000); }},
      {"memory_limit",
       [](auto& config, auto& text) { config.memory_limit_bytes = parse_memory_limit(text); }},
      {"metrics.listen",
       [](auto& config, auto& text) { config.metrics_address = parse_listen(text); }},
      {"redo.workers",
       [](auto& config, auto& text) { config.redo_workers = parse_count(text, 64); }},
      {"remote.endpoint", [](auto& config, auto& text) { config.bucket.endpoint = text; }},
      {"remote.key_file", [](auto& config, auto& text) { config.key_file = text; }},
      {"remote.lag", [](auto& config, auto& text) { config.upload_lag = parse_wait(text); }},
      {"remote.previous_key_file",
       [](auto& config, auto& text) { config.previous_key_file = text; }},
      {"remote.region", [](auto& config, auto& text) { config.bucket.region = text; }},
      {"remote.timeout",
       [](auto& config, auto& text) { config.bucket.timeout = parse_wait(text); }},
      {"remote.url", [](auto& config, auto& text) { config.bucket.url = parse_bucket_url(text); }},
      {"router.advertise",
       [](auto& config, auto& text) { config.router_advertised = parse_listen(text); }},
      {"router.idle_timeout",
       [](auto& config, auto& text) { config.router_idle_timeout = parse_duration(text); }},
      {"router.listen",
       [](auto& config, auto& text) { config.router_address = parse_listen(text); }},
      {"router.max_servers",
       [](auto& config, auto& text) { config.router_max_servers = parse_count(text, 100'000); }},
      {"router.memory_limit",
       [](auto& config, auto& text) { config.router_memory_bytes = parse_size(text); }},
      {"store.compression", [](auto& config, auto& text) { config.codec = parse_codec(text); }},
      {"store.open_layer_size",
       [](auto& config, auto& text) { config.open_layer_bytes = parse_layer_size(text); }},
      {"tls.certificate", [](auto& config, auto& text) { config.tls_certificate = text; }},
      {"tls.key", [](auto& config, auto& text) { config.tls_key = text; }},
  };
  return all;
}

void set(Config& config, const std::string& key, const std::string& value, std::string_view where) {
  const auto setter = setters().find(key);
  if (setter == setters().end()) {
    throw Error(Code::kInvalid, "{}: there is no setting \"{}\"", where, key)
        .with_hint(spelling_hint(key, Config::keys()));
  }
  try {
    setter->second(config, value);
    config.given[key] = value;
  } catch (const Error& error) {
    throw Error(Code::kInvalid, "{}: {}: {}", where, key, error.what()).with_hint(error.hint());
  }
}

void set_from_table(Config& config, const toml::table& table, const std::string& prefix,
                    const fs::path& file) {
  for (const auto& [name, node] : table) {
    const std::string key = prefix + std::string(name.str());
    if (const toml::table* inner = node.as_table()) {
      set_from_table(config, *inner, key + '.', file);
      continue;
    }
    const std::string where = fmt::format("{}:{}", file.native(), node.source().begin.line);
    if (node.is_array())
      throw Error(Code::kInvalid, "{}: {} takes one value, not a list", where, key);
    std::ostringstream text;
    text << toml::node_view(node);
    set(config, key, node.is_string() ? node.as_string()->get() : text.str(), where);
  }
}

void set_from_file(Config& config, const fs::path& file) {
  try {
    set_from_table(config, toml::parse(read_file(file).value_or("")), "", file);
  } catch (const toml::parse_error& error) {
    throw Error(Code::kInvalid, "{}:{}: {}", file.native(), error.source().begin.line,
                error.description())
        .with_hint(
            error.description().find("redefine") != std::string_view::npos
                ? "Give each key, and each [section], only once."
                : R"(Sizes, durations and words go in quotes, as in memory_limit = "10GB".)");
  }
}

}  // namespace

uint64_t parse_size(std::string_view text) {
  const std::string lower = absl::AsciiStrToLower(absl::StripAsciiWhitespace(std::string(text)));
  double number = 0;
  const auto [rest, error] = std::from_chars(lower.data(), lower.data() + lower.size(), number);
  const std::string unit(absl::StripLeadingAsciiWhitespace(rest));
  double scale = 1;
  for (const std::string prefix : {"", "k", "m", "g", "t"}) {
    const bool matches =
        unit == prefix || unit == prefix + "b" || (!prefix.empty() && unit == prefix + "ib");
    if (matches && error == std::errc() && number >= 0 && number * scale < 0x1p63) {
      return static_cast<uint64_t>(number * scale);
    }
    scale *= 1024;
  }
  throw Error(Code::kInvalid, "\"{}\" is not a size", text)
      .with_hint("Write a size as 512kB, 64MB or 1.5 GiB.");
}

remote::Keyring Config::read_keyring(const fs::path& home) const {
  const auto in_home = [&](const fs::path& file) { return file.empty() ? file : home / file; };
  return remote::Keyring::read(in_home(key_file), in_home(previous_key_file));
}

std::vector<std::string> Config::keys() {
  std::vector<std::string> all;
  all.reserve(setters().size());
  for (const auto& [key, setter] : setters()) all.push_back(key);
  return all;
}

std::vector<fs::path> Config::files(const fs::path& home) {
  std::error_code missing;
  if (fs::equivalent(home, kSystemHome, missing) || home == kSystemHome)
    return {"/etc/varve/varve.toml", home / "varve.toml"};
  return {home / "varve.toml"};
}

Config Config::read(const fs::path& home, const std::vector<std::string>& overrides) {
  Config config;
  for (const fs::path& file : files(home)) set_from_file(config, file);
  for (const std::string& option : overrides) {
    const size_t equals = option.find('=');
    if (equals == std::string::npos) throw Error(Code::kInvalid, "-o {}: give key=value", option);
    set(config, option.substr(0, equals), option.substr(equals + 1), "-o");
  }
  return config;
}

Config Config::load(const fs::path& home, const std::vector<std::string>& overrides) {
  Config config = read(home, overrides);
  if (config.disk_limit_bytes != 0 && config.bucket.url.empty()) {
    throw Error(Code::kInvalid, "disk_limit needs a bucket to evict files to")
        .with_hint("Set remote.url.");
  }
  if (!config.previous_key_file.empty() && config.key_file.empty())
    throw Error(Code::kInvalid, "remote.previous_key_file needs remote.key_file");
  if (!config.tcp_address.empty() && (config.tls_certificate.empty() || config.tls_key.empty())) {
    throw Error(Code::kInvalid, "listen needs tls.certificate and tls.key");
  }
  if (!(config.router_address + config.http_address).empty() &&
      config.tls_certificate.empty() != config.tls_key.empty())
    throw Error(Code::kInvalid, "tls.certificate and tls.key go together");
  check_group(config);
  return config;
}

}  // namespace varve::daemon
