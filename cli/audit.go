package main

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	api "epitaph.dev/epitaph/aggregator/api/v1alpha1"
	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

func auditCommand(c *cluster) *cobra.Command {
	command := &cobra.Command{
		Use: "audit", Short: "Find what lets one pod fill a node, or one node fail a Job, and say how to fix it", Args: cobra.NoArgs,
		Long: "Sizes come from the peaks in the records and, for those who may ask the aggregator, from the agents. It changes nothing.",
		RunE: c.run(func(ctx context.Context, p *printer, _ []string) error {
			s, err := c.survey(ctx)
			if err != nil {
				return needs(`the role "view" `+c.where(), err)
			}
			if err := c.addPeaks(ctx, s); err != nil {
				reason, _, _ := strings.Cut(err.Error(), "\n")
				p.note("Not every peak could be read, so some sizes are only a start: %s", reason)
			}
			printRisks(p, s.risks(), c.where())
			return nil
		}),
	}
	c.addAddress(command)
	c.addAllNamespaces(command)
	addOutput(command, "wide")
	return command
}

func printRisks(p *printer, risks []risk, where string) {
	if p.data(listOf(risks)) {
		return
	}
	for _, r := range risks {
		p.line("%s: %s", r.Namespace+when(r.Kind != "Namespace", " "+r.Kind+"/"+r.Name), r.Problem)
		p.line("  Fix: %s", r.Fix)
		if r.Command != "" {
			p.line("       %s", r.Command)
		}
	}
	p.note("Found %s %s.", count(len(risks), "risk"), where)
}

// workload is a top-level owner of pods, with the spec that they get.
type workload struct {
	api.Workload
	pod corev1.PodSpec
	job *batchv1.JobSpec
	// peaks are in bytes. The place with no name is the whole pod.
	peaks map[place]int64
}

type place struct{ kind, name string }

func (w *workload) saw(at place, bytes int64) { w.peaks[at] = max(w.peaks[at], bytes) }

// survey is what an audit looks at.
type survey struct {
	workloads map[api.Workload]*workload
	ofPod     map[types.UID]*workload
	// defaulted has the namespaces whose LimitRange gives containers a request.
	defaulted map[string]bool
}

func (s *survey) add(key api.Workload, pod corev1.PodSpec, job *batchv1.JobSpec) *workload {
	if s.workloads[key] == nil {
		s.workloads[key] = &workload{key, pod, job, map[place]int64{}}
	}
	return s.workloads[key]
}

// controller is what the kinds with a template have in common.
type controller struct {
	Metadata metav1.ObjectMeta
	Spec     struct {
		batchv1.JobSpec
		JobTemplate *batchv1.JobTemplateSpec
	}
	Status struct{ Conditions []batchv1.JobCondition }
}

func (c *cluster) survey(ctx context.Context) (*survey, error) {
	s := &survey{map[api.Workload]*workload{}, map[types.UID]*workload{}, map[string]bool{}}
	top := map[types.UID]api.Workload{} // by the UID of a ReplicaSet or a Job that has a controller of its own
	for _, k := range [][2]string{{"apps", "Deployment"}, {"apps", "StatefulSet"}, {"apps", "DaemonSet"}, {"batch", "CronJob"}, {"apps", "ReplicaSet"}, {"batch", "Job"}} {
		err := eachItem(ctx, c, k[0]+"/v1", c.namespace, strings.ToLower(k[1])+"s", metav1.ListOptions{}, func(o controller) error {
			key := api.Workload{Namespace: o.Metadata.Namespace, Kind: k[1], Name: o.Metadata.Name}
			spec := &o.Spec.JobSpec
			job := (*batchv1.JobSpec)(nil)
			if owner := metav1.GetControllerOfNoCopy(&o.Metadata); owner != nil && (k[1] == "ReplicaSet" || k[1] == "Job") {
				key.Kind, key.Name = owner.Kind, owner.Name
				top[o.Metadata.UID] = key
			}
			if o.Spec.JobTemplate != nil {
				spec = &o.Spec.JobTemplate.Spec
			}
			if k[0] == "batch" {
				job = spec
			}
			if !slices.ContainsFunc(o.Status.Conditions, func(c batchv1.JobCondition) bool { return c.Type == batchv1.JobComplete }) {
				s.add(key, spec.Template.Spec, job)
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	err := eachItem(ctx, c, "v1", c.namespace, "pods", metav1.ListOptions{}, func(pod corev1.Pod) error {
		key := api.Workload{Namespace: pod.Namespace, Kind: "Pod", Name: pod.Name}
		if owner := metav1.GetControllerOfNoCopy(&pod); owner != nil {
			key = cmp.Or(top[owner.UID], api.Workload{Namespace: pod.Namespace, Kind: owner.Kind, Name: owner.Name})
		}
		if key.Kind != "Node" && !wire.Finished(&pod) { // a static pod's manifest is not in the cluster
			s.ofPod[pod.UID] = s.add(key, pod.Spec, nil)
		}
		return nil
	})
	return s, cmp.Or(err, eachItem(ctx, c, "v1", c.namespace, "limitranges", metav1.ListOptions{}, func(r corev1.LimitRange) error {
		s.defaulted[r.Namespace] = s.defaulted[r.Namespace] || slices.ContainsFunc(r.Spec.Limits, func(item corev1.LimitRangeItem) bool {
			return item.Type == corev1.LimitTypeContainer && !item.DefaultRequest.StorageEphemeral().IsZero()
		})
		return nil
	}))
}

// addPeaks adds all that it can get.
func (c *cluster) addPeaks(ctx context.Context, s *survey) error {
	records, recordsErr := c.podRecords(ctx, nil)
	for _, e := range records {
		if w := s.workloads[(&api.LostPod{Namespace: e.Namespace, Name: e.Record.PodName, Owner: e.Record.Owner}).Workload()]; w != nil {
			for _, peak := range e.Record.Peaks {
				w.saw(place{when(peak.Volume != "", wire.EmptyDir), peak.Volume}, peak.Bytes)
			}
		}
	}
	nodes, err := c.inspect(ctx, &epitaphv1.InspectRequest{Disk: true})
	for _, node := range nodes {
		for _, use := range node.GetState().GetPods() {
			if w := s.ofPod[types.UID(use.GetPod().GetUid())]; w != nil {
				w.saw(place{}, use.GetPeak())
				for _, at := range use.GetPlaces() {
					w.saw(place{at.GetPlace().GetKind(), at.GetPlace().GetName()}, at.GetPeak())
				}
			}
		}
	}
	return cmp.Or(recordsErr, err)
}
