#include "sidecar/api/http/description.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include "common/spelling.h"
#include "sidecar/api/http/assets.h"

namespace varve::api {
namespace {

constexpr int kMostNesting = 4;

const Json& description() {
  static const Json parsed = Json::parse(assets().at("openapi.json"));
  return parsed;
}

const Json& resolved(const Json& node) {
  if (!node.contains("$ref")) return node;
  return description().at(Json::json_pointer(node["$ref"].get<std::string>().substr(1)));
}

bool has_type(const Json& value, const Json& type) {
  if (type.is_array())
    return std::any_of(type.begin(), type.end(),
                       [&](const Json& one) { return has_type(value, one); });
  return type == "integer" ? value.is_number_unsigned() : type == value.type_name();
}

void check_value(const std::string& name, const Json& value, const Json& schema) {
  const auto wrong = [&](const std::string& what) {
    return Error(Code::kInvalid, "\"{}\" must be {}", name, what);
  };
  if (!has_type(value, schema["type"])) throw wrong("of type " + schema["type"].dump());
  if (schema.contains("enum") &&
      std::count(schema["enum"].begin(), schema["enum"].end(), value) == 0)
    throw wrong("one of " + schema["enum"].dump());
  if (schema.contains("maximum") && (value < schema["minimum"] || value > schema["maximum"]))
    throw wrong(fmt::format("from {} to {}", schema["minimum"].dump(), schema["maximum"].dump()));
  if (value.is_string() && value.get<std::string>().find('\0') != std::string::npos)
    throw wrong("text with no zero byte");
  if (!value.is_array()) return;
  if (value.size() < schema.value("minItems", 0U)) throw wrong("a list that is not empty");
  for (const Json& item : value) check_value(name, item, schema["items"]);
}

// `schemas` has one for each name that is allowed.
void add_arguments(const Json& given, const Json& schemas, Json& arguments) {
  std::vector<std::string> names;
  for (const auto& [name, schema] : schemas.items()) {
    names.push_back(name);
    if (schema.contains("default")) arguments[name] = schema["default"];
  }
  for (const auto& [name, value] : given.items()) {
    if (!schemas.contains(name)) {
      throw Error(Code::kInvalid, "this call takes no \"{}\"", name.substr(0, 100))
          .with_hint(spelling_hint(name.substr(0, 100), names));
    }
    check_value(name, value, schemas[name]);
    arguments[name] = value;
  }
}

void add_query(const HttpRequest& request, const Json& operation, Json& arguments) {
  Json schemas = Json::object();
  for (const Json& each : operation.value("parameters", Json::array()))
    schemas[resolved(each)["name"].get<std::string>()] = resolved(each)["schema"];
  Json given = Json::object();
  for (const auto& [name, text] : request.query) {
    const std::string type = schemas.value(name, Json::object()).value("type", "");
    given[name] = text;
    if (uint64_t number = 0; type == "integer" && absl::SimpleAtoi(text, &number))
      given[name] = number;
    if (bool truth = false; type == "boolean" && absl::SimpleAtob(text, &truth))
      given[name] = truth;
  }
  add_arguments(given, schemas, arguments);
}

void add_body(const HttpRequest& request, const Json& operation, Json& arguments) {
  const Json::json_pointer place("/requestBody/content/application~1json/schema");
  static const Json none{{"properties", Json::object()}};
  const Json& schema = operation.contains(place) ? resolved(operation[place]) : none;
  const auto limit_depth = [](int depth, auto&&...) {
    if (depth > kMostNesting) throw Error(Code::kInvalid, "the body is nested too deeply");
    return true;
  };
  const Json given = Json::parse(request.body.empty() ? "{}" : request.body, limit_depth, false);
  if (!given.is_object()) throw Error(Code::kInvalid, "the body is not a JSON object");
  add_arguments(given, schema["properties"], arguments);
  for (const Json& name : schema.value("required", Json::array())) {
    if (!given.contains(name.get<std::string>()))
      throw Error(Code::kInvalid, "this call needs {}", name.dump());
  }
}

std::optional<Json> match_path(const std::string& pattern, const std::string& path) {
  const std::vector<std::string> wanted = absl::StrSplit(pattern, '/');
  const std::vector<std::string> given = absl::StrSplit(path, '/');
  if (wanted.size() != given.size()) return std::nullopt;
  Json arguments = Json::object();
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (wanted[i].starts_with('{') && !given[i].empty()) {
      arguments[wanted[i].substr(1, wanted[i].size() - 2)] = url_decoded(given[i]);
    } else if (wanted[i] != given[i]) {
      return std::nullopt;
    }
  }
  return arguments;
}

}  // namespace

Routed route(const HttpRequest& request) {
  const std::string method =
      absl::AsciiStrToLower(request.method == "HEAD" ? "GET" : request.method);
  for (const auto& [pattern, item] : description()["paths"].items()) {
    auto arguments = match_path(std::string(kApiPrefix) + pattern, request.path);
    if (!arguments) continue;
    if (!item.contains(method) || !item[method].contains("operationId"))
      throw HttpError(405, {Code::kInvalid, "{} does not take that method", pattern});
    add_query(request, item[method], *arguments);
    add_body(request, item[method], *arguments);
    return {item[method]["operationId"], std::move(*arguments)};
  }
  throw Error(Code::kNotFound, "the API has no such path")
      .with_hint("/api/v1/openapi.json describes those that it has.");
}

}  // namespace varve::api
