package verdict

import (
	"cmp"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"iter"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"epitaph.dev/epitaph/aggregator/internal/verdict/cause"
	"epitaph.dev/epitaph/aggregator/internal/verdict/decision"
	"epitaph.dev/epitaph/aggregator/internal/verdict/evidence"
	"epitaph.dev/epitaph/aggregator/internal/verdict/fact"
	"epitaph.dev/epitaph/aggregator/internal/verdict/wording"
	api "epitaph.dev/epitaph/api/v1alpha1"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// ingredient is the evidence for one fact. In exit, AGO and MILLIS stand for its age. Two with the same slot cannot both be sent.
type ingredient struct {
	name, slot, exit string
	pod              change
	piece            piece
}

func ingredients() []ingredient {
	const hit, fault = `facts {limit {process: "dd" milliseconds_before: MILLIS `, `facts {node_fault {milliseconds_before: MILLIS `
	const memory = `facts {memory {limit_bytes: 67108864 `
	suspects := []api.Suspect{{Workload: api.Workload{Kind: "Pod", Name: "p"}, Deaths: 3}}
	ofDeath := func(edit func(*api.NodeRecord)) piece {
		return func(e *evidence.Evidence) {
			if e.Death != nil {
				edit(e.Death)
			}
		}
	}
	spot := corev1.Taint{Key: "aws-node-termination-handler/spot-itn"}
	return []ingredient{
		{name: "early child crash", slot: "crash", exit: `child_crash {signal: 11 process {name: "worker"} before_exit {seconds: 80}}`},
		{name: "child crash", slot: "crash", exit: `child_crash {signal: 11 process {name: "worker"} AGO} facts {crash {file: "libx.so" offset: 31}}`},
		{name: "child OOM", exit: `child_oom {process {name: "worker"} before_exit {seconds: 8}}`},
		{name: "sidecar crash", pod: sidecarFailedFirst, piece: exitOf("earlier", 96, `container: "proxy" exit_code: 139 fatal_signal {number: 11}`)},
		{name: "full shm", slot: "limit", exit: hit + `kind: "NoSpace" limit: 67108864 mount {kind: "shm"}}}`},
		{name: "full node", slot: "limit", exit: hit + `kind: "NoSpace" mount {kind: "node" name: "/"}}}`},
		{name: "read-only", slot: "limit", exit: hit + `kind: "ReadOnly" subject: "/"}}`},
		{name: "I/O error", slot: "fault", exit: fault + `cause: "io-error" device: "sdb" tie: "volume"}}`},
		{name: "Xid 48", slot: "fault", exit: fault + `cause: "gpu-fault" kind: "xid-48" tie: "process"}}`},
		{name: "Xid 31", slot: "fault", exit: fault + `cause: "gpu-fault" kind: "xid-31" tie: "process"}}`},
		{name: "untied Xid", slot: "fault", exit: fault + `cause: "gpu-fault" kind: "xid-79"}}`},
		{name: "conntrack", slot: "fault", exit: fault + `cause: "conntrack-full" tie: "packets"}}`},
		{name: "refused", exit: `facts {connection {kind: "Refused" peer: "10.0.0.1:80" milliseconds_before: MILLIS}}`},
		{name: "traceback", slot: "log", piece: loggedClass(api.ClassUnhandledException, "")},
		{name: "no output", slot: "log", piece: loggedClass(api.ClassNoOutput, "")},
		{name: "idle", exit: `facts {activity {state: "Idle" seconds: 50}}`},
		{name: "throttling", exit: `facts {throttling {percent: 90}}`, pod: func(p *corev1.Pod) {
			p.Spec.Containers[0].Resources.Limits["cpu"] = resource.MustParse("50m")
		}},
		{name: "leak", slot: "shape", exit: memory + `shape: "Leak" growth_bytes_per_minute: 2097152}}`},
		{name: "spike", slot: "shape", exit: memory + `shape: "Spike" usual_bytes: 10485760}}`},
		{name: "too small", slot: "shape", exit: memory + `shape: "TooSmall" usual_bytes: 62914560}}`},
		{name: "no start", slot: "shape", exit: memory + `shape: "TooSmall"}}`},
		{name: "large files", slot: "files", exit: memory + `files {kind: "shm" used_bytes: 41943040}}}`},
		{name: "some files", slot: "files", exit: memory + `files {kind: "shm" used_bytes: 10485760}}}`},
		{name: "sockets", exit: memory + `kernel_bytes: 33554432}}`},
		{name: "exec", exit: memory + `by_exec: true}}`},
		{name: "resize", exit: memory + `earlier_limit_bytes: 134217728}}`},
		{name: "no handler", piece: func(e *evidence.Evidence) {
			if stop := e.Exits["id"].GetStopSignal(); stop != nil {
				stop.Ignored = true
			}
		}},
		{name: "slow preStop", piece: event("Killing", "kubelet", "Stopping container main", 60), pod: func(p *corev1.Pod) {
			preStop(p)
			p.Spec.TerminationGracePeriodSeconds = new(int64(10))
		}},
		{name: "no image", pod: func(p *corev1.Pod) {
			other(corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "ErrImagePull", Message: "i/o timeout"}})(p)
		}},
		{name: "spot", piece: func(e *evidence.Evidence) {
			e.Node = cmp.Or(e.Node, &corev1.Node{})
			e.Node.Name, e.Node.Spec.Taints = "n", []corev1.Taint{spot}
			ofDeath(func(r *api.NodeRecord) { r.NodeTaints = []corev1.Taint{spot} })(e)
		}},
		{name: "bad device", pod: unhealthy(corev1.ResourceHealthStatusUnhealthy)},
		{name: "node condition", piece: raised("KernelDeadlock", corev1.ConditionTrue, 40)},
		{name: "daemon", pod: ownedBy("DaemonSet")},
		{name: "suspect", slot: "suspect", piece: ofDeath(func(r *api.NodeRecord) { r.Suspects = suspects })},
		{name: "two suspects", slot: "suspect", piece: ofDeath(func(r *api.NodeRecord) { r.Suspects = []api.Suspect{suspects[0], {}} })},
		{name: "possible suspect", slot: "suspect", piece: ofDeath(func(r *api.NodeRecord) { r.PossibleSuspects = suspects })},
		{name: "refused again", pod: func(p *corev1.Pod) {
			if p.Status.ContainerStatuses[0].State.Terminated.Reason == "Unknown" {
				status("UnexpectedAdmissionError", "Pod was rejected: no healthy devices")(p)
			}
		}},
		{name: "another tool", pod: func(p *corev1.Pod) {
			p.Annotations = map[string]string{api.TitusPodReasonAnnotation: "bad GPU", api.TitusPodCallerAnnotation: "bot"}
		}},
		{name: "no agent", piece: func(e *evidence.Evidence) { delete(e.Exits, "id") }},
	}
}

