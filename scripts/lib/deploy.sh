# shellcheck shell=bash disable=SC2154 # base.sh sets the folders, processes.sh the addresses
# Deploys the checkout to the lab.

namespace=epitaph-system

image_tag() { cat "$repo"/bin/epitaph-* | sha256sum | cut -c1-12; }

# Builds the image, and gives it to each guest that is on: as localhost/epitaph:dev, and with a tag of this build's own.
load() {
  local node tag loads=() pid
  say "Building the image"
  quietly make -C "$repo" build
  quietly make -C "$repo" image ARCHIVE="$state/image.tar" IMAGE_FLAGS=-uncompressed
  tag=$(image_tag)
  for node in $(guests); do
    alive "$node" || continue
    say "Loading the image into $node"
    load_into "$node" "$tag" &
    loads+=($!)
  done
  for pid in "${loads[@]}"; do wait "$pid" || die "could not load the image"; done
}

load_into() {
  import_image "$1" "$state/image.tar"
  guest_ssh "$1" "ctr -n k8s.io images tag --force localhost/epitaph:dev localhost/epitaph:$2 > /dev/null && sync" < /dev/null
}

load_runtimes() {
  local archive
  archive=$(runtimes_image)
  say "Loading the image with Python, a JVM and Node into $1"
  import_image "$1" "$archive"
}

# import_image NODE ARCHIVE: it goes over plain TCP, since an emulated guest takes as long to decrypt it as to import it.
import_image() {
  guest_ssh "$1" "timeout 600 busybox nc -l -p 9000 | timeout 600 ctr -n k8s.io images import - > /dev/null" < /dev/null &
  await 120 "$1 to take the image" send_image "$1" "$2"
  wait $!
}

send_image() { in_lab bash -c "cat > /dev/tcp/$(guest_ip "$1")/9000" < "$2" 2> /dev/null; }

# With two guests or more the aggregator is the shipped Deployment, cut to one pod on the last guest. With fewer it runs
# on the host, so that the only guest can panic.
deploy() {
  local overlay=${1:-$repo/deploy/base} where=${EPITAPH_LAB_AGGREGATOR:-} node tag running=()
  [ -f "$overlay/kustomization.yaml" ] || overlay=$repo/deploy/overlays/$1
  [ -f "$overlay/kustomization.yaml" ] || die "deploy: '$1' is no folder with a kustomization.yaml"
  for node in $(guests); do if alive "$node"; then running+=("$node"); fi; done
  if [ -z "$where" ]; then where=host; [ ${#running[@]} -lt 2 ] || where=pod; fi
  [[ $where =~ ^(host|pod|pods)$ ]] || die "EPITAPH_LAB_AGGREGATOR must be host, pod or pods, not '$where'"
  [ "$where" = host ] || [ ${#running[@]} -gt 0 ] || die "deploy: no guest is on to run the aggregator"

  load
  tag=$(image_tag)

  say "Applying $(realpath --relative-base="$repo" "$overlay")"
  stop aggregator TERM
  write_kustomization "$overlay" "$tag" "$where" "${running[@]: -1}"
  quietly kube apply -k "$state/kustomization"
  if [ "$where" = host ]; then
    start_host_aggregator
  else
    quietly kube -n $namespace delete endpointslice epitaph-aggregator-host --ignore-not-found
    quietly in_lab kubectl -n $namespace rollout status deployment/epitaph-aggregator --timeout=600s
  fi
  for node in "${running[@]}"; do await 600 "the agent on $node" agent_ready "$node" "$tag"; done
  say "Epitaph is ready"
}

# write_kustomization OVERLAY TAG WHERE [LAST-GUEST]
write_kustomization() {
  local patch
  case $3 in
    host) patch="{op: replace, path: /spec/replicas, value: 0}" ;;
    pod) patch="{op: replace, path: /spec/replicas, value: 1}"$'\n'"      - {op: add, path: /spec/template/spec/nodeSelector/kubernetes.io~1hostname, value: $4}" ;;
    pods) patch="{op: test, path: /spec/replicas, value: 2}" ;;
  esac
  mkdir -p "$state/kustomization"
  cat > "$state/kustomization/kustomization.yaml" <<EOF
resources: ["$(realpath --relative-to="$state/kustomization" "$1")"]
patches:
  - target: {kind: DaemonSet|Deployment, name: epitaph-(agent|aggregator)}
    patch: |
      - {op: replace, path: /spec/template/spec/containers/0/image, value: "localhost/epitaph:$2"}
  - target: {kind: Deployment, name: epitaph-aggregator}
    patch: |
      - $patch
EOF
}

# The same binary, with the Deployment's arguments and service account.
start_host_aggregator() {
  local args=() arg
  stop aggregator TERM
  kubeconfig "token: $(kube -n $namespace create token epitaph-aggregator --duration=720h)" > "$state/pki/aggregator.conf"
  while read -r arg; do
    arg=${arg//\$(NODE_IP)/$host_ip}
    [ -z "$arg" ] || args+=("${arg//\$(NAMESPACE)/$namespace}")
  done < <(kube -n $namespace get deployment epitaph-aggregator \
    -o 'jsonpath={range .spec.template.spec.containers[0].args[*]}{@}{"\n"}{end}')
  start aggregator env -u HTTPS_PROXY -u https_proxy "$repo/bin/epitaph-aggregator" --kubeconfig "$state/pki/aggregator.conf" "${args[@]}"
  await 120 "the aggregator" aggregator_ready
  quietly kube apply -f - <<EOF
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: epitaph-aggregator-host
  namespace: $namespace
  labels: {kubernetes.io/service-name: epitaph-aggregator, endpointslice.kubernetes.io/managed-by: lab}
addressType: IPv4
endpoints: [{addresses: [$host_ip], conditions: {ready: true}}]
ports: [{name: grpc, port: 9470}, {name: netconsole, port: 6666, protocol: UDP}]
EOF
}

aggregator_ready() {
  need_alive aggregator
  in_lab curl -fs --max-time 5 http://127.0.0.1:9471/readyz
}

# The pod of this build is Ready, and its stream to the aggregator is up.
agent_ready() {
  local pod
  pod=$(kube -n $namespace get pods -l app.kubernetes.io/component=agent --field-selector "spec.nodeName=$1" \
    -o 'jsonpath={.items[*].spec.containers[0].image} {.items[*].status.conditions[?(@.type=="Ready")].status}')
  [ "$pod" = "localhost/epitaph:$2 True" ] &&
    [[ $(in_lab curl -fs --max-time 10 "http://$(guest_ip "$1"):9472/metrics") == *'epitaph_agent_source_up{source="uplink"} 1'* ]]
}
