# shellcheck shell=bash disable=SC2154 # base.sh sets the folders
# Prometheus, promtool and Alertmanager, from the distribution.

prometheus=$cache/prometheus/usr/bin

# unpack PROGRAM PACKAGE...: takes the packages in turn until the program is there. Installing one would start a server.
unpack() {
  local package
  [ ! -x "$prometheus/$1" ] || return 0
  say "Unpacking $1"
  mkdir -p "$cache/prometheus"
  apt-get update -q > /dev/null 2>&1 || say "apt-get update reported errors; trying the download all the same"
  for package in "${@:2}"; do
    [ ! -x "$prometheus/$1" ] || break
    (cd "$cache/prometheus" && quietly apt-get download "$package" && dpkg -x "$package"_*.deb . && rm "$package"_*.deb)
  done
}

find_prometheus() { unpack promtool prometheus promtool; } # later releases have a package for each

find_alertmanager() {
  unpack prometheus-alertmanager prometheus-alertmanager
  export EPITAPH_ALERTMANAGER=$repo/scripts/alertmanager
}
