package mcp

import (
	"strings"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"epitaph.dev/epitaph/cli/internal/output"
)

func addTools(server *sdk.Server, p plugin) {
	addTool[whyRequest, whyResult](server, p, "why",
		"Say why a pod, a node, or the pods of a Job or another owner died, and what to change. For a gang, incident.first is the first failure.")
	addTool[listRequest, listResult](server, p, "list", "List recent deaths of pods, the latest first.")
	addTool[reportRequest, reportResult](server, p, "report",
		"Add up a period's deaths by cause and workload, with the platform's share and the hours lost.")
	addTool[diskRequest, diskResult](server, p, "disk", "Show what fills the nodes' disks, the most urgent node first. Sizes are in bytes.")
	addTool[period, panicsResult](server, p, "panics", "Group the deaths of nodes by their kernel's signature.")
	addTool[scope, auditResult](server, p, "audit", "Find what lets one pod fill a node, or one node fail a Job, with a fix for each.")
	addTool[statusRequest, statusResult](server, p, "status", "Check Epitaph itself: its aggregators, and each node's agent.")
}

type scope struct {
	Namespace     string `json:"namespace,omitempty" jsonschema:"by default that of the kubeconfig's context"`
	AllNamespaces bool   `json:"allNamespaces,omitempty"`
}

func (s scope) commandLine() commandLine {
	return commandLine{flags: map[string]string{"namespace": s.Namespace, "all-namespaces": output.OnlyIf(s.AllNamespaces, "true")}}
}

type period struct {
	Since string `json:"since,omitempty" jsonschema:"90m, 2d, 1w, or a time in RFC 3339"`
}

func (p period) commandLine() commandLine {
	return commandLine{flags: map[string]string{"since": p.Since}}
}

// selection picks deaths.
type selection struct {
	scope
	period
	Selector string `json:"selector,omitempty" jsonschema:"a selector on the pods' labels"`
}

func (s selection) flags() map[string]string {
	flags := s.scope.commandLine().flags
	flags["since"] = s.Since
	flags["selector"] = s.Selector
	return flags
}

type whyRequest struct {
	Subject string `json:"subject,omitempty" jsonschema:"a pod's name, or KIND/NAME such as job/export or node/worker-3; give this or a selector"`
	selection
}

func (r whyRequest) commandLine() commandLine {
	return commandLine{flags: r.flags(), args: []string{r.Subject}}
}

type listRequest struct {
	selection
	Codes  []string `json:"codes,omitempty" jsonschema:"reason codes, such as ContainerOOM"`
	Faults []string `json:"faults,omitempty" jsonschema:"any of Workload, Neighbor, Node, Operator and Unknown"`
	Owner  string   `json:"owner,omitempty" jsonschema:"NAME or KIND/NAME"`
	Node   string   `json:"node,omitempty"`
}

func (r listRequest) commandLine() commandLine {
	flags := r.flags()
	flags["code"] = strings.Join(r.Codes, ",")
	flags["fault"] = strings.Join(r.Faults, ",")
	flags["owner"] = r.Owner
	flags["node"] = r.Node
	return commandLine{flags: flags}
}

type reportRequest struct {
	selection
	ByLabel string `json:"byLabel,omitempty" jsonschema:"a pod label to group by, such as team"`
}

func (r reportRequest) commandLine() commandLine {
	flags := r.flags()
	flags["by-label"] = r.ByLabel
	return commandLine{flags: flags}
}

type diskRequest struct {
	Namespace string `json:"namespace,omitempty" jsonschema:"only this namespace's pods"`
	Node      string `json:"node,omitempty" jsonschema:"by default every node"`
}

func (r diskRequest) commandLine() commandLine {
	return commandLine{flags: map[string]string{"namespace": r.Namespace}, args: []string{r.Node}}
}

type statusRequest struct {
	Nodes []string `json:"nodes,omitempty" jsonschema:"by default every node"`
}

func (r statusRequest) commandLine() commandLine { return commandLine{args: r.Nodes} }
