# shellcheck shell=bash
# For scripts that run one tenant in a scratch directory. Set $tenant, then source this.

scratch=$(mktemp -d)
export VARVE_DIR=$scratch/store
pgdata=$scratch/pgdata
url=

finish() {
  varve stop "${tenant:?}" --immediate --pgdata "$pgdata" 2>/dev/null || true
  varve down 2>/dev/null || true
  rm -rf "$scratch"
}
trap finish EXIT

start() { url=$(varve start "$tenant" --pgdata "$pgdata" "$@"); }
sql() { psql -XqAt -v ON_ERROR_STOP=1 "$url" -c "$1"; }
megabytes() { du -sm "$@" | cut -f1; }
