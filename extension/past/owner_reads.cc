#include "extension/past/owner_reads.h"

#include "extension/pg/postgres.h"

extern "C" {
#include <tcop/utility.h>
}

namespace varve::past {
namespace {

char* copy_as = nullptr;
ProcessUtility_hook_type next_utility_hook = nullptr;

// It owns nothing, so it may ereport. An abort restores the user.
void run_copy_as_owner(PlannedStmt* planned, const char* text, bool read_only,
                       ProcessUtilityContext context, ParamListInfo parameters,
                       QueryEnvironment* environment, DestReceiver* receiver,
                       QueryCompletion* completion) {
  const auto run = next_utility_hook != nullptr ? next_utility_hook : standard_ProcessUtility;
  if (*copy_as == '\0' || !IsA(planned->utilityStmt, CopyStmt))
    return run(planned, text, read_only, context, parameters, environment, receiver, completion);
  Oid user = InvalidOid;
  int restrictions = 0;
  GetUserIdAndSecContext(&user, &restrictions);
  SetUserIdAndSecContext(atooid(copy_as), restrictions | SECURITY_LOCAL_USERID_CHANGE |
                                              SECURITY_RESTRICTED_OPERATION | SECURITY_NOFORCE_RLS);
  run(planned, text, read_only, context, parameters, environment, receiver, completion);
  SetUserIdAndSecContext(user, restrictions);
}

// A grant of SET on it must not make anyone a superuser.
bool is_set_by_superuser(char** value, void**, GucSource source) {
  return **value == '\0' || (source == PGC_S_SESSION && superuser());
}

}  // namespace

void install_owner_reads() {
  DefineCustomStringVariable("varve.copy_as", "For the sidecar's own use.", nullptr, &copy_as, "",
                             PGC_SUSET, GUC_NO_SHOW_ALL | GUC_NOT_IN_SAMPLE | GUC_DISALLOW_IN_FILE,
                             is_set_by_superuser, nullptr, nullptr);
  next_utility_hook = std::exchange(ProcessUtility_hook, run_copy_as_owner);
}

}  // namespace varve::past
