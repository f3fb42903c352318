package mcp

// Each of these is a part of a command's JSON, under the same keys. A plain string is a name that the API server has checked,
// or one of Epitaph's own words. No pod's Events are among them, since those can quote what a probe wrote.

type metadata struct {
	Namespace string `json:"namespace,omitzero"`
	Name      string `json:"name,omitzero"`
}

type owner struct {
	Kind untrusted `json:"kind,omitzero"`
	Name untrusted `json:"name,omitzero"`
}

// death is a PodEpitaph or a NodeEpitaph.
type death struct {
	Kind     string   `json:"kind,omitzero"`
	Metadata metadata `json:"metadata,omitzero"`
	Record   record   `json:"record,omitzero"`
}

type record struct {
	PodName    string    `json:"podName,omitzero"`
	NodeName   string    `json:"nodeName,omitzero"`
	Owner      *owner    `json:"owner,omitzero"`
	Index      string    `json:"index,omitzero"`
	Time       string    `json:"time,omitzero"`
	Restart    bool      `json:"restart,omitzero"`
	ReasonCode string    `json:"reasonCode,omitzero"`
	Fault      string    `json:"fault,omitzero"`
	Retryable  string    `json:"retryable,omitzero" jsonschema:"whether the same spec may succeed"`
	Reason     untrusted `json:"reason,omitzero"`
	Advice     untrusted `json:"advice,omitzero"`
	Facts      *facts    `json:"facts,omitzero"`
	Outcome    string    `json:"outcome,omitzero" jsonschema:"what Epitaph did about a dead node"`
	Signature  untrusted `json:"signature,omitzero"`
}

type facts struct {
	Error   *loggedError  `json:"error,omitzero"`
	Follows *firstFailure `json:"follows,omitzero"`
}

type loggedError struct {
	Class       string `json:"class,omitzero"`
	Fingerprint string `json:"fingerprint,omitzero"`
}

type firstFailure struct {
	PodName    string `json:"podName,omitzero"`
	ReasonCode string `json:"reasonCode,omitzero"`
}

type whyResult struct {
	Outcome   *outcome       `json:"outcome,omitzero" jsonschema:"the owner's own state"`
	Incident  *incident      `json:"incident,omitzero" jsonschema:"the latest in which several pods failed together"`
	Groups    few[cause]     `json:"groups,omitzero" jsonschema:"the deaths by cause, the first failure first"`
	Items     few[death]     `json:"items,omitzero" jsonschema:"the latest first"`
	Resizes   few[resize]    `json:"resizes,omitzero" jsonschema:"limits that pods died of"`
	Living    few[living]    `json:"living,omitzero" jsonschema:"pods that are stuck or waiting"`
	LastWords few[lastWords] `json:"lastWords,omitzero" jsonschema:"only if the server has --last-words"`
}

type outcome struct {
	State    string    `json:"state,omitzero"`
	Reason   untrusted `json:"reason,omitzero"`
	Message  untrusted `json:"message,omitzero"`
	Retries  int       `json:"retries,omitzero"`
	Obstacle *obstacle `json:"obstacle,omitzero" jsonschema:"what keeps it from making pods"`
}

type obstacle struct {
	Kind    string    `json:"kind,omitzero"`
	Message untrusted `json:"message,omitzero"`
}

type incident struct {
	First      member      `json:"first,omitzero"`
	Order      string      `json:"order,omitzero" jsonschema:"Connections, Time or TooClose"`
	ReasonCode string      `json:"reasonCode,omitzero"`
	Reason     untrusted   `json:"reason,omitzero"`
	Others     few[member] `json:"others,omitzero"`
}

type member struct {
	Pod   string `json:"pod,omitzero"`
	Index string `json:"index,omitzero"`
}

type cause struct {
	ReasonCode string      `json:"reasonCode,omitzero"`
	Fault      string      `json:"fault,omitzero"`
	Retryable  string      `json:"retryable,omitzero"`
	Followers  bool        `json:"followers,omitzero"`
	Headline   untrusted   `json:"headline,omitzero"`
	Pods       few[string] `json:"pods,omitzero"`
}

type resize struct {
	Resource    string      `json:"resource,omitzero"`
	Container   string      `json:"container,omitzero"`
	Volume      string      `json:"volume,omitzero"`
	DiedAt      few[string] `json:"diedAt,omitzero"`
	SucceededAt string      `json:"succeededAt,omitzero"`
	Suggested   string      `json:"suggested,omitzero"`
	Patch       untrusted   `json:"patch,omitzero"`
}

type living struct {
	Namespace string         `json:"namespace,omitzero"`
	Name      string         `json:"name,omitzero"`
	Reason    untrusted      `json:"reason,omitzero"`
	Advice    untrusted      `json:"advice,omitzero"`
	Doing     few[untrusted] `json:"doing,omitzero"`
}

type lastWords struct {
	Metadata metadata `json:"metadata,omitzero" jsonschema:"the same as that of its record"`
	Words    words    `json:"words,omitzero"`
}

type words struct {
	Container string         `json:"container,omitzero"`
	Headline  untrusted      `json:"headline,omitzero"`
	Message   few[untrusted] `json:"message,omitzero"`
	Log       few[untrusted] `json:"log,omitzero"`
}

type listResult struct {
	Items few[death] `json:"items,omitzero"`
}

