package status

import (
	"cmp"
	"regexp"
	"strings"

	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

const (
	needsBTF   = "It needs Linux 5.8 with BTF and kprobes, no lockdown=confidentiality, and a privileged agent."
	privileged = "The agent must be privileged."
	noAnswer   = "timeout|deadline|refused|no route|unreachable|reset|EOF"
)

// remedies are tried in turn. A remedy is only advice, so it may go by the words of the source's error.
var remedies = []struct{ sources, pattern, remedy string }{
	{"exits|limits|disk", "switched off", "Take --ebpf=false from the agent's arguments."},
	{"exits|limits|signals|oom", "kubepods", "Check that the kubelet runs, and has a kubepods cgroup."},
	{"exits|limits|disk", "^unsupported|BTF|not supported|not permitted|permission denied|verifier|lockdown", needsBTF},
	{"bundles|secrets", "no space|too many", "Raise fs.inotify.max_user_watches and fs.inotify.max_user_instances on the node."},
	{"oom|kmsg", "not permitted|permission denied", privileged},
	{"layers", "^unsupported|overlay", "Writable layers are measured only where the runtime uses overlays."},
	{"filesystems|signals", "no such file|not a directory", "Set the agent's --kubelet-root, --pod-logs or --imagefs to this node's folders."},
	{"thresholds", "refuses /configz", "It needs Kubernetes 1.33, and the rights in the manifests."},
	{"thresholds", "certificate|x509", "Name the kubelet's certificate in the agent's --kubelet-ca."},
	{"thresholds", noAnswer, "The kubelet does not answer. Check that it runs, its load, and the agent's --kubelet-port."},
	{"lastboot|spool", "no space|quota", "Make room for 4 MiB in /var/lib/epitaph on the node, and restart the agent."},
	{"lastboot|spool", "read-only|permission denied", "Make /var/lib/epitaph on the node writable, and restart the agent."},
	{"spool", "format", "Move that file away, and restart the agent."},
	{"pods|endpoints", "forbidden|unauthorized", "Apply the manifests again, for the agent's rights."},
	{"pods|endpoints", noAnswer, "Check that the node reaches the API server."},
	{"uplink", "no ready endpoint", "Start the aggregators."},
	{"uplink", "Unauthenticated|PermissionDenied", "The aggregators refuse this agent. Check their --agent-service-account, and the node's clock."},
	{"uplink", "", "No leader takes this node's events. Allow TCP 9470 to both aggregators' nodes, and read the aggregators' logs."},
	{"netconsole", "", "It needs CONFIG_NETCONSOLE_DYNAMIC, a device that supports it, and an aggregator on another node."},
}

// consequences say what is missing while a source does not work.
var consequences = map[string]string{
	"exits":      " Until then, verdicts lack signals and their senders.",
	"limits":     " Until then, verdicts do not name the limit that a container ran into.",
	"disk":       " Until then, folders are walked, which is slower.",
	"bundles":    " Until then, last words are withheld where a container has Secrets in its environment.",
	"thresholds": " Until then there is no forecast.",
	"netconsole": " Until then, this node is never deleted after a panic.",
}

func remedyFor(source *epitaphv1.Source) string {
	if source.GetState() == "starting" {
		return "Look again in a few seconds."
	}
	trouble := source.GetState() + ": " + source.GetDetail()
	var remedy string
	for _, r := range remedies {
		applies := strings.Contains("|"+r.sources+"|", "|"+source.GetName()+"|")
		if applies && regexp.MustCompile("(?i)"+r.pattern).MatchString(trouble) {
			remedy = r.remedy
			break
		}
	}
	return cmp.Or(remedy, "Read the agent's log.") + consequences[source.GetName()]
}
