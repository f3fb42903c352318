# shellcheck shell=bash
# Folders, messages and package installation, for every script.

shopt -s inherit_errexit

cache=${EPITAPH_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/epitaph}
# shellcheck disable=SC2034 # for the scripts that source this one
state=${EPITAPH_LAB_STATE:-$cache/lab}

say() { printf '[%2d:%02d] %s\n' $(((EPOCHSECONDS - EPITAPH_STARTED) / 60)) $(((EPOCHSECONDS - EPITAPH_STARTED) % 60)) "$*" >&2; }
export EPITAPH_STARTED=${EPITAPH_STARTED:-$EPOCHSECONDS}

die() {
  printf '%s: %s\n' "${0##*/}" "$*" >&2
  exit 1
}

need_root() { [ "$(id -u)" = 0 ] || die "this needs root, to make a network namespace and tap devices"; }

# Turns signals into an exit, so that the EXIT trap runs.
exit_on_signals() {
  trap 'exit 130' INT
  trap 'exit 143' TERM
  trap 'exit 129' HUP
}

# quietly CMD...: shows the command's output only if it fails.
quietly() {
  local output
  output=$("$@" 2>&1) || {
    printf '%s\n' "$output" | tail -n 40 >&2
    die "failed: $*"
  }
}

need_packages() {
  local package missing=()
  command -v dpkg-query > /dev/null || die "this needs Debian or Ubuntu, to install: $*"
  for package; do
    [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2> /dev/null)" = installed ] || missing+=("$package")
  done
  [ ${#missing[@]} -gt 0 ] || return 0
  [ "$(id -u)" = 0 ] || die "run this as root, or first install: ${missing[*]}"
  say "Installing ${missing[*]}"
  # One unreachable third-party source fails the update, but not the installation.
  apt-get update -q > /dev/null 2>&1 || say "apt-get update reported errors; trying the installation all the same"
  quietly env DEBIAN_FRONTEND=noninteractive apt-get install -yq --no-install-recommends -o DPkg::Lock::Timeout=300 "${missing[@]}"
}

# await SECONDS WHAT CMD...: repeats the command until it succeeds.
await() {
  local deadline=$((SECONDS + $1)) limit=$1 what=$2
  shift 2
  until "$@" > /dev/null; do
    [ $SECONDS -lt $deadline ] || die "waited $limit s in vain for $what"
    sleep 1
  done
}