type sum struct {
	Deaths         int     `json:"deaths"`
	CPUHours       float64 `json:"cpuHours,omitzero"`
	MemoryGiBHours float64 `json:"memoryGiBHours,omitzero"`
	GPUHours       float64 `json:"gpuHours,omitzero"`
}

type totals struct {
	Total    sum `json:"total,omitzero"`
	Platform sum `json:"platform,omitzero" jsonschema:"the part that was the fault of a node, a neighbor or an operator"`
}

type reportResult struct {
	Cluster    string      `json:"cluster,omitzero"`
	Since      string      `json:"since,omitzero"`
	Until      string      `json:"until,omitzero"`
	Incomplete few[string] `json:"incomplete,omitzero"`
	totals
	Before    *totals          `json:"before,omitzero" jsonschema:"as long a period just before"`
	Causes    few[causeSum]    `json:"causes,omitzero"`
	Workloads few[workloadSum] `json:"workloads,omitzero" jsonschema:"the worst first"`
	Groups    few[labelSum]    `json:"groups,omitzero"`
	Nodes     few[deadlyNode]  `json:"nodes,omitzero" jsonschema:"those that kill more pods than their share explains"`
}

type causeSum struct {
	ReasonCode string `json:"reasonCode,omitzero"`
	Fault      string `json:"fault,omitzero"`
	sum
}

type workloadSum struct {
	Namespace string `json:"namespace,omitzero"`
	owner
	sum
	DeathsBefore int       `json:"deathsBefore,omitzero"`
	ReasonCode   string    `json:"reasonCode,omitzero"`
	Reason       untrusted `json:"reason,omitzero"`
	Advice       untrusted `json:"advice,omitzero"`
	Headline     untrusted `json:"headline,omitzero"`
}

type labelSum struct {
	Value untrusted `json:"value,omitzero"`
	totals
	DeathsBefore int `json:"deathsBefore,omitzero"`
}

type deadlyNode struct {
	Name     string  `json:"name,omitzero"`
	Pods     int     `json:"pods,omitzero"`
	Expected float64 `json:"expected,omitzero"`
}

type diskResult struct {
	Items few[nodeDisks] `json:"items,omitzero"`
}

type nodeDisks struct {
	Node    string    `json:"node,omitzero"`
	Problem untrusted `json:"problem,omitzero"`
	State   *disks    `json:"state,omitzero"`
}

type disks struct {
	Filesystems few[filesystem] `json:"filesystems,omitzero"`
	Pods        few[podUse]     `json:"pods,omitzero" jsonschema:"the largest first"`
}

type filesystem struct {
	Filesystem           string `json:"filesystem,omitzero"`
	Resource             string `json:"resource,omitzero"`
	Available            amount `json:"available"`
	Capacity             amount `json:"capacity,omitzero"`
	Threshold            amount `json:"threshold,omitzero" jsonschema:"the kubelet evicts below this"`
	TimeLeft             string `json:"timeLeft,omitzero"`
	OutsidePods          amount `json:"outsidePods,omitzero" jsonschema:"images, the system, local volumes and hostPath"`
	OutsidePodsPerSecond amount `json:"outsidePodsPerSecond,omitzero"`
	PodsPerSecond        amount `json:"podsPerSecond,omitzero"`
}

type podUse struct {
	Pod          metadata `json:"pod,omitzero"`
	Held         amount   `json:"held"`
	PerSecond    amount   `json:"perSecond,omitzero"`
	Request      amount   `json:"request,omitzero"`
	EvictionRank int      `json:"evictionRank,omitzero"`
}

type panicsResult struct {
	Items few[panicGroup] `json:"items,omitzero"`
}

type panicGroup struct {
	Signature     untrusted      `json:"signature,omitzero"`
	KernelRelease untrusted      `json:"kernelRelease,omitzero"`
	ReasonCode    string         `json:"reasonCode,omitzero"`
	Deaths        int            `json:"deaths,omitzero"`
	Latest        string         `json:"latest,omitzero"`
	Function      untrusted      `json:"function,omitzero"`
	Message       untrusted      `json:"message,omitzero"`
	Nodes         few[string]    `json:"nodes,omitzero"`
	Suspects      few[untrusted] `json:"suspects,omitzero"`
}

type auditResult struct {
	Items few[risk] `json:"items,omitzero"`
}

type risk struct {
	Namespace string `json:"namespace,omitzero"`
	owner
	Check   string    `json:"check,omitzero"`
	Problem untrusted `json:"problem,omitzero"`
	Fix     untrusted `json:"fix,omitzero"`
	Command untrusted `json:"command,omitzero"`
}

type statusResult struct {
	Healthy          bool         `json:"healthy"`
	Paused           bool         `json:"paused"`
	OnPanic          string       `json:"onPanic,omitzero"`
	Aggregators      int          `json:"aggregators"`
	AggregatorsReady int          `json:"aggregatorsReady"`
	Findings         few[finding] `json:"findings,omitzero"`
}

type finding struct {
	Node   string    `json:"node,omitzero"`
	Part   string    `json:"part,omitzero"`
	Fault  bool      `json:"fault" jsonschema:"false for what this node cannot do"`
	Detail untrusted `json:"detail,omitzero"`
	Remedy untrusted `json:"remedy,omitzero"`
}