type base struct {
	name string
	death
}

func bases() []base {
	const lived = " lifetime {seconds: 90}"
	timeout := []piece{
		event("Killing", "kubelet", "Container main failed liveness probe", 60), event("Unhealthy", "kubelet", "Liveness probe failed: timeout", 60),
	}
	return []base{
		{"exit 1", death{pod: failedPod(1), exit: "exit_code: 1" + lived}},
		{"SIGSEGV", death{pod: failedPod(139), exit: `exit_code: 139 fatal_signal {number: 11 origin: ORIGIN_KERNEL}` + lived}},
		{"probe", death{pod: failedPod(137, probed), exit: killedLate + lived, pieces: timeout}},
		{"OOM", death{pod: failedPod(137), exit: `exit_code: 137 fatal_signal {number: 9 oom_kill {scope: OOM_SCOPE_CONTAINER}}` + lived}},
		{"eviction", death{pod: failedPod(137, disruption("EvictionByEvictionAPI")), exit: killedLate + lived}},
		{"deadline", death{pod: failedPod(137, deleting), exit: killedLate + lived, pieces: []piece{job(batchv1.JobSpec{ActiveDeadlineSeconds: new(int64(60))})}}},
		{"lost node", death{pod: failedPod(255, reason("Unknown")), pieces: []piece{nodeDied(api.NodeRecord{ReasonCode: api.NodeLost, RemovedBy: "alice"})}}},
	}
}

const near, far = 20 * time.Millisecond, 9 * time.Second

func (d death) with(i ingredient, age time.Duration) death {
	d.pod = d.pod.DeepCopy()
	if i.pod != nil {
		i.pod(d.pod)
	}
	ago := fmt.Sprintf("before_exit {seconds: %d nanos: %d}", age/time.Second, age%time.Second)
	exit := &epitaphv1.ContainerExit{}
	if err := prototext.Unmarshal([]byte(strings.NewReplacer("AGO", ago, "MILLIS", strconv.FormatInt(age.Milliseconds(), 10)).Replace(i.exit)), exit); err != nil {
		panic(err)
	}
	d.pieces = append(slices.Clone(d.pieces), func(e *evidence.Evidence) {
		if own := e.Exits["id"]; own != nil {
			proto.Merge(own, exit)
		}
		if i.piece != nil {
			i.piece(e)
		}
	})
	return d
}

func (i ingredient) hasAge() bool {
	return strings.Contains(i.exit, "AGO") || strings.Contains(i.exit, "MILLIS")
}

// pair is a death with two facts, each of which changes its verdict.
type pair struct {
	base         base
	nearer, next ingredient
	death
}

func (p pair) String() string { return p.base.name + " + " + p.nearer.name + " + " + p.next.name }

