package notice

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// storm is the code of a summary, which stands for many owners. No verdict has that code, so no pod can pose as a summary.
const storm = "Storm"

// IsSummary tells a topic of many owners from that of one.
func (t Topic) IsSummary() bool { return t.Code == storm }

// Summary returns the topic that can stand in for this one. For an owner, that is its namespace's. For a namespace or a
// node it is the cluster's, and for the cluster it is the same again. The kind and the fault stay, since routes use them.
func (t Topic) Summary() Topic {
	summary := Topic{Kind: t.Kind, Cluster: t.Cluster, OwnerKind: "Cluster", OwnerName: t.Cluster, Code: storm, Fault: t.Fault}
	if t.Namespace != "" && !t.IsSummary() {
		summary.Namespace, summary.OwnerKind, summary.OwnerName = t.Namespace, "Namespace", t.Namespace
	}
	return summary
}

// scope names what a summary is about.
func (t Topic) scope() string {
	switch {
	case t.Namespace != "":
		return "Namespace " + t.Namespace + " in " + t.Cluster
	case t.Kind == NodeDeath:
		return "Nodes in " + t.Cluster
	}
	return "Cluster " + t.Cluster
}

// Absorb adds to a summary what another message has yet to tell. It takes no text that a pod wrote, and keeps only the
// labels that all of its parts share.
func (m *Message) Absorb(part Message) {
	if m.Count == 0 {
		m.Labels, m.First = part.Labels, part.First
	}
	// A copy of the message may be on its way, with the same maps.
	m.Labels = maps.Clone(m.Labels)
	maps.DeleteFunc(m.Labels, func(key, value string) bool { return part.Labels[key] != value })
	codes := map[string]int{}
	maps.Copy(codes, m.Codes)
	switch {
	case !part.IsSummary():
		codes[part.Code] += part.New
	case part.New < part.Count: // which of its codes have been told is not known
		codes["other"] += part.New
	default:
		for code, count := range part.Codes {
			codes[code] += count
		}
	}
	m.Codes = codes

	m.Count += part.New
	m.New += part.New
	if part.First.Before(m.First) {
		m.First = part.First
	}
	if part.Time.After(m.Time) {
		m.Time = part.Time
	}
	m.ID = fmt.Sprintf("%.16x", sha256.Sum256([]byte(m.ID+part.ID)))
	m.Reason = "Too many for a message each: " + byCount(codes) + "."
	m.Advice, m.Command = m.whereToLook()
}

func byCount(codes map[string]int) string {
	mostFirst := func(a, b string) int { return cmp.Or(codes[b]-codes[a], strings.Compare(a, b)) }
	var parts []string
	for _, code := range slices.SortedFunc(maps.Keys(codes), mostFirst) {
		parts = append(parts, fmt.Sprint(codes[code], " ", code))
	}
	return strings.Join(parts, ", ")
}

func (t Topic) whereToLook() (advice, command string) {
	where := "-A"
	if t.Namespace != "" {
		where = "-n " + t.Namespace
	}
	switch t.Kind {
	case NodeDeath:
		return "Look for what these nodes share.", "kubectl get nodeepitaphs"
	case Forecast:
		return "Each warning is also an Event.", "kubectl events --types=Warning " + where
	default:
		return "Look for what these owners share.", "kubectl epitaph report " + where
	}
}
