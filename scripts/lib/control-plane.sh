# shellcheck shell=bash disable=SC2154 # base.sh sets the folders, processes.sh the addresses
# Certificates, etcd, the API server, the controller manager and the scheduler, on the host.

# issue NAME SUBJECT [OPENSSL-ARGS...]
issue() {
  quietly openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 365 \
    -keyout "$state/pki/$1.key" -out "$state/pki/$1.crt" -subj "$2" "${@:3}"
}

issue_signed() { issue "$@" -CA "$state/pki/ca.crt" -CAkey "$state/pki/ca.key" -addext basicConstraints=CA:FALSE; }

# kubeconfig CREDENTIALS: prints a kubeconfig whose user has those YAML fields.
kubeconfig() {
  cat <<EOF
apiVersion: v1
kind: Config
current-context: lab
contexts: [{name: lab, context: {cluster: lab, user: lab}}]
clusters: [{name: lab, cluster: {server: "https://$host_ip", certificate-authority-data: $(base64 -w0 "$state/pki/ca.crt")}}]
users: [{name: lab, user: {$1}}]
EOF
}

# add_user NAME SUBJECT: writes pki/NAME.conf.
add_user() {
  issue_signed "$1" "$2"
  kubeconfig "client-certificate-data: $(base64 -w0 "$state/pki/$1.crt"), client-key-data: $(base64 -w0 "$state/pki/$1.key")" > "$state/pki/$1.conf"
}

kube() { in_lab kubectl --request-timeout=60s "$@"; }

# answers PROCESS KUBECTL-ARGS...
answers() {
  need_alive "$1"
  kube "${@:2}" 2> /dev/null
}

issue_certificates() {
  mkdir -p "$state/pki"
  issue ca /CN=lab
  issue_signed apiserver /CN=apiserver -addext "subjectAltName=IP:$host_ip,IP:$api_service_ip"
  issue accounts /CN=service-accounts
  add_user admin /O=system:masters/CN=admin
  ssh-keygen -q -t ed25519 -N '' -f "$state/pki/ssh"
}

# conda-forge's etcd is too old for the API server to stream lists.
etcd_program() {
  if [ -n "${EPITAPH_LAB_STREAMING:-}" ]; then
    echo "$(cached etcd-trixie /dev/null -- unpack_etcd)/etcd"
  else
    echo "$k8s/etcd"
  fi
}

unpack_etcd() {
  say "Fetching etcd, from Debian trixie"
  bootstrap --variant=extract --include=etcd-server trixie "$1/root"
  mv "$1/root/usr/bin/etcd" "$1/out/"
}

start_api_server() {
  local pki=$state/pki
  say "Starting the control plane"
  start etcd "$(etcd_program)" --data-dir "$state/etcd" --quota-backend-bytes $((8 << 30)) # room for the benchmarks' fleet
  start apiserver "$k8s/kube-apiserver" --etcd-servers http://127.0.0.1:2379 \
    --advertise-address "$host_ip" --secure-port 443 --service-cluster-ip-range "${api_service_ip%.1}.0/24" \
    --tls-cert-file "$pki/apiserver.crt" --tls-private-key-file "$pki/apiserver.key" --client-ca-file "$pki/ca.crt" \
    --authorization-mode Node,RBAC --enable-admission-plugins NodeRestriction --allow-privileged \
    --kubelet-client-certificate "$pki/admin.crt" --kubelet-client-key "$pki/admin.key" \
    --kubelet-preferred-address-types InternalIP --service-account-issuer https://lab.local \
    --service-account-key-file "$pki/accounts.crt" --service-account-signing-key-file "$pki/accounts.key"
}

start_controllers() {
  local pki=$state/pki
  await 180 "the API server" answers apiserver get --raw /readyz
  start controller-manager "$k8s/kube-controller-manager" --kubeconfig "$pki/admin.conf" --leader-elect=false \
    --secure-port 0 --root-ca-file "$pki/ca.crt" --service-account-private-key-file "$pki/accounts.key" \
    --use-service-account-credentials --flex-volume-plugin-dir "$state/flex-volumes"
  start scheduler "$k8s/kube-scheduler" --kubeconfig "$pki/admin.conf" --leader-elect=false --secure-port 0
  await 180 "the controller manager" answers controller-manager get serviceaccount default
}