// pairs has both orders where both facts have an age.
func pairs(t *testing.T) iter.Seq[pair] {
	return func(yield func(pair) bool) {
		for _, b := range bases() {
			bearing := slices.DeleteFunc(ingredients(), func(i ingredient) bool { return b.with(i, near).describe(t) == b.describe(t) })
			for i, one := range bearing {
				for j, two := range bearing {
					bothOrders := one.hasAge() && two.hasAge()
					if cmp.Or(one.slot, one.name) == cmp.Or(two.slot, two.name) || j < i && !bothOrders {
						continue
					}
					if !yield(pair{b, one, two, b.with(one, near).with(two, far)}) {
						return
					}
				}
			}
		}
	}
}

func TestGoldenFacts(t *testing.T) {
	var text strings.Builder
	for _, b := range bases() {
		for _, i := range ingredients() {
			if described := b.with(i, near).describe(t); described != b.describe(t) {
				text.WriteString(b.name + " + " + i.name + "\n" + described)
			}
		}
	}
	demandGolden(t, "facts.txt", text.String())
}

func TestGoldenPairs(t *testing.T) {
	var text strings.Builder
	for p := range pairs(t) {
		v := p.judge(t)
		fmt.Fprintf(&text, "%s: %s, %s, %s; %.40s\n", p, v.Code, v.Fault, v.Retryable, v.Advice)
	}
	demandGolden(t, "pairs.txt", text.String())
}

func TestEveryPairOfFacts(t *testing.T) {
	for p := range pairs(t) {
		d := p.decide(t)
		v := p.judge(t)
		if d.Lead != nil && d.Lead.Strength < fact.Nearby {
			t.Errorf("%s: %T leads", p, d.Lead.Detail)
		}
		if free := v.Retryable == api.RetryableTrue; free != v.Fault.IsOutside() {
			t.Errorf("%s: the fault is %s, and retryable is %s", p, v.Fault, v.Retryable)
		}
		if v.Facts.GetNodeFault() == nil || v.Fault != api.FaultNode {
			continue
		}
		if bystander := v.Facts.GetBystander(); v.Code == api.Crashed || bystander != nil && bystander.GetEnd() != api.EndOOM {
			t.Errorf("%s: a fault of the node outranks a crash", p)
		}
		if hit := v.Facts.GetLimit(); hit != nil && hit.GetKind() != api.LimitReadOnly && p.nearer.slot == "limit" {
			t.Errorf("%s: a fault of the node outranks a nearer limit", p)
		}
	}
}

func TestAWeakFactChangesOnlyTheSentence(t *testing.T) {
	weak := []string{"read-only", "untied Xid", "conntrack", "some files", "sockets", "possible suspect", "refused again"}
	for p := range pairs(t) {
		without := p.base.with(p.nearer, near)
		if slices.Contains(weak, p.nearer.name) {
			without = p.base.with(p.next, far)
		} else if !slices.Contains(weak, p.next.name) {
			continue
		}
		got, want := p.judge(t), without.judge(t)
		if got.Fault != want.Fault || got.Retryable != want.Retryable || got.Advice != want.Advice || len(got.Reason) < len(want.Reason) {
			t.Errorf("%s: got %+v, and without the weak one %+v", p, got, want)
		}
	}
}

func (d death) decide(t *testing.T) decision.Decision {
	p := evidence.Join(d.pod, d.evidence(t))
	if c := cause.Find(p); c != nil {
		return decide(p, c)
	}
	return decision.Decision{Cause: &cause.Cause{}}
}

// detailsIn lists a package's types that embed detail.
func detailsIn(t *testing.T, folder string) (names []string) {
	files, _ := filepath.Glob(folder + "/*.go")
	for _, file := range files {
		parsed, err := parser.ParseFile(token.NewFileSet(), file, nil, 0)
		if err != nil {
			t.Fatal(err)
		}
		for node := range ast.Preorder(parsed) {
			if spec, ok := node.(*ast.TypeSpec); ok && strings.HasPrefix(types.ExprString(spec.Type), "struct{detail") {
				names = append(names, folder+"."+spec.Name.Name)
			}
		}
	}
	if len(names) == 0 {
		t.Fatalf("%s has no details", folder)
	}
	return names
}

func TestEveryCauseAndFactIsInTheGoldenFilesAndHasWords(t *testing.T) {
	all := slices.Collect(maps.Values(allDeaths()))
	for _, b := range bases() {
		for _, i := range ingredients() {
			all = append(all, b.with(i, near))
		}
	}
	worded := map[string]bool{}
	for _, death := range all {
		d := death.decide(t)
		facts := d.Facts
		d.Facts = nil
		alone, _ := wording.Verdict(d)
		worded[fmt.Sprintf("%T", d.Cause.Detail)] = strings.HasSuffix(alone, ".")
		for _, f := range facts {
			d.Facts = []fact.Fact{f}
			if with, _ := wording.Verdict(d); with != alone {
				worded[fmt.Sprintf("%T", f.Detail)] = true
			}
		}
	}
	for _, name := range append(detailsIn(t, "cause"), detailsIn(t, "fact")...) {
		if !worded[name] {
			t.Errorf("%s has no case in these tests, or no words", name)
		}
	}
}
