# shellcheck shell=bash disable=SC2154 # base.sh sets the folders
# Runs a package of e2e/ in the lab.

# run_package NAME [TESTS [FLAG...]]
run_package() {
  say "Testing e2e/$1"
  PATH=$PATH:$repo/bin go test -tags lab -exec "'$repo/scripts/lab' run" -count=1 -parallel=32 -timeout=2h -v "./e2e/$1" -run "${2:-}" "${@:3}" || {
    show_logs
    exit 1
  }
}

show_logs() {
  local log
  for log in "$state"/node?.log "$state/aggregator.log"; do
    [ ! -f "$log" ] || tail -v -n 30 "$log"
  done
  lab kubectl --request-timeout=20s get nodes,pods,nodeepitaphs -A -o wide || true
  lab kubectl --request-timeout=20s -n epitaph-system logs -l app.kubernetes.io/name=epitaph --prefix --tail=30 --ignore-errors || true
}

# build_released: checks out the release that an upgrade must start from, in $state/previous, and builds it.
build_released() {
  local released=377a3b1
  git rev-parse --verify --quiet "$released^{commit}" > /dev/null || die "the test of an upgrade needs git's history"
  quietly git clone --no-checkout "file://$repo" "$state/previous"
  quietly git -C "$state/previous" checkout --detach "$released"
  quietly make -C "$state/previous" image # the lab has no route to its modules
}
