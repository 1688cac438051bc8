#include "sidecar/compare/statements.h"

#include <set>

#include "common/error.h"
#include "sidecar/compare/script.h"

namespace varve::compare {
namespace {

constexpr size_t kNowhere = std::string::npos;

std::string up_to(const std::string& sql, const char* keyword) {
  return sql.substr(0, outside_quotes(sql).find(keyword));
}

std::string opposite_of_grant(std::string sql) {
  const auto swap = [&](std::string_view word, const char* other) {
    const size_t at = outside_quotes(sql).rfind(word);
    if (at != kNowhere) sql.replace(at, word.size(), other);
    return at != kNowhere;
  };
  swap(" WITH GRANT OPTION", "");
  if (swap("REVOKE ", "GRANT ")) {
    swap(" FROM ", " TO ");
    return sql + ";\n";
  }
  swap("GRANT ", "REVOKE ");
  swap(" TO ", " FROM ");
  return sql + " CASCADE;\n";
}

// What others have passed on goes by the cascade.
std::string opposite_of_grants(const std::string& sql) {
  const std::string searched = outside_quotes(sql);
  std::string opposite;
  bool is_passed_on = false;
  for (size_t start = 0, end = 0; (end = searched.find(";\n", start)) != kNowhere;
       start = end + 2) {
    const std::string statement = sql.substr(start, end - start);
    if (statement.starts_with("SET SESSION") || statement.starts_with("RESET SESSION")) {
      is_passed_on = statement.starts_with("SET");
    } else if (!is_passed_on) {
      opposite.insert(0, opposite_of_grant(statement));
    }
  }
  return opposite;
}

}  // namespace

std::string outside_quotes(std::string sql) {
  char quote = 0;
  for (char& each : sql) {
    if (quote == 0 && (each == '"' || each == '\'')) {
      quote = each;
    } else if (quote != 0) {
      if (each == quote) quote = 0;
      each = '_';
    }
  }
  return sql;
}

bool is_identity_sequence(const Object& object) {
  return object.kind == "SEQUENCE" && object.create.starts_with("ALTER TABLE");
}

std::string removal_of(const Object& object) {
  const std::string& sql = object.create;
  if (is_identity_sequence(object)) return up_to(sql, " ADD GENERATED ") + " DROP IDENTITY;\n";
  if (!object.drop.empty()) return object.drop;
  if (object.kind.ends_with("ACL")) return opposite_of_grants(sql);
  if (object.kind == "COMMENT" && object.name == "SCHEMA public")
    return "COMMENT ON SCHEMA public IS 'standard public schema';\n";
  if (object.kind == "COMMENT" || object.kind == "SECURITY LABEL")
    return up_to(sql, " IS ") + " IS NULL;\n";
  if (object.kind == "ROW SECURITY")
    return up_to(sql, " ENABLE ROW") + " DISABLE ROW LEVEL SECURITY;\n";
  if (object.kind == "SEQUENCE OWNED BY") return up_to(sql, " OWNED BY ") + " OWNED BY NONE;\n";
  if (object.kind.ends_with("ATTACH") || object.kind == "SHELL TYPE")
    return "";  // It goes with its object.
  throw Error(Code::kRefused, "varve knows no way to remove {}", object.title());
}

std::string change_of_owner(const Object& object) {
  static const std::set<std::string> owned{"AGGREGATE",
                                           "COLLATION",
                                           "CONVERSION",
                                           "DOMAIN",
                                           "EVENT TRIGGER",
                                           "FOREIGN DATA WRAPPER",
                                           "FOREIGN TABLE",
                                           "FUNCTION",
                                           "MATERIALIZED VIEW",
                                           "OPERATOR",
                                           "OPERATOR CLASS",
                                           "OPERATOR FAMILY",
                                           "PROCEDURAL LANGUAGE",
                                           "PROCEDURE",
                                           "PUBLICATION",
                                           "SCHEMA",
                                           "SEQUENCE",
                                           "SERVER",
                                           "STATISTICS",
                                           "TABLE",
                                           "TEXT SEARCH CONFIGURATION",
                                           "TEXT SEARCH DICTIONARY",
                                           "TYPE",
                                           "VIEW"};
  if (!owned.contains(object.kind) || !object.drop.starts_with("DROP ") || object.owner.empty())
    return "";
  const std::string named = up_to(up_to(object.drop, ";"), " CASCADE").substr(5);
  return fmt::format("ALTER {} OWNER TO {};\n", named, identifier(object.owner));
}

std::string replacement_of(const Object& from, const Object& to) {
  // The first line has the arguments and the result.
  if ((to.kind != "FUNCTION" && to.kind != "PROCEDURE") ||
      up_to(from.create, "\n") != up_to(to.create, "\n"))
    return "";
  return "CREATE OR REPLACE" + to.create.substr(to.create.find(' '));
}

}  // namespace varve::compare
